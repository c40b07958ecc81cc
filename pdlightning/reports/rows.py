"""The rows of a results table: a scored run, or the seeds of one of a study's cells."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import product

import pandas as pd

from pdlightning.caveats import MEANINGS, SHUFFLED
from pdlightning.evaluation.summary import Summary, summarize
from pdlightning.reports.paths import ReportedRun
from pdlightning.tracking.stored_run import StoredRun

Position = tuple[tuple[str, str], ...]  # in a study's grid: each axis, with the label of its value


@dataclass(frozen=True, eq=False)
class ResultRow:
    """A line of a results table: one scored run, or the seeds of a study's cell."""

    label: str
    runs: list[StoredRun]
    position: Position = ()

    @property
    def first(self) -> StoredRun:
        """The run of the lowest seed."""
        return self.runs[0]

    @property
    def classes(self) -> list[str]:
        """The names of the classes; of two, the positive one is last."""
        return self.first.record.classes

    @property
    def caveats(self) -> list[str]:
        """The caveats of any of its runs."""
        return list(dict.fromkeys(caveat for run in self.runs for caveat in run.caveats))

    def param(self, key: str) -> str:
        """Returns a setting as text, or an empty string if the run has none."""
        return self.first.record.params.get(key, "")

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
    """Returns the scored run itself, or a study's or sweep's scored children in the study file's order."""
    if run.type not in ("study", "sweep"):
        return [ResultRow(run.record.name, [run])] if run.is_scored else []
    cells: dict[str, list[StoredRun]] = {label: [] for label in json.loads(run.record.tags.get("rows", "[]"))}
    for child in sorted(run.children, key=lambda child: int(child.record.tags.get("seed", 0))):
        if child.is_scored:
            cells.setdefault(child.record.tags.get("cell", child.record.name), []).append(child)
    positions = _positions(run)
    return [ResultRow(label, runs, positions.get(label, ())) for label, runs in cells.items() if runs]


def label_of(position: Position) -> str:
    """Returns the label of a position, or of a part of one."""
    return ", ".join(part for _, part in position)


def shared_caveats(rows: Iterable[ResultRow]) -> list[str]:
    """Returns the caveats that hold for every row."""
    each = [row.caveats for row in rows]
    return [caveat for caveat in MEANINGS if each and all(caveat in caveats for caveats in each)]


def _positions(run: ReportedRun) -> dict[str, Position]:
    """Returns the position of each of a study's cells, fusions and controls, by label."""
    if not (study := run.study):
        return {}
    axes = {
        axis: [(axis, run.aliases.get(part, part)) for part, _ in values]
        for axis, values in study.axes.items()
    }
    fused = [axes | {fusion.over: [(fusion.over, name)]} for name, fusion in study.fusions.items()]
    rows = [position for each in [*fused, axes] for position in product(*each.values())]
    controls = [(*position, ("labels", SHUFFLED)) for position in rows]
    return {label_of(position): position for position in [*controls, *rows]}
