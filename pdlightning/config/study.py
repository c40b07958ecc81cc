"""The study file: an experiment, and the ways in which its runs differ."""

import difflib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, field_validator

from pdlightning.config.experiment import experiment_schema
from pdlightning.config.loading import (
    Overrides,
    apply_overrides,
    flatten,
    parse_overrides,
    read_yaml,
    validate,
)
from pdlightning.config.section import Section
from pdlightning.inference.errors import UserError

MAX_RUNS = 2000
CELLS = "cells"  # the axis of the named cells, beside those of the grid

Seed = Annotated[int, Field(ge=0, lt=2**32)]


class ManyRuns(Section):
    """What studies and sweeps share."""

    name: str = Field(min_length=1, max_length=200)
    base: dict[str, Any]  # the experiment, not yet checked: it may be whole only in each run
    # Where the runs happen is no part of the record, or of what makes it the same study.
    workers: Annotated[int, Field(ge=1, le=1024)] | Literal["auto"] = Field("auto", exclude=True)
    ray: str | None = Field(None, exclude=True)

    @field_validator("ray")
    @classmethod
    def _running_cluster(cls, address: str | None) -> str | None:
        host, _, port = (address or "").rpartition(":")
        if address in (None, "auto") or (host and "/" not in host and port.isdecimal() and int(port) < 2**16):
            return address
        raise ValueError("give `auto`, or the HOST:PORT that `ray start --head` printed")


class Fusion(Section):
    rule: Literal["fuzzy", "soft", "hard", "pool"]
    over: str = CELLS
    members: Annotated[list[str], Field(min_length=2)] | None = None
    top_k: int | None = Field(None, ge=1)


class Controls(Section):
    permutations: int = Field(default=0, ge=0, le=1000)
    of: str | None = None


class Study(ManyRuns):
    grid: dict[str, list[Any]] = Field({})
    cells: dict[str, dict[str, Any]] = Field({})
    seeds: Annotated[list[Seed], Field(min_length=1)] | None = None
    fusions: dict[str, Fusion] = Field({})
    headline: str | None = None
    controls: Controls = Controls()
    # A label in the file may name a value that the command line has replaced.
    axes_as_written: dict[str, list[Any]] = Field({}, exclude=True)


def load_study(path: Path, overrides: Overrides | None = None, needs_data: bool = True) -> Study:
    written = read_yaml(path)
    if "space" in written:
        raise UserError(f"{path} is a sweep. Run it with `pdlightning sweep`.")
    grid = flatten(mapping_of(written.pop("grid", None), "grid", "model.backbone: [resnet50, vgg16]"))
    grid = {key: _as_list(values) for key, values in grid.items()}
    cells = {
        str(name): flatten(mapping_of(cell, f"cells.{name}", "protocol.flip: false"))
        for name, cell in mapping_of(
            written.pop(CELLS, None), CELLS, "no-flip: {protocol.flip: false}"
        ).items()
    }
    axes_as_written = grid | {CELLS: list(cells)}
    given = parse_overrides(overrides)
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

    settings = gather(Study, path, written, given)
    if not needs_data:
        settings["base"] = apply_overrides({"data.root": "."}, settings["base"])
    if settings.get("seeds") is not None:
        settings["seeds"] = _as_list(settings["seeds"])
    _check_axes(path, grid, cells)
    settings |= {"grid": grid, CELLS: cells, "axes_as_written": axes_as_written}
    return validate(Study, settings, str(path))


def gather(
    schema: type[ManyRuns], path: Path, written: Mapping[str, Any], given: Mapping[str, Any]
) -> dict[str, Any]:
    """The schema's own settings, with those of the experiment merged under `base`."""
    settings = apply_overrides(written, given)
    base = settings.pop("base", None)
    if isinstance(base, str):
        base = read_yaml(path.parent / Path(base).expanduser())
        if base.keys() & {"grid", "space", "base"}:
            raise UserError(f"{path}: base is itself a study or a sweep. Name a plain experiment file.")
    base = apply_overrides({"tracking.keep_checkpoint": False}, mapping_of(base, "base", "seed: 0"))

    def is_own(key: str) -> bool:
        # A misspelt key goes to the schema that can suggest the right one.
        names = [*schema.model_fields, *experiment_schema().model_fields]
        return any(name in schema.model_fields for name in difflib.get_close_matches(key, names, n=1))

    own = {key: settings.pop(key) for key in list(settings) if is_own(key)}
    return {"name": path.stem} | own | {"base": apply_overrides(base, settings)}


def mapping_of(value: Any, key: str, example: str) -> dict[str, Any]:
    if not isinstance(value, dict | None):
        raise UserError(f"{key} is {str(value)[:80]!r}. Write it as keys and values, such as `{example}`.")
    return value or {}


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
