"""The rows of a results table: a scored run, or the seeds of one of a study's cells."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property

import pandas as pd

from pdlightning.caveats import MEANINGS
from pdlightning.evaluation.summary import Summary, summarize
from pdlightning.reports.paths import ReportedRun
from pdlightning.reports.plan import PlannedRow, Position, label_of, planned_rows
from pdlightning.tracking.stored_run import StoredRun


@dataclass(frozen=True, eq=False)
class ResultRow:
    """A line of a results table: one scored run, or the seeds of a study's cell.

    A study's row without `runs` has no result. It only keeps its place, so that the others keep theirs.
    """

    label: str
    runs: list[StoredRun]
    plan: PlannedRow = field(default_factory=PlannedRow)
    is_headline: bool = False

    @property
    def first(self) -> StoredRun:
        """The run of the lowest seed."""
        return self.runs[0]

    @property
    def position(self) -> Position:
        """Where it stands in its study's grid."""
        return self.plan.position

    @property
    def is_control(self) -> bool:
        """Whether its labels are shuffled."""
        return self.first.is_control if self.runs else bool(self.plan.settings.get("control"))

    @property
    def is_fusion(self) -> bool:
        """Whether it joins other runs."""
        return self.first.type == "fusion" if self.runs else bool(self.plan.members)

    @property
    def classes(self) -> list[str]:
        """The names of the classes; of two, the positive one is last."""
        return self.first.record.classes

    @property
    def caveats(self) -> list[str]:
        """The caveats of any of its runs."""
        return list(dict.fromkeys(caveat for run in self.runs for caveat in run.caveats))

    def param(self, key: str) -> str:
        """Returns a setting as text, or an empty string if the row has none."""
        return self.first.record.params.get(key, "") if self.runs else str(self.plan.settings.get(key) or "")

    @cached_property
    def predictions(self) -> pd.DataFrame:
        """The test predictions, with seeds as further repeats, so that they never count as more samples."""
        tables = [run.scored() for run in self.runs]
        stride = max(table["repeat"].max() for table in tables) + 1
        stacked = [table.assign(repeat=table["repeat"] + stride * i) for i, table in enumerate(tables)]
        return pd.concat(stacked, ignore_index=True)

    @cached_property
    def summary(self) -> Summary:
        """The test metrics, with their intervals and counts."""
        return summarize(self.predictions, self.classes)


def rows_of(run: ReportedRun) -> list[ResultRow]:
    """Returns the row of a scored run or of a sweep's winner, or a study's rows in its file's order."""
    if run.type == "study":
        return _study_rows(run)
    if run.type == "sweep":
        winners = [trial for trial in run.children if trial.record.id == run.record.tags.get("model_run")]
        return [ResultRow(cell_of(winner), [winner]) for winner in winners if has_result(winner)]
    return [ResultRow(run.record.name, [run])] if has_result(run) else []


def has_result(run: StoredRun) -> bool:
    """Returns whether a run has finished with test predictions that the store still holds."""
    return run.is_scored and run.test is not None


def why_no_result(run: StoredRun) -> str:
    """Returns the state of a run that has no test result, as the end of a sentence about it."""
    if run.record.status != "FINISHED":
        return f"is {run.record.status}"
    return "has lost its files" if run.is_scored else "has not scored its test set"


def cell_of(run: StoredRun) -> str:
    """Returns the label of the row that a study's or sweep's child belongs to."""
    return run.record.tags.get("cell", run.record.name)


def shared_caveats(rows: Iterable[ResultRow]) -> list[str]:
    """Returns the caveats that hold for every row."""
    each = [row.caveats for row in rows]
    return [caveat for caveat in MEANINGS if each and all(caveat in caveats for caveats in each)]


def _study_rows(run: ReportedRun) -> list[ResultRow]:
    planned = planned_rows(run.study, run.aliases) if run.study else {}
    cells: dict[str, list[StoredRun]] = {label: [] for label in planned}
    for child in sorted(run.children, key=lambda child: int(child.record.tags.get("seed", 0))):
        if has_result(child):
            cells.setdefault(cell_of(child), []).append(child)
    controls = [row.control() for row in planned.values()]
    plans = {label_of(control.position): control for control in controls} | planned
    return [
        ResultRow(label, runs, plans.get(label, PlannedRow()), label == run.record.tags.get("headline"))
        for label, runs in cells.items()
    ]
