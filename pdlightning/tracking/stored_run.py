"""Runs as compare, fuse and report read them. Each artifact is fetched once, when it is first needed."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from pdlightning.caveats import (
    MEANINGS,
    SHUFFLED,
    caveats_of,
)
from pdlightning.evaluation.summary import Summary, summarize
from pdlightning.inference.errors import UserError
from pdlightning.tracking.store import MODEL_ID, RunRecord, Store

_PARENTS = ("study", "sweep")


@dataclass(frozen=True, eq=False)
class StoredRun:
    store: Store
    record: RunRecord

    @property
    def type(self) -> str:
        return self.record.tags.get("kind", "run")

    @property
    def title(self) -> str:
        """For messages."""
        return f"{self.record.id[:8]} ({self.record.name})"

    @property
    def is_control(self) -> bool:
        return SHUFFLED in self.caveats

    @property
    def has_model(self) -> bool:
        return MODEL_ID in self.record.tags

    @property
    def is_scored(self) -> bool:
        return self.record.status == "FINISHED" and "test/accuracy" in self.record.metrics

    @property
    def caveats(self) -> list[str]:
        return caveats_of(self.record.tags)

    @cached_property
    def test(self) -> pd.DataFrame | None:
        return self.store.table(self.record.id, "predictions/test.csv")

    @cached_property
    def val(self) -> pd.DataFrame | None:
        return self.store.table(self.record.id, "predictions/val.csv")

    @cached_property
    def split(self) -> pd.DataFrame | None:
        return self.store.table(self.record.id, "split.csv")

    @cached_property
    def children(self) -> list["StoredRun"]:
        return [StoredRun(self.store, child) for child in self.store.children(self.record.id)]

    def files(self, folder: str, suffix: str) -> list[Path]:
        """The artifacts of one type in a folder, such as `files("tables", ".csv")`."""
        found = self.store.download(self.record.id, folder)
        return sorted(found.glob(f"*{suffix}")) if found else []

    def scored(self) -> pd.DataFrame:
        """The test predictions, or an error that says why there are none."""
        if self.type in _PARENTS:
            raise UserError(
                f"Run {self.title} is a {self.type}, with no predictions of its own. Name its child runs, "
                f"or see them all with `pdlightning report {self.record.id[:8]}`."
            )
        if self.record.status != "FINISHED":
            raise UserError(
                f"Run {self.title} is {self.record.status}, not finished. "
                f"Wait for it, or continue it with `pdlightning resume {self.record.id[:8]}`."
            )
        if self.test is None:
            raise UserError(
                f"Run {self.title} has not scored its test set. "
                f"Do that with `pdlightning resume {self.record.id[:8]} outputs.test=true`."
            )
        return self.test


@dataclass(frozen=True, eq=False)
class ResultRow:
    """A line of a results table: one scored run, or the seeds of a study's cell."""

    label: str
    runs: list[StoredRun]

    @property
    def first(self) -> StoredRun:
        return self.runs[0]

    @property
    def classes(self) -> list[str]:
        return self.first.record.classes

    @property
    def caveats(self) -> list[str]:
        return list(dict.fromkeys(caveat for run in self.runs for caveat in run.caveats))

    def param(self, key: str) -> str:
        return self.first.record.params.get(key, "")

    @cached_property
    def predictions(self) -> pd.DataFrame:
        """Seeds are stacked as further repeats: they steady the mean, and never count as more samples."""
        tables = [run.scored() for run in self.runs]
        stride = max(table["repeat"].max() for table in tables) + 1
        stacked = [table.assign(repeat=table["repeat"] + stride * i) for i, table in enumerate(tables)]
        return pd.concat(stacked, ignore_index=True)

    @cached_property
    def summary(self) -> Summary:
        return summarize(self.predictions, self.classes)


def rows_of(run: StoredRun) -> list[ResultRow]:
    """The scored run itself, or a study's or sweep's scored children, in the study file's order."""
    if run.type not in _PARENTS:
        return [ResultRow(run.record.name, [run])] if run.is_scored else []
    cells: dict[str, list[StoredRun]] = {label: [] for label in json.loads(run.record.tags.get("rows", "[]"))}
    for child in sorted(run.children, key=lambda child: int(child.record.tags.get("seed", 0))):
        if child.is_scored:
            cells.setdefault(child.record.tags.get("cell", child.record.name), []).append(child)
    return [ResultRow(label, runs) for label, runs in cells.items() if runs]


def open_runs(store: Store, names: Sequence[str], command: str) -> list[StoredRun]:
    """Two or more different runs, by id or prefix."""
    records = {record.id: record for record in map(store.run, names)}
    if len(records) < len(names):
        raise UserError(f"{command}: the same run is named twice in {' '.join(names)}. Name each once.")
    if len(records) < 2:
        raise UserError(f"{command} needs at least two runs. `pdlightning runs` lists them.")
    return [StoredRun(store, record) for record in records.values()]


def shared_caveats(items: Iterable[StoredRun | ResultRow]) -> list[str]:
    each = [item.caveats for item in items]
    return [caveat for caveat in MEANINGS if each and all(caveat in caveats for caveats in each)]


def agreed(mappings: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """The params or tags that are the same in all."""
    first = mappings[0] if mappings else {}
    return {key: value for key, value in first.items() if all(own.get(key) == value for own in mappings)}
