"""How a study's rows are arranged: by task, and within a task as protocols crossed with backbones."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property

from pdlightning.caveats import AS_PUBLISHED
from pdlightning.reports.rows import Position, ResultRow, label_of

_TASKS = {"pd-vs-nonpd": "PD vs non-PD", "pd-vs-control": "PD vs control", "pd-vs-swedd": "PD vs SWEDD"}


@dataclass(frozen=True)
class Factorial:
    """Every backbone under every protocol. All else that sets rows apart counts as the protocol."""

    protocols: list[Position]
    backbones: list[str]
    cells: dict[tuple[Position, str], ResultRow]


@dataclass(frozen=True)
class Group:
    """Rows that answer the same question on the same data."""

    title: str
    rows: list[ResultRow]

    @cached_property
    def results(self) -> list[ResultRow]:
        """The rows that aren't controls."""
        return [row for row in self.rows if not row.first.is_control]

    def label(self, row: ResultRow, without: Position = ()) -> str:
        """Returns the row's label, less the parts that every row has and those that a heading has given."""
        return label_of(tuple(part for part in self._own_parts(row) if part not in without)) or row.label

    @cached_property
    def factorial(self) -> Factorial | None:
        """The networks as protocols by backbones, if there are several of each and none is missing."""
        networks = [row for row in self.results if row.first.type != "fusion" and row.param("model.backbone")]
        cells = {}
        for row in networks:
            # The backbone is an axis of the grid, or the name of a cell.
            names = row.param("model.backbone"), row.param("model.backbone").removeprefix("legacy_")
            parts = [(axis, part) for axis, part in self._own_parts(row) if axis != "model.backbone"]
            cells[tuple((axis, part) for axis, part in parts if part not in names), names[1]] = row
        protocols = list(dict.fromkeys(protocol for protocol, _ in cells))
        backbones = list(dict.fromkeys(backbone for _, backbone in cells))
        is_full = len(networks) == len(cells) == len(protocols) * len(backbones)
        is_crossed = len(protocols) > 1 and len(backbones) > 1
        return Factorial(protocols, backbones, cells) if is_full and is_crossed else None

    def by_protocol(self) -> dict[Position, list[ResultRow]]:
        """Returns the rows of each protocol, with their fusions and controls, and the others under `()`."""
        protocols = [*(self.factorial.protocols if self.factorial else []), ()]
        found: dict[Position, list[ResultRow]] = {protocol: [] for protocol in protocols}
        for row in self.rows:
            found[next(protocol for protocol in protocols if set(protocol) <= set(row.position))].append(row)
        return {protocol: rows for protocol, rows in found.items() if rows}

    def _own_parts(self, row: ResultRow) -> Position:
        if len(self.results) < 2:
            return row.position
        return tuple(part for part in row.position if any(part not in other.position for other in self.rows))


def groups_of(rows: list[ResultRow]) -> list[Group]:
    """Groups the rows by task, data folder and whether they follow a paper's procedure."""
    grouped = defaultdict(list)
    for row in rows:
        task = _TASKS.get(row.first.record.tags.get("task", "")) or " vs ".join(reversed(row.classes))
        grouped[task, row.param("data.root"), AS_PUBLISHED in row.caveats].append(row)
    roots, procedures = (list(dict.fromkeys(key[axis] for key in grouped)) for axis in (1, 2))
    groups = []
    for (task, root, leaky), members in grouped.items():
        dataset = dict(members[0].position).get("data.root", f"dataset {roots.index(root) + 1}")
        title = [task] + [dataset] * (len(roots) > 1) + [AS_PUBLISHED] * (leaky and len(procedures) > 1)
        groups.append(Group(", ".join(title), members))
    return groups
