"""The rows that a study's file asks for, whether or not the store has their runs."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any, Self

from pdlightning.caveats import SHUFFLED
from pdlightning.config.loading import common_items, flatten
from pdlightning.config.study import Study

Position = tuple[tuple[str, str], ...]  # in a study's grid: each axis, with the label of its value


@dataclass(frozen=True)
class PlannedRow:
    """A cell, a fusion or a control, as the study's file has it."""

    position: Position = ()
    settings: dict[str, Any] = field(default_factory=dict)  # dotted; a fusion has those its members share
    members: tuple[Position, ...] = ()  # of a fusion

    def control(self) -> Self:
        """Returns the row that repeats this one with shuffled labels."""
        shuffled = self.settings | {"control": "shuffled-labels"}
        return replace(self, position=(*self.position, ("labels", SHUFFLED)), settings=shuffled, members=())


def label_of(position: Position) -> str:
    """Returns the label of a position, or of a part of one."""
    return ", ".join(part for _, part in position)


def planned_rows(study: Study, aliases: Mapping[str, str]) -> dict[str, PlannedRow]:
    """Returns the cells and then the fusions, by label. `aliases` replace those parts that are paths."""
    axes = {
        axis: {(axis, aliases.get(part, part)): settings for part, settings in values}
        for axis, values in study.axes.items()
    }
    base, cells = flatten(study.base), {}
    for position in product(*axes.values()):
        own = {key: value for part in position for key, value in axes[part[0]][part].items()}
        cells[position] = PlannedRow(position, base | own)
    rows = list(cells.values())
    for name, fusion in study.fusions.items():
        wanted = fusion.members and [aliases.get(member, member) for member in fusion.members]
        groups: dict[Position, list[Position]] = {}
        for position in cells:
            if not wanted or dict(position)[fusion.over] in wanted:
                groups.setdefault(tuple((dict(position) | {fusion.over: name}).items()), []).append(position)
        rows += [
            PlannedRow(position, common_items([cells[member].settings for member in members]), tuple(members))
            for position, members in groups.items()
            if len(members) > 1
        ]
    return {label_of(row.position): row for row in rows}
