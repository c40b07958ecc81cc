"""The study file: an experiment, and the ways in which its runs differ."""

import difflib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, field_validator

from pdlightning.config import loading
from pdlightning.config.data import sheet_reference
from pdlightning.config.experiment import experiment_schema
from pdlightning.config.loading import Overrides, apply_overrides, as_given, flatten, keys_of
from pdlightning.config.section import Section
from pdlightning.config.suggestions import LIKENESS
from pdlightning.config.tags import refuse_cell_tags
from pdlightning.config.unused import METHOD
from pdlightning.inference.errors import UserError

MAX_RUNS = 2000
CELLS = "cells"  # the axis of the named cells, beside those of the grid
_SHEET = "data.labels"

Seed = Annotated[int, Field(ge=0, lt=2**32)]


class ParentConfig(Section):
    """The keys that study and sweep files share."""

    name: str = Field(min_length=1, max_length=200)
    base: dict[str, Any]  # the experiment, not yet checked: it may be whole only in each run
    # Where the runs happen is no part of the record, or of what makes it the same study.
    workers: Annotated[int, Field(ge=1, le=1024)] | Literal["auto"] = Field("auto", exclude=True)
    ray: str | None = Field(None, exclude=True)
    # The keys that are set by the base, the file itself, its grid, cells or space, and the command line.
    key_layers: list[list[str]] = Field([], exclude=True)

    def stored_settings(self) -> dict[str, Any]:
        """Returns the settings as the store may have them: with a reference in place of a sheet's path."""
        saved = self.model_dump(mode="json", exclude_defaults=True)
        for section, key in [(saved["base"].get("data") or {}, "labels"), *_sections_that_vary(saved)]:
            if key in section:
                section[key] = _without_sheet_path(section[key])
        return saved

    @field_validator("ray")
    @classmethod
    def _running_cluster(cls, address: str | None) -> str | None:
        host, _, port = (address or "").rpartition(":")
        if address in (None, "auto") or (host and "/" not in host and port.isdecimal() and int(port) < 2**16):
            return address
        raise ValueError("give `auto`, or the HOST:PORT that `ray start --head` printed")


class Fusion(Section):
    """An entry of `fusions`: a rule, applied over one axis of the grid."""

    rule: Literal["fuzzy", "soft", "hard", "pool"]
    over: str = CELLS
    members: Annotated[list[str], Field(min_length=2)] | None = None
    top_k: int | None = Field(None, ge=1)


class Controls(Section):
    """The number of shuffled-label runs, and the row that they repeat."""

    permutations: int = Field(default=0, ge=0, le=1000)
    of: str | None = None


class Study(ParentConfig):
    """A study file, with the command line's overrides applied."""

    grid: dict[str, list[Any]] = Field({})
    cells: dict[str, dict[str, Any]] = Field({})
    seeds: Annotated[list[Seed], Field(min_length=1)] | None = None
    fusions: dict[str, Fusion] = Field({})
    headline: str | None = None
    controls: Controls = Controls()
    # A label in the file may name a value that the command line has replaced.
    axes_as_written: dict[str, list[Any]] = Field({}, exclude=True)

    @property
    def axes(self) -> dict[str, list[tuple[str, dict[str, Any]]]]:
        """For each axis, the label and the settings of each of its values."""
        axes = {CELLS: list(self.cells.items())} if self.cells else {}
        for key, values in self.grid.items():
            axes[key] = [(label_part(key, value), {key: value}) for value in values]
        return axes or {CELLS: [(self.name, {})]}


def label_part(key: str, value: Any) -> str:
    """Returns a grid value's part of a label: a name alone, and a number or a switch with its key."""
    if key == _SHEET and value is not None:
        return _without_sheet_path(value)
    text = " ".join(map(str, value)) if isinstance(value, list) else "null" if value is None else str(value)
    is_name = text[:1].isalpha() and text.lower() not in ("true", "false", "yes", "no", "on", "off", "null")
    return text if is_name else f"{key.rpartition('.')[2]}={text}"


def load_study(path: Path, overrides: Overrides | None = None, needs_data: bool = True) -> Study:
    """Reads a study file. Without `needs_data`, `data.root` may be missing."""
    written = loading.read_file_for("study", path)
    grid = flatten(as_mapping(written.pop("grid", None), "grid", "model.backbone: [resnet50, vgg16]"))
    grid = {key: _as_list(values) for key, values in grid.items()}
    named = as_mapping(written.pop(CELLS, None), CELLS, "no-flip: {protocol.flip: false}")
    cells = {
        str(name): flatten(as_mapping(cell, f"cells.{name}", "protocol.flip: false"))
        for name, cell in named.items()
    }
    axes_as_written = grid | {CELLS: list(cells)}
    given = loading.parse_overrides(overrides)
    # To choose cells may be to choose a method.
    typed = [key.removeprefix("grid.") for key in keys_of(given)] + [METHOD] * (CELLS in given)
    if CELLS in given:
        cells = _chosen_cells(cells, _as_list(given.pop(CELLS)))
    given = flatten(given)
    if "seed" in grid:
        written["seeds"] = grid.pop("seed")
    for key in given.keys() & {"seed", "grid.seed"}:
        given["seeds"] = given.pop(key)
    for key in list(given):
        if key.startswith("grid."):
            grid[key.removeprefix("grid.")] = _as_list(given.pop(key))
        elif key in grid:
            grid[key] = _as_axis(given.pop(key), grid[key])
    cells = {name: {key: cell[key] for key in cell if key not in given} for name, cell in cells.items()}

    settings = merge_settings(
        Study,
        path,
        written,
        given,
        [*grid, *(key for cell in cells.values() for key in keys_of(cell))],
        typed,
    )
    if not needs_data:
        settings["base"] = apply_overrides({"data.root": "."}, settings["base"])
    if settings.get("seeds") is not None:
        settings["seeds"] = _as_list(settings["seeds"])
    _check_axes(path, grid, cells)
    settings |= {"grid": grid, CELLS: cells, "axes_as_written": axes_as_written}
    return loading.validate(Study, settings, str(path))


def merge_settings(
    schema: type[ParentConfig],
    path: Path,
    written: Mapping[str, Any],
    given: Mapping[str, Any],
    varied: Iterable[str],
    typed: Iterable[str],
) -> dict[str, Any]:
    """Returns the schema's own settings, with those of the experiment merged under `base`.

    `varied` are the keys that differ between its runs, and `typed` all those on the command line.
    """
    settings = apply_overrides(as_given(written), given)
    base = settings.pop("base", None)
    if isinstance(base, str):
        base = loading.read_yaml(path.parent / Path(base).expanduser())
        if "train" not in loading.commands_for(base):
            raise UserError(f"{path}: base is itself a study or a sweep. Name a plain experiment file.")
    base = apply_overrides({"tracking.keep_checkpoint": False}, as_given(as_mapping(base, "base", "seed: 0")))
    layers = [keys_of(base), keys_of(written), list(varied), list(typed)]
    refuse_cell_tags(key for keys in layers[1:] for key in keys)

    def is_own(key: str) -> bool:
        # A misspelt key goes to the schema that can suggest the right one.
        names = [*schema.model_fields, *experiment_schema().model_fields]
        return any(name in schema.model_fields for name in difflib.get_close_matches(key, names, 1, LIKENESS))

    own = {key: settings.pop(key) for key in list(settings) if is_own(key)}
    return {"name": path.stem} | own | {"base": apply_overrides(base, settings), "key_layers": layers}


def as_mapping(value: Any, key: str, example: str) -> dict[str, Any]:
    """Returns a section's keys and values, or raises an error that shows the example."""
    if not isinstance(value, dict | None):
        raise UserError(f"{key} is {str(value)[:80]!r}. Write it as keys and values, such as `{example}`.")
    return value or {}


def _sections_that_vary(saved: dict[str, Any]) -> list[tuple[dict[str, Any], str]]:
    return [(section, _SHEET) for section in (saved.get("grid", {}), *saved.get(CELLS, {}).values())]


def _without_sheet_path(value: Any) -> Any:
    if isinstance(value, list):
        return [_without_sheet_path(each) for each in value]
    return value and sheet_reference(Path(str(value)))


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _as_axis(given: Any, old_values: list[Any]) -> list[Any]:
    """A list is several values, except for a key whose one value is a list, such as data.slices."""
    takes_lists = any(isinstance(value, list) for value in old_values)
    if takes_lists and not any(isinstance(value, list) for value in _as_list(given)):
        return [given]
    return _as_list(given)


def _chosen_cells(cells: dict[str, Any], names: list[Any]) -> dict[str, Any]:
    for name in names or [None]:
        if str(name) not in cells:
            raise UserError(f"cells: there is no cell {name}. The file has: {', '.join(cells) or 'none'}.")
    return {name: cell for name, cell in cells.items() if name in map(str, names)}


def _check_axes(path: Path, grid: dict[str, list[Any]], cells: dict[str, dict[str, Any]]) -> None:
    for key, values in grid.items():
        if not values:
            raise UserError(f"{path}: grid.{key} has no values. List some, or remove the key.")
        if any(isinstance(value, dict) for value in values):
            raise UserError(f"{path}: grid.{key} lists sections. To vary several keys together, use `cells`.")
    for name, cell in cells.items():
        if "seed" in cell:
            raise UserError(f"{path}: cells.{name} sets seed. All cells share their seeds: use `seeds`.")
        for key in cell.keys() & grid.keys():
            raise UserError(f"{path}: both the grid and cells.{name} set {key}. Remove one of them.")
