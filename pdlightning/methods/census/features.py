"""A cohort's census features. Each series is read once, and then found by its content."""

from collections import Counter
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path
from types import ModuleType

import numpy as np
import pandas as pd
from filelock import FileLock

from pdlightning.console import progress
from pdlightning.inference.census import features, transform
from pdlightning.inference.census.features import Recipe
from pdlightning.inference.census.geometry import Geometry, read_series
from pdlightning.inference.errors import InputError, UserError
from pdlightning.storage import atomic_write, cache_folder, digest

_TISSUE = 0.2  # of the volume's 98th percentile


@dataclass(frozen=True)
class Features:
    values: np.ndarray  # [samples, slices, 56]
    fill: np.ndarray  # [samples, slices]: the share of each slice that is tissue
    geometry: Geometry

    def of_slices(self, slices: tuple[int, ...]) -> np.ndarray:
        return self.values[:, list(slices)].reshape(len(self.values), -1)


@cache
def code_key(*modules: ModuleType) -> str:
    """Changes with the code, so that a cache never outlives it."""
    return digest([Path(str(module.__file__)).read_text(encoding="utf-8") for module in modules])


def load_features(table: pd.DataFrame, recipe: Recipe, highest_slice: int = 1) -> Features:
    usual = _check_shapes(table, recipe, highest_slice)
    series = progress(zip(table["sample"], table["path"], strict=True), "Census features", len(table))
    values, fills, spacings = zip(*(_load(sample, path, recipe) for sample, path in series), strict=True)
    geometry = Geometry.of(usual, Counter(map(tuple, spacings)).most_common(1)[0][0])
    found = [Geometry.of(usual, spacing) for spacing in spacings]
    _refuse_others(geometry, dict(zip(table["path"], found, strict=True)))
    return Features(np.stack(values), np.stack(fills), geometry)


def _check_shapes(table: pd.DataFrame, recipe: Recipe, highest_slice: int) -> tuple[int, ...]:
    """The usual shape. The cohort knows each one, so an odd series is refused before the long part."""
    for path, shape in zip(table["path"], table["shape"], strict=True):
        if len(shape) != 4:
            raise UserError(f"{path} is no time series, and model.method=census needs fMRI. Check data.root.")
    found = [Geometry.of(shape, (), recipe.first_frames) for shape in table["shape"]]
    usual = Counter(found).most_common(1)[0][0]
    for key, asked, unit, limit in (
        ("frames", recipe.frames, "frames", usual.frames),
        ("first_frames", recipe.first_frames, "frames", usual.frames),
        ("slices", highest_slice, "slices", usual.grid[0]),
    ):
        if isinstance(asked, int) and asked > limit:
            raise UserError(f"census.{key} asks for {asked}, and the series have {limit} {unit}. Lower it.")
    _refuse_others(usual, dict(zip(table["path"], found, strict=True)))
    return (usual.frames, *usual.grid)


def _refuse_others(usual: Geometry, found: dict[str, Geometry]) -> None:
    problems = []
    for path, geometry in found.items():
        try:
            usual.check(geometry, "most series")
        except InputError as error:
            problems.append(f"{path}: {error}.")
    if problems:
        count = f"{len(problems)} of {len(found)} series differ from the rest. Mend them, or take them out."
        raise UserError("\n".join([count, *problems[:5]]))


def _load(sample: str, path: str, recipe: Recipe) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    file = cache_folder("census") / f"{digest(sample, asdict(recipe), code_key(features, transform))}.npz"
    with FileLock(file.with_suffix(".lock")):
        if not file.exists():
            try:
                scan = read_series(Path(path))
            except InputError as error:
                raise UserError(f"{path}: {error}.") from None
            values = recipe.features(scan.voxels, range(scan.voxels.shape[1]))
            with atomic_write(file) as partial:
                np.savez(partial, values=values, fill=_fill(scan.voxels[0]), spacing=scan.spacing)
    with np.load(file) as stored:
        return stored["values"], stored["fill"], stored["spacing"]


def _fill(volume: np.ndarray) -> np.ndarray:
    return (volume > _TISSUE * np.nanpercentile(volume, 98)).mean(axis=(1, 2))
