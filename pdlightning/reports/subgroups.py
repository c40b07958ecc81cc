"""Test results by site, scanner, sex and age."""

import pandas as pd

from pdlightning.data.subgroups import SUBGROUPS
from pdlightning.evaluation.summary import TITLES, summarize
from pdlightning.reports.parts import Estimate, Section, Table
from pdlightning.reports.rows import ResultRow
from pdlightning.tracking.stored_run import StoredRun

_METRICS = ("recall", "specificity", "auroc", "balanced_accuracy")
_MAX_VALUES = 30  # more than this is no grouping
_MAX_ROWS = 6  # of a study without a headline
_NOTE = (
    "Test results with 95% intervals. A dash means that the subgroup lacks the class that the metric needs. "
    "Among many small subgroups, some will look poor by chance."
)


def sections(run: StoredRun, rows: list[ResultRow]) -> list[Section]:
    """Returns a table for each row whose data has subgroups; of a large study, only the headline's."""
    results = [row for row in rows if not row.is_control]
    headline = [row for row in results if row.is_headline]
    others = [row for row in results if row not in headline] if len(results) <= _MAX_ROWS else []
    titles = {row: f"Subgroups: {row.label}" if run.type == "study" else "Subgroups" for row in results}
    tables = {
        row: Table(titles[row], pd.DataFrame(lines, dtype=object), _NOTE, tuple(row.caveats))
        for row in headline + others
        if (lines := _lines(row))
    }
    folded = [tables.pop(row) for row in others if headline and row in tables]
    return [
        Section("Subgroups", tables=list(tables.values())),
        Section("Subgroups of the other rows", tables=folded, folded=True),
    ]


def _lines(row: ResultRow) -> list[dict[str, object]]:
    table, lines = row.predictions, []
    for column, title in SUBGROUPS.items():
        if column not in table or not 1 < table[column].nunique() <= _MAX_VALUES:
            continue
        for value, rows in table.groupby(column):
            summary = summarize(rows, row.classes, bootstrap=len(row.classes) > 2)  # for their specificity
            line: dict[str, object] = {"Subgroup": f"{title}: {value or 'unknown'}"}
            line |= {TITLES[name]: Estimate.of(summary, name) for name in _METRICS}
            line |= {"Samples": summary.samples, "Subjects": summary.subjects}
            line |= {
                f"{name} samples": rows["sample"][rows["label"] == name].nunique() for name in row.classes
            }
            lines.append(line)
    return lines
