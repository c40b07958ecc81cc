"""Runs as compare, fuse and report read them. Each artifact is fetched once, when it is first needed."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import pandas as pd

from pdlightning.caveats import SHUFFLED, caveats_of
from pdlightning.inference.errors import UserError
from pdlightning.tracking.store import MODEL_ID, RunRecord, Store


@dataclass(frozen=True, eq=False)
class StoredRun:
    """A run's record, with its tables and children."""

    store: Store
    record: RunRecord

    @property
    def type(self) -> str:
        """The tag `kind`: run, folds, fusion, evaluation, study or sweep."""
        return self.record.tags.get("kind", "run")

    @property
    def title(self) -> str:
        """The short id and the name, for messages."""
        return f"{self.record.id[:8]} ({self.record.name})"

    @property
    def is_control(self) -> bool:
        """Whether its labels were shuffled."""
        return SHUFFLED in self.caveats

    @property
    def has_model(self) -> bool:
        """Whether it logged a model."""
        return MODEL_ID in self.record.tags

    @property
    def is_scored(self) -> bool:
        """Whether it finished with a test result."""
        return self.record.status == "FINISHED" and "test/accuracy" in self.record.metrics

    @property
    def caveats(self) -> list[str]:
        """What a reader must know about its result."""
        return caveats_of(self.record.tags)

    @cached_property
    def test(self) -> pd.DataFrame | None:
        """The test predictions, if it has any."""
        return self.store.table(self.record.id, "predictions/test.csv")

    @cached_property
    def val(self) -> pd.DataFrame | None:
        """The validation predictions, if it has any."""
        return self.store.table(self.record.id, "predictions/val.csv")

    @cached_property
    def split(self) -> pd.DataFrame | None:
        """The split assignment, if it has one."""
        return self.store.table(self.record.id, "split.csv")

    @cached_property
    def children(self) -> list["StoredRun"]:
        """Its child runs."""
        return [StoredRun(self.store, child) for child in self.store.children(self.record.id)]

    def files(self, folder: str, suffix: str) -> list[Path]:
        """Downloads the artifacts of one type in a folder, such as `files("tables", ".csv")`."""
        found = self.store.download(self.record.id, folder)
        return sorted(found.glob(f"*{suffix}")) if found else []

    def scored(self) -> pd.DataFrame:
        """Returns the test predictions, or raises an error that says why there are none."""
        if self.type in ("study", "sweep"):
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


def open_runs(store: Store, names: Sequence[str], command: str) -> list[StoredRun]:
    """Returns the runs with these ids or prefixes, which must be two or more different ones."""
    records = {record.id: record for record in map(store.run, names)}
    if len(records) < len(names):
        raise UserError(f"{command}: the same run is named twice in {' '.join(names)}. Name each once.")
    if len(records) < 2:
        raise UserError(f"{command} needs at least two runs. `pdlightning runs` lists them.")
    return [StoredRun(store, record) for record in records.values()]
