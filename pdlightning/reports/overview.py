"""The chart of a study's rows with their intervals. The page draws it in HTML, so that it fits any width."""

import math

from pdlightning.evaluation.summary import TITLES, Summary
from pdlightning.reports.groups import Group
from pdlightning.reports.parts import Estimate, Overview, OverviewLine
from pdlightning.reports.rows import shared_caveats


def overview_of(group: Group) -> Overview:
    """Returns every row's main test metrics, on one scale."""
    rows = [row for block in group.by_protocol().values() for row in block]
    has_auroc = any(math.isfinite(row.summary.metrics["auroc"]) for row in rows)
    metrics = ["auroc" if has_auroc else "balanced_accuracy", "accuracy", "recall", "specificity"]
    shared = shared_caveats(rows)
    lines = [
        OverviewLine(
            group.label(row),
            [Estimate.of(row.summary, name) for name in metrics],
            [_baseline(row.summary, name) for name in metrics],
            [caveat for caveat in row.caveats if caveat not in shared],
            row.is_control,
            row.is_headline,
        )
        for row in rows
    ]
    ends = [(each.interval or [each.value])[0] for line in lines for each in line.estimates]
    ends += [baseline for line in lines for baseline in line.baselines if baseline is not None]
    lowest = math.floor(5 * min(0.9, *filter(math.isfinite, ends))) / 5
    caption = f"{group.title}: test results with 95% intervals."
    caption += " A dotted line marks chance, or for the accuracy the share of the most common class."
    caption += " Controls have hollow points." * any(line.is_control for line in lines)
    caption += " The headline row is bold." * any(line.is_headline for line in lines)
    return Overview(caption, [TITLES[name] for name in metrics], lines, lowest, tuple(shared))


def _baseline(summary: Summary, metric: str) -> float | None:
    return {"accuracy": summary.majority, "balanced_accuracy": summary.chance, "auroc": 0.5}.get(metric)
