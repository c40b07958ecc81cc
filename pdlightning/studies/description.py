"""What the UI says of a study or a sweep, at the top of its page."""

from collections.abc import Mapping, Sequence

from pdlightning.evaluation.summary import TITLES
from pdlightning.reports.rows import ResultRow
from pdlightning.tracking.links import run_route
from pdlightning.tracking.markdown import as_markdown
from pdlightning.tracking.store import RunRecord, Store
from pdlightning.tracking.stored_run import StoredRun

_ROOM = 4500  # for the table; a description has 8,000 characters, some of them the user's
_MOST_FAILURES = 5
_MOST_LINKS = 5  # to a row's seeds


def rows_table(store: Store, rows: Mapping[str, list[RunRecord]], headline: str | None) -> list[str]:
    """Returns the scored rows as a table with intervals and links: the headline, the best, then controls."""
    found = [ResultRow(label, [StoredRun(store, run) for run in runs]) for label, runs in rows.items()]
    found = [row for row in found if all(run.is_scored for run in row.runs)]
    have_auroc = all("test/auroc" in run.record.metrics for row in found for run in row.runs)
    order = "auroc" if have_auroc else "balanced_accuracy"
    found.sort(key=lambda row: (row.label != headline, row.first.is_control, -_mean(row, order)))
    shared = set.intersection(*(set(row.caveats) for row in found)) if found else set()
    titles = ["Row", TITLES[order], "Accuracy", "Majority", "Samples", "Subjects"]
    lines = [_line(titles), "|---" * len(titles) + "|"]
    for row in found:
        summary, notes = row.summary, ["headline"] * (row.label == headline)
        notes += [caveat for caveat in row.caveats if caveat not in shared and caveat not in row.label]
        name = _links(row) + f" **({', '.join(notes)})**" * bool(notes)
        counts = [f"{summary.majority:.3f}", str(summary.samples), str(summary.subjects)]
        line = _line([name, summary.text(order), summary.text("accuracy"), *counts])
        if sum(map(len, lines)) + len(line) > _ROOM:
            break
        lines.append(line)
    left = len(found) - len(lines[2:])
    legend = "Test results with 95% intervals, and the accuracy of always answering the most common class."
    legend += f" The report has the {left} other rows." * bool(left)
    return ["\n".join(lines), legend] if found else []


def failures_list(failed: Mapping[str, str], runs: Mapping[str, RunRecord]) -> str:
    """Returns the first few failed runs with their causes, by name. One that never began has no link."""
    lines = []
    for name, cause in list(failed.items())[:_MOST_FAILURES]:
        title = f"[{as_markdown(name)}]({run_route(runs[name])})" if name in runs else as_markdown(name)
        lines.append(f"- {title}: {as_markdown(cause)}")
    more = len(failed) - len(lines)
    return "\n".join(lines + [f"- and {more} more"] * bool(more))


def _links(row: ResultRow) -> str:
    first, *others = (run.record for run in row.runs[:_MOST_LINKS])
    seeds = [f"[{as_markdown(run.tags.get('seed'))}]({run_route(run)})" for run in [first, *others]]
    if not others:
        return f"[{as_markdown(row.label)}]({run_route(first)})"
    return f"{as_markdown(row.label)}, seeds {' '.join(seeds)}" + " …" * (len(row.runs) > _MOST_LINKS)


def _mean(row: ResultRow, metric: str) -> float:
    return sum(run.record.metrics.get(f"test/{metric}", 0) for run in row.runs) / len(row.runs)


def _line(cells: Sequence[str]) -> str:
    """The UI leaves no space between columns."""
    return f"| {'&emsp; | '.join(cells)} |"
