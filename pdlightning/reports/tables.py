"""Tables of results, of paired differences and of variance shares."""

from collections.abc import Callable, Sequence
from itertools import product

import numpy as np
import pandas as pd

from pdlightning.evaluation.credits import METRICS
from pdlightning.evaluation.summary import TITLES, in_a_sentence, point_metrics
from pdlightning.evaluation.variance import variance_shares
from pdlightning.reports.differences import PairedTests
from pdlightning.reports.formats import CAVEATS
from pdlightning.reports.groups import Factorial, Group
from pdlightning.reports.papers.published import published_for, published_metrics
from pdlightning.reports.parts import Estimate, Table
from pdlightning.reports.rows import ResultRow, shared_caveats

_MAIN_METRICS = ("accuracy", "auroc", "recall", "specificity", "balanced_accuracy")
_BRIEF = ("Samples", "Subjects", "Seeds", "Majority")


def results_table(
    title: str, rows: Sequence[ResultRow], label: Callable[[ResultRow], str] = lambda row: row.label
) -> Table:
    """Returns the rows' metrics with intervals. A paper's row follows the first of ours that it matches."""
    main = _MAIN_METRICS + ("subject_accuracy",) * any(
        row.summary.subjects < row.summary.samples for row in rows
    )
    # The papers' further metrics come last, where a narrow page can best spare them.
    further = [name for name in published_metrics(rows) if name not in main]
    caveats = shared_caveats(rows)
    lines: list[dict[str, object]] = []
    quoted: dict[str, int] = {}
    for row in rows:
        line = {"Model": label(row), **_estimates(row, main), **_counts(row), **_estimates(row, further)}
        own_caveats = ", ".join(caveat for caveat in row.caveats if caveat not in caveats)
        lines.append(line | {CAVEATS: own_caveats})
        source, figures = published_for(row) or ("", {})
        if source and source not in quoted:
            quoted[source] = len(lines)
            lines.append(
                {"Model": source, CAVEATS: ""}
                | {TITLES[name]: figures.get(name) for name in [*main, *further]}
            )
    frame = _with_marks_last(lines)
    frame = frame.drop(columns=["Seeds", "SD"] if all(len(row.runs) == 1 for row in rows) else [])
    note = _results_note(rows, bool(quoted))
    return Table(title, frame, note, tuple(caveats), tuple(quoted.values()), _BRIEF)


def differences_table(tests: PairedTests, group: Group) -> list[Table]:
    """Returns each pair's second row minus its first; no table where no pair shares its samples."""
    shared, lines = shared_caveats(group.results), []
    for (first, second), results in tests.results.items():
        line: dict[str, object] = {"Model": group.label(second), "Minus": group.label(first)}
        for metric, each in results.items():
            line[TITLES[metric]] = Estimate(each.difference, each.interval)
            line[f"p ({in_a_sentence(metric)})"] = each.p_holm
        own = dict.fromkeys(caveat for caveat in second.caveats + first.caveats if caveat not in shared)
        lines.append(line | {CAVEATS: ", ".join(own)})
    if not lines:
        return []
    of = (
        "in one answer per subject, the vote of their samples"
        if tests.is_per_subject
        else "on the same test samples"
    )
    note = (
        f"Differences {of}, with 95% intervals and a sign-flip test by subject. "
        "Each column of p-values has Holm's correction; the intervals have none. "
        "The tests compare these trained models, and don't cover the variation between training runs."
    )
    if len(lines) < len(tests.testable):
        note += " Rows on other samples are not tested."
    if any(line[CAVEATS] for line in lines):
        note += " A pair shows the marks of both its rows."
    return [Table(tests.title, _with_marks_last(lines), note, tuple(shared), names=2)]


def variance_table(title: str, factorial: Factorial) -> Table:
    """Returns the shares of variance, from as many seeds as every cell has finished."""
    rows = [factorial.cells[key] for key in product(factorial.protocols, factorial.backbones)]
    seeds = min(len(row.runs) for row in rows)
    scores = [point_metrics(run.scored(), row.classes) for row in rows for run in row.runs[:seeds]]
    shape = (len(factorial.protocols), len(factorial.backbones), seeds)
    lines = []
    for name in (*METRICS, "ece"):
        values = np.reshape([each[name] for each in scores], shape)
        lines.append([TITLES[name], *np.round([*variance_shares(values), values.std(ddof=1)], 3)])
    note = (
        f"Shares of the sum of squares over {shape[0]} protocols, {shape[1]} architectures and "
        f"{seeds} seed{'s' * (seeds > 1)}. They describe these runs and are not a test. They change with "
        "the protocols and architectures chosen."
    )
    if seeds == 1:
        note += " With one seed, the variation between runs is mixed into these shares: add more seeds."
    columns = ["Metric", "Protocol", "Architecture", "Interaction", "Seed", "SD of all runs"]
    return Table(title, pd.DataFrame(lines, columns=columns), note, tuple(shared_caveats(rows)))


def _with_marks_last(lines: list[dict[str, object]]) -> pd.DataFrame:
    """Returns the lines as a frame, with the column of marks only if a line has some."""
    frame = pd.DataFrame(lines, dtype=object)
    marks = frame.pop(CAVEATS)
    return frame if marks.eq("").all() else frame.assign(**{CAVEATS: marks})


def _estimates(row: ResultRow, metrics: Sequence[str]) -> dict[str, object]:
    return {TITLES[name]: Estimate.of(row.summary, name) for name in metrics}


def _counts(row: ResultRow) -> dict[str, object]:
    accuracies = pd.Series([run.record.metrics.get("test/accuracy") for run in row.runs], dtype=float)
    summary = row.summary
    counts = {"Majority": summary.majority, "Samples": summary.samples, "Subjects": summary.subjects}
    return counts | {"Seeds": len(row.runs), "SD": float(accuracies.std())}


def _results_note(rows: Sequence[ResultRow], quotes: bool) -> str:
    note = (
        "Test results with 95% intervals. Majority is the accuracy of always answering the most common class."
    )
    classes = rows[0].classes
    if len(classes) == 2:
        note += (
            f" Sensitivity is the share of {classes[1]} that is found, and specificity that of {classes[0]}."
        )
    else:
        note += " Sensitivity and specificity are means of each class against the rest."
    if any(len(row.runs) > 1 for row in rows):
        note += " Values are means over seeds (or permutations); SD is that of their accuracies."
    if quotes:
        note += " The paper's figures come from its own procedure, which uses test data to train or choose."
    return note
