"""The rows of a study, and the child runs that they need: cells, fusions and shuffled-label controls."""

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from pdlightning.config.experiment import Experiment, experiment_schema
from pdlightning.config.loading import apply_overrides, flatten, validate
from pdlightning.config.study import CELLS, MAX_RUNS, Fusion, Study
from pdlightning.console import notice
from pdlightning.inference.errors import UserError

_MAX_LABEL = 150  # a run's name has room for this, and for the seed


@dataclass(frozen=True, eq=False)
class GridRow:
    parts: dict[str, str]  # of the label, by axis
    values: dict[str, Any]  # of the keys that the grid and the cells set
    experiment: Experiment | None = None
    fusion: Fusion | None = None
    members: list["GridRow"] = field(default_factory=list)

    @property
    def label(self) -> str:
        return ", ".join(self.parts.values())


@dataclass(frozen=True)
class Child:
    row: GridRow
    seed: int
    shuffled: bool = False

    @property
    def label(self) -> str:
        return f"{self.row.label}, shuffled labels" if self.shuffled else self.row.label

    @property
    def name(self) -> str:
        return f"{self.label}, seed {self.seed}"

    @property
    def role(self) -> str:
        if self.shuffled or self.row.values.get("control"):
            return "control"
        return "fusion" if self.row.fusion else "cell"

    @property
    def members(self) -> list["Child"]:
        return [replace(self, row=member) for member in self.row.members]


@dataclass(frozen=True)
class Grid:
    rows: list[GridRow]
    seeds: list[int]
    children: list[Child]
    headline: GridRow | None

    @property
    def experiments(self) -> list[Experiment]:
        return [row.experiment for row in self.rows if row.experiment]

    @cached_property
    def varied_keys(self) -> list[str]:
        cells = [row.values for row in self.rows if row.experiment]
        return [key for key, value in cells[0].items() if any(cell[key] != value for cell in cells)]


def expand_grid(study: Study) -> Grid:
    """Checks every cell's settings. No data is read."""
    axes = _axes(study)
    _check_count(math.prod(map(len, axes.values())) * len(study.seeds or [0]))
    cells = [_cell(study, dict(zip(axes, picks, strict=True))) for picks in itertools.product(*axes.values())]
    rows = cells + [row for name in study.fusions for row in _fusions(study, name, cells)]
    _check_labels(rows)
    _check_grid_matters(study, cells)

    headline = cells[0] if len(cells) == 1 else None
    if study.headline:
        headline = _find(study, rows, "headline", study.headline)
    controlled = [headline] if headline else cells
    if study.controls.of:
        controlled = [_find(study, rows, "controls.of", study.controls.of)]
    controlled = [member for row in controlled for member in [*row.members, row]]

    assert cells[0].experiment
    seeds = list(dict.fromkeys(study.seeds or [cells[0].experiment.seed]))
    _check_count(len(rows) * len(seeds) + len(controlled) * study.controls.permutations)
    children = [Child(row, seed) for seed in seeds for row in rows]
    children += [Child(row, seed, True) for seed in range(study.controls.permutations) for row in controlled]
    return Grid(rows, seeds, children, headline)


def label_part(key: str, value: Any) -> str:
    """A name speaks for itself; a number or a switch needs its key."""
    text = " ".join(map(str, value)) if isinstance(value, list) else "null" if value is None else str(value)
    is_name = text[:1].isalpha() and text.lower() not in ("true", "false", "yes", "no", "on", "off", "null")
    return text if is_name else f"{key.rpartition('.')[2]}={text}"


def _axes(study: Study) -> dict[str, list[tuple[str, dict[str, Any]]]]:
    """For each axis, the label and the settings of each of its values."""
    axes = {CELLS: list(study.cells.items())} if study.cells else {}
    for key, values in study.grid.items():
        axes[key] = [(label_part(key, value), {key: value}) for value in values]
    return axes or {CELLS: [(study.name, {})]}


def _cell(study: Study, picks: dict[str, tuple[str, dict[str, Any]]]) -> GridRow:
    parts = {axis: part for axis, (part, _) in picks.items()}
    changes = {key: value for _, settings in picks.values() for key, value in settings.items()}
    origin = f"{study.name}, cell `{', '.join(parts.values())}`"
    experiment = validate(experiment_schema(), apply_overrides(study.base, changes), origin)
    typed = flatten(experiment.settings())
    keys = [*itertools.chain(*study.cells.values()), *study.grid]
    return GridRow(parts, {key: typed.get(key) for key in keys}, experiment)


def _fusions(study: Study, name: str, cells: list[GridRow]) -> Iterator[GridRow]:
    """One row for each combination of the axes that are not fused."""
    fusion = study.fusions[name]
    if fusion.over not in cells[0].parts:
        axes = " or ".join(cells[0].parts)
        raise UserError(f"fusions.{name}.over is {fusion.over}, which this study doesn't vary. Use {axes}.")
    present = {cell.parts[fusion.over] for cell in cells}
    for member in sorted(set(fusion.members or ()) - present - set(_stand_ins(study))):
        raise UserError(f"fusions.{name}.members: no {member} among {', '.join(sorted(present))}.")

    groups = defaultdict(list)
    for cell in cells:
        if fusion.members is None or cell.parts[fusion.over] in fusion.members:
            groups[tuple((cell.parts | {fusion.over: name}).items())].append(cell)
    if all(len(members) < 2 for members in groups.values()):
        notice(f"Left out the fusion {name}: it has fewer than two members.")
        return
    for parts, members in groups.items():
        values = members[0].values
        shared = {
            key: values[key] for key in values if all(row.values[key] == values[key] for row in members)
        }
        yield GridRow(dict(parts), shared, fusion=fusion, members=members)


def _stand_ins(study: Study) -> dict[str, str]:
    """For each value that the command line took off an axis, the first one that it put there."""
    stand_ins = {}
    for axis, values in _axes(study).items():
        parts = [part for part, _ in values]
        for value in study.axes_as_written.get(axis, ()):
            if (written := value if axis == CELLS else label_part(axis, value)) not in parts:
                stand_ins[written] = parts[0]
    return stand_ins


def _find(study: Study, rows: list[GridRow], key: str, label: str) -> GridRow:
    """The row with this label, whose parts may come in any order."""
    stand_ins = _stand_ins(study)
    wanted = {stand_ins.get(part, part) for part in map(str.strip, label.split(","))}
    found = [row for row in rows if row.label == label]
    found = found or [row for row in rows if wanted <= set(row.parts.values())]
    if len(found) != 1:
        choices = "; ".join(row.label for row in (found or rows)[:12])
        raise UserError(f"{key} is {label!r}, which names {len(found)} rows. Set it to one of: {choices}.")
    return found[0]


def _check_count(runs: int) -> None:
    if runs > MAX_RUNS:
        raise UserError(
            f"This study has {runs:,} runs, and the limit is {MAX_RUNS:,}. Split it, or use a sweep."
        )


def _check_grid_matters(study: Study, cells: list[GridRow]) -> None:
    for key, values in study.grid.items():
        if len(values) > 1 and all(cell.values[key] is None for cell in cells):
            raise UserError(
                f"grid.{key} has no effect with this study's model.method. Give it one value, or remove it."
            )


def _check_labels(rows: list[GridRow]) -> None:
    for label, count in Counter(row.label for row in rows).items():
        if count > 1:
            raise UserError(f"{count} rows are called {label!r}. List each value and name only once.")
        if not 0 < len(label) <= _MAX_LABEL:
            raise UserError(
                f"The label {label!r} must have 1 to {_MAX_LABEL} characters. Name it in `cells`."
            )
