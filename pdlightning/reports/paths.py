"""Keeps the paths of this machine out of a report, which goes to readers who may not see the data."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import PurePosixPath, PureWindowsPath
from typing import Self

import yaml

from pdlightning.config.study import Study
from pdlightning.tracking.store import RunRecord, Store
from pdlightning.tracking.stored_run import StoredRun


@dataclass(frozen=True, eq=False)
class ReportedRun(StoredRun):
    """A run as a report shows it. Where a study varies a path, its labels say `dataset 1` or the like."""

    study: Study | None = None  # the one that it is, or belongs to
    aliases: Mapping[str, str] = field(default_factory=dict)  # for those parts of a label that are paths

    @classmethod
    def of(cls, store: Store, record: RunRecord) -> Self:
        """Reads the run's study, if it has one, and takes its paths out of the run's name and labels."""
        owner = record.parent if "cell" in record.tags and record.parent else record.id
        file = store.download(owner, "study.yaml")
        study = Study.model_validate(yaml.safe_load(file.read_bytes())) if file else None
        aliases = {
            part: f"{'dataset' if axis == 'data.root' else axis.rpartition('.')[2]} {number}"
            for axis, values in (study.axes if study else {}).items()
            for number, (part, settings) in enumerate(values, 1)
            if axis.endswith(("data.root", "data.labels", "weights")) and settings[axis] is not None
        }
        return cls(store, _renamed(record, aliases), study, aliases)

    @cached_property
    def children(self) -> list[StoredRun]:
        """Its child runs."""
        return [child for child in self._all_children if not child.record.is_deleted]

    @cached_property
    def deleted_children(self) -> list[StoredRun]:
        """Its child runs that were deleted in the store."""
        return [child for child in self._all_children if child.record.is_deleted]

    @cached_property
    def _all_children(self) -> list[StoredRun]:
        records = self.store.children(self.record.id, deleted=True)
        return [replace(self, record=_renamed(record, self.aliases)) for record in records]


def without_paths(params: Mapping[str, str]) -> dict[str, str]:
    """Returns the params that aren't paths. A config's paths are all absolute."""
    return {
        key: value
        for key, value in params.items()
        if not (PurePosixPath(value).is_absolute() or PureWindowsPath(value).is_absolute())
    }


def _renamed(record: RunRecord, aliases: Mapping[str, str]) -> RunRecord:
    def rename(label: str) -> str:
        for part, alias in aliases.items():
            label = re.sub(rf"(?<![^ ]){re.escape(part)}(?=, |$)", alias, label)
        return label

    tags: dict[str, str] = {
        key: rename(record.tags[key]) for key in ("cell", "headline") if key in record.tags
    }
    return replace(record, name=rename(record.name), tags=record.tags | tags)
