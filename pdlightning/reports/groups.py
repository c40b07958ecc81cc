"""How a study's rows are arranged: by task, and within a task as protocols crossed with backbones."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

from pdlightning.caveats import AS_PUBLISHED
from pdlightning.reports.differences import Pair, PairedTests
from pdlightning.reports.plan import Position, label_of
from pdlightning.reports.rows import ResultRow

_TASKS = {"pd-vs-nonpd": "PD vs non-PD", "pd-vs-control": "PD vs control", "pd-vs-swedd": "PD vs SWEDD"}
_DECIDE_THE_GROUP = ("data.task", "data.root", "data.labels", "split.as_published")
_MOST_BACKBONES_IN_ALL_PAIRS = 4


@dataclass(frozen=True)
class Factorial:
    """Every backbone under every protocol. All else that sets rows apart counts as the protocol."""

    protocols: list[Position]
    backbones: list[str]
    cells: dict[tuple[Position, str], ResultRow]

    def between_protocols(self) -> list[Pair]:
        """Pairs each protocol with the first, on the same backbone."""
        first, *others = self.protocols
        return [
            (self.cells[first, name], self.cells[other, name]) for other in others for name in self.backbones
        ]

    def between_backbones(self) -> list[Pair]:
        """Pairs the backbones under each protocol: each with each, or where they are many with the first."""
        pairs = list(combinations(self.backbones, 2))
        if len(self.backbones) > _MOST_BACKBONES_IN_ALL_PAIRS:
            pairs = pairs[: len(self.backbones) - 1]
        return [
            (self.cells[each, one], self.cells[each, other])
            for each in self.protocols
            for one, other in pairs
        ]


@dataclass(frozen=True)
class Group:
    """Rows that answer the same question on the same data."""

    title: str
    planned: list[ResultRow]  # also those without a result, so that a deleted run rearranges nothing

    @cached_property
    def rows(self) -> list[ResultRow]:
        """The rows that have a result."""
        return [row for row in self.planned if row.runs]

    @cached_property
    def results(self) -> list[ResultRow]:
        """Those of them that aren't controls."""
        return [row for row in self.rows if not row.is_control]

    def label(self, row: ResultRow, without: Position = ()) -> str:
        """Returns the row's label, less the parts that every row has and those that a heading has given."""
        return label_of(tuple(part for part in self._own_parts(row) if part not in without)) or row.label

    @cached_property
    def factorial(self) -> Factorial | None:
        """The networks as protocols by backbones, if the study crosses several of each."""
        networks = [row for row in self._models if not row.is_fusion and row.param("model.backbone")]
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

    @cached_property
    def tests(self) -> list[PairedTests]:
        """The comparisons that the study's design calls for. No pair is in two of them."""
        families: dict[str, list[Pair]] = {}
        others = self._models
        if self.factorial:
            families["Differences between protocols"] = self.factorial.between_protocols()
            families["Differences between backbones"] = self.factorial.between_backbones()
            others = [row for row in others if not row.is_fusion and row not in self.factorial.cells.values()]
        reference = next((row for row in self._models if row.is_headline), next(iter(self._models), None))
        families["Differences"] = [(reference, row) for row in others if reference and row is not reference]
        tests = [PairedTests(f"{title}: {self.title}", pairs) for title, pairs in families.items()]
        # A fusion of two kinds of drawing has other samples than its members, so no table above tests those.
        shown = {frozenset(pair) for pair in families["Differences"] if len(set(map(_kind_of, pair))) == 1}
        at = {row.position: row for row in self._models}
        gains = [(at[member], row) for row in self._models for member in row.plan.members if member in at]
        gains = [pair for pair in gains if frozenset(pair) not in shown]
        tests.append(PairedTests(f"Gain of a fusion over its members: {self.title}", gains, of_fusions=True))
        return [each for each in tests if each.pairs]

    def by_protocol(self) -> dict[Position, list[ResultRow]]:
        """Returns the rows of each protocol, with their fusions and controls, and the others under `()`."""
        protocols = [*(self.factorial.protocols if self.factorial else []), ()]
        found: dict[Position, list[ResultRow]] = {protocol: [] for protocol in protocols}
        for row in self.rows:
            found[next(protocol for protocol in protocols if set(protocol) <= set(row.position))].append(row)
        return {protocol: rows for protocol, rows in found.items() if rows}

    @cached_property
    def _models(self) -> list[ResultRow]:
        return [row for row in self.planned if not row.is_control]

    @cached_property
    def _shared_parts(self) -> set[tuple[str, str]]:
        each = [set(row.position) for row in self.planned]
        return set.intersection(*each) if len(self._models) > 1 else set()

    def _own_parts(self, row: ResultRow) -> Position:
        return tuple(part for part in row.position if part not in self._shared_parts)


def groups_of(rows: list[ResultRow]) -> list[Group]:
    """Groups the rows by task, data folder and whether they follow a paper's procedure."""
    keys = {
        row: (task_of(row), row.param("data.root"), AS_PUBLISHED in row.caveats) for row in rows if row.runs
    }
    # A row without a result goes where the study's file puts its like.
    of_settings = {_data_settings(row): key for row, key in reversed(keys.items()) if row.position}
    grouped = defaultdict(list)
    for row in rows:
        if key := keys.get(row) or of_settings.get(_data_settings(row)):
            grouped[key].append(row)
    roots, procedures = (list(dict.fromkeys(key[axis] for key in grouped)) for axis in (1, 2))
    groups = []
    for (task, root, leaky), members in grouped.items():
        dataset = dict(members[0].position).get("data.root", f"dataset {roots.index(root) + 1}")
        title = [task] + [dataset] * (len(roots) > 1) + [AS_PUBLISHED] * (leaky and len(procedures) > 1)
        groups.append(Group(", ".join(title), members))
    return groups


def task_of(row: ResultRow) -> str:
    """Returns the question that a row answers, such as "PD vs control"."""
    return _TASKS.get(row.first.record.tags.get("task", "")) or " vs ".join(reversed(row.classes))


def _kind_of(row: ResultRow) -> str:
    return str(row.plan.settings.get("data.kind"))


def _data_settings(row: ResultRow) -> tuple[str, ...]:
    return tuple(str(row.plan.settings.get(key)) for key in _DECIDE_THE_GROUP)
