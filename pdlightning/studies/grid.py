"""The rows of a study, and the child runs that they need: cells, fusions and shuffled-label controls."""

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from pdlightning.config.experiment import Experiment, experiment_schema
from pdlightning.config.loading import apply_overrides, common_items, flatten, keys_of, validate
from pdlightning.config.study import CELLS, MAX_RUNS, Fusion, Study, label_part
from pdlightning.config.unused import METHOD, refuse_unused, say_unused
from pdlightning.console import notice
from pdlightning.inference.errors import UserError

_MAX_LABEL = 150  # a run's name has room for this, and for the seed


@dataclass(frozen=True, eq=False)
class GridRow:
    """A cell, which has an experiment, or a fusion of cells."""

    parts: dict[str, str]  # each axis's part of the label
    values: dict[str, Any]  # of the keys that the grid and the cells set
    experiment: Experiment | None = None
    fusion: Fusion | None = None
    members: list["GridRow"] = field(default_factory=list)

    @property
    def label(self) -> str:
        """The row's name in tables and tags."""
        return ", ".join(self.parts.values())


@dataclass(frozen=True)
class ChildRun:
    """One run of a row: a seed, or a permutation of the labels."""

    row: GridRow
    seed: int
    shuffled: bool = False

    @property
    def label(self) -> str:
        """The row's label, with a suffix for a control."""
        return f"{self.row.label}, shuffled labels" if self.shuffled else self.row.label

    @property
    def name(self) -> str:
        """The name by which messages and resume keys know the run."""
        return f"{self.label}, seed {self.seed}"

    @property
    def unmarked_name(self) -> str:
        """The end of its name in the store, where the mark of a control comes first."""
        return f"{self.row.label}, seed {self.seed}"

    @property
    def role(self) -> str:
        """`cell`, `fusion` or `control`."""
        if self.shuffled or self.row.values.get("control"):
            return "control"
        return "fusion" if self.row.fusion else "cell"

    @property
    def members(self) -> list["ChildRun"]:
        """The runs that a fusion joins."""
        return [replace(self, row=member) for member in self.row.members]


@dataclass(frozen=True)
class Grid:
    """A study's rows, and the runs that they need."""

    rows: list[GridRow]
    seeds: list[int]
    children: list[ChildRun]
    headline: GridRow | None

    @property
    def experiments(self) -> list[Experiment]:
        """The experiment of each cell."""
        return [row.experiment for row in self.rows if row.experiment]

    @cached_property
    def varied_keys(self) -> list[str]:
        """The config keys in which the cells differ."""
        cells = [row.values for row in self.rows if row.experiment]
        shared = common_items(cells)
        return [key for key in cells[0] if key not in shared]


def expand_grid(study: Study) -> Grid:
    """Lists a study's rows and runs, and checks every cell's settings. It reads no data."""
    axes = study.axes
    _check_count(math.prod(map(len, axes.values())) * len(study.seeds or [0]))
    cells = [_cell(study, dict(zip(axes, picks, strict=True))) for picks in itertools.product(*axes.values())]
    rows = cells + [row for name in study.fusions for row in _fusion_rows(study, name, cells)]
    _check_labels(rows)
    _check_grid_matters(study, cells)
    _check_settings_are_used(study, cells)

    headline = cells[0] if len(cells) == 1 else None
    if study.headline:
        headline = _find_row(study, rows, "headline", study.headline)
    controlled = [headline] if headline else cells
    if study.controls.of:
        controlled = [_find_row(study, rows, "controls.of", study.controls.of)]
    controlled = [member for row in controlled for member in [*row.members, row]]

    assert cells[0].experiment
    seeds = list(dict.fromkeys(study.seeds or [cells[0].experiment.seed]))
    _check_count(len(rows) * len(seeds) + len(controlled) * study.controls.permutations)
    children = [ChildRun(row, seed) for seed in seeds for row in rows]
    for seed in range(study.controls.permutations):
        children += [ChildRun(row, seed, shuffled=True) for row in controlled]
    return Grid(rows, seeds, children, headline)


def _cell(study: Study, picks: dict[str, tuple[str, dict[str, Any]]]) -> GridRow:
    parts = {axis: part for axis, (part, _) in picks.items()}
    changes = {key: value for _, settings in picks.values() for key, value in settings.items()}
    origin = f"{study.name}, cell `{', '.join(parts.values())}`"
    experiment = validate(experiment_schema(), apply_overrides(study.base, changes), origin)
    typed = flatten(experiment.stored_settings())
    keys = [*itertools.chain(*study.cells.values()), *study.grid]
    return GridRow(parts, {key: typed.get(key) for key in keys}, experiment)


def _fusion_rows(study: Study, name: str, cells: list[GridRow]) -> Iterator[GridRow]:
    """Yields a row for each combination of the axes that are not fused."""
    fusion = study.fusions[name]
    if fusion.over not in cells[0].parts:
        axes = " or ".join(cells[0].parts)
        raise UserError(f"fusions.{name}.over is {fusion.over}, which this study doesn't vary. Use {axes}.")
    present = {cell.parts[fusion.over] for cell in cells}
    for member in sorted(set(fusion.members or ()) - present - set(_replaced_values(study))):
        raise UserError(f"fusions.{name}.members: no {member} among {', '.join(sorted(present))}.")

    groups = defaultdict(list)
    for cell in cells:
        if fusion.members is None or cell.parts[fusion.over] in fusion.members:
            groups[tuple((cell.parts | {fusion.over: name}).items())].append(cell)
    if all(len(members) < 2 for members in groups.values()):
        notice(f"Left out the fusion {name}: it has fewer than two members.")
        return
    for parts, members in groups.items():
        values = common_items([row.values for row in members])
        yield GridRow(dict(parts), values, fusion=fusion, members=members)


def _replaced_values(study: Study) -> dict[str, str]:
    """Maps each value that the command line took off an axis to the first one that it put there."""
    replaced = {}
    for axis, values in study.axes.items():
        parts = [part for part, _ in values]
        for value in study.axes_as_written.get(axis, ()):
            if (written := value if axis == CELLS else label_part(axis, value)) not in parts:
                replaced[written] = parts[0]
    return replaced


def _find_row(study: Study, rows: list[GridRow], key: str, label: str) -> GridRow:
    """Returns the row that a label in the study file names. Its parts may come in any order."""
    replaced = _replaced_values(study)
    wanted = {replaced.get(part, part) for part in _pieces(label)}
    found = [row for row in rows if row.label == label]
    found = found or [row for row in rows if wanted <= set(row.parts.values())]
    found = found or [row for row in rows if wanted <= _pieces(row.label)]  # a part has a comma of its own
    if len(found) != 1:
        choices = "; ".join(row.label for row in (found or rows)[:12])
        raise UserError(f"{key} is {label!r}, which names {len(found)} rows. Set it to one of: {choices}.")
    return found[0]


def _pieces(label: str) -> set[str]:
    return {piece.strip() for piece in label.split(",")}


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


def _check_settings_are_used(study: Study, cells: list[GridRow]) -> None:
    """Refuses a key that none of the cells that get it uses, and says which keys each method leaves out."""
    runs = [(cell.parts.get(CELLS, ""), cell.experiment.model.method) for cell in cells if cell.experiment]
    refuse_unused(study.key_layers, [method for _, method in runs], study.name)
    typed_method = {METHOD} & set(study.key_layers[-1]) if study.key_layers else set()
    for name, cell in study.cells.items():
        methods = [method for own, method in runs if own == name]
        refuse_unused([keys_of(cell), typed_method], methods, f"{study.name}, cell `{name}`")
    keys = defaultdict[str, list[str]](list)
    for name, method in dict.fromkeys(runs):
        keys[method] += [*keys_of(study.base), *study.grid, *keys_of(study.cells.get(name, {}))]
    for method, own in keys.items():
        say_unused(own, method)


def _check_labels(rows: list[GridRow]) -> None:
    for label, count in Counter(row.label for row in rows).items():
        if count > 1:
            raise UserError(f"{count} rows are called {label!r}. List each value and name only once.")
        if not 0 < len(label) <= _MAX_LABEL:
            raise UserError(
                f"The label {label!r} must have 1 to {_MAX_LABEL} characters. Name it in `cells`."
            )
