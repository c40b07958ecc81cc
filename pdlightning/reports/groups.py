"""How a study's rows are arranged: by task, and within a task as protocols crossed with backbones."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from pathlib import PurePath

from pdlightning.caveats import AS_PUBLISHED
from pdlightning.tracking.stored_run import ResultRow

_TASKS = {"pd-vs-nonpd": "PD vs non-PD", "pd-vs-control": "PD vs control", "pd-vs-swedd": "PD vs SWEDD"}


@dataclass(frozen=True)
class Crossing:
    """Every backbone under every protocol. All else that sets rows apart counts as the protocol."""

    protocols: list[str]
    backbones: list[str]
    cells: dict[tuple[str, str], ResultRow]


@dataclass(frozen=True)
class Group:
    """Rows that answer the same question on the same data."""

    title: str
    rows: list[ResultRow]

    @cached_property
    def results(self) -> list[ResultRow]:
        return [row for row in self.rows if not row.first.is_control]

    def label(self, row: ResultRow, without: str = "") -> str:
        """The row's label, less the parts that every row has and those that a heading has given."""
        shared = (
            set.intersection(*(set(_parts(each.label)) for each in self.rows))
            if len(self.results) > 1
            else set()
        )
        own = [part for part in _parts(row.label) if part not in shared and part not in _parts(without)]
        return ", ".join(own) or row.label

    @cached_property
    def crossing(self) -> Crossing | None:
        networks = [row for row in self.results if row.first.type != "fusion" and row.param("model.backbone")]
        cells = {}
        for row in networks:
            names = [row.param("model.backbone"), row.param("model.backbone").removeprefix("legacy_")]
            cells[self.label(row, ", ".join(names)), names[1]] = row
        protocols, backbones = (list(dict.fromkeys(key[axis] for key in cells)) for axis in (0, 1))
        if min(len(protocols), len(backbones)) > 1 and len(networks) == len(cells) == len(protocols) * len(
            backbones
        ):
            return Crossing(protocols, backbones, cells)
        return None

    def by_protocol(self) -> dict[str, list[ResultRow]]:
        """The rows under each protocol, with their fusions and controls; the rest, or all, under ""."""
        found: dict[str, list[ResultRow]] = {
            name: [] for name in [*(self.crossing.protocols if self.crossing else []), ""]
        }
        for row in self.rows:
            fitting = [name for name in found if set(_parts(name)) <= set(_parts(row.label))]
            found[max(fitting, key=len)].append(row)
        return {name: rows for name, rows in found.items() if rows}


def groups_of(rows: list[ResultRow]) -> list[Group]:
    grouped = defaultdict(list)
    for row in rows:
        task = _TASKS.get(row.first.record.tags.get("task", "")) or " vs ".join(reversed(row.classes))
        grouped[task, row.param("data.root"), AS_PUBLISHED in row.caveats].append(row)
    several_roots, both_procedures = (len({key[axis] for key in grouped}) > 1 for axis in (1, 2))
    return [
        Group(
            ", ".join(
                [task] + [PurePath(root).name] * several_roots + [AS_PUBLISHED] * (leaky and both_procedures)
            ),
            members,
        )
        for (task, root, leaky), members in grouped.items()
    ]


def _parts(label: str) -> list[str]:
    return [part for part in label.split(", ") if part]
