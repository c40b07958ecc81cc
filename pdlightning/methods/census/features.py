"""A cohort's census features. Each series is read once, and then found by its content."""

import sys
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from pdlightning.cache import Cache
from pdlightning.data.samples import Sample, samples_of
from pdlightning.inference.census import features, transform
from pdlightning.inference.census.features import FeatureExtractor
from pdlightning.inference.census.geometry import Geometry, as_series
from pdlightning.inference.errors import InputError, UserError

_TISSUE = 0.2  # of the volume's 98th percentile


@dataclass(frozen=True)
class Features:
    """The census features of every slice of every series in a cohort."""

    values: np.ndarray  # [samples, slices, 56]
    fill: np.ndarray  # [samples, slices]: the share of each slice that is tissue
    geometry: Geometry

    def of_slices(self, slices: Sequence[int]) -> np.ndarray:
        """Returns a row of features for each sample, from these slices."""
        return self.values[:, list(slices)].reshape(len(self.values), -1)


def load_features(table: pd.DataFrame, extractor: FeatureExtractor, highest_slice: int = 1) -> Features:
    """Returns the features of a cohort's series, which must all have one geometry."""
    usual = _check_shapes(table, extractor, highest_slice)
    cache = Cache("census", asdict(extractor), code=[features, transform, sys.modules[__name__]])
    entries = {sample.key: partial(_features_of, sample, extractor) for sample in samples_of(table)}
    series = list(cache.all_arrays(entries, "Census features"))
    values, fill, spacings = (
        np.stack([one[name] for one in series]) for name in ("values", "fill", "spacing")
    )
    geometry = Geometry.of(usual, Counter(map(tuple, spacings)).most_common(1)[0][0])
    found = [Geometry.of(usual, spacing) for spacing in spacings]
    _refuse_others(geometry, dict(zip(table["path"], found, strict=True)))
    return Features(values, fill, geometry)


def _check_shapes(table: pd.DataFrame, extractor: FeatureExtractor, highest_slice: int) -> tuple[int, ...]:
    """The usual shape. The cohort knows each one, so an odd series is refused before the long part."""
    found = [Geometry.of(shape, (), extractor.first_frames) for shape in table["shape"]]
    usual = Counter(found).most_common(1)[0][0]
    for key, asked, unit, limit in (
        ("frames", extractor.frames, "frames", usual.frames),
        ("first_frames", extractor.first_frames, "frames", usual.frames),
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


def _features_of(sample: Sample, extractor: FeatureExtractor) -> dict[str, Any]:
    try:
        scan = as_series(sample.read())
    except InputError as error:
        raise UserError(f"{sample.path}: {error}.") from None
    values = extractor.extract(scan.voxels, range(scan.voxels.shape[1]))
    return {"values": values, "fill": _fill(scan.voxels[0]), "spacing": scan.spacing}


def _fill(volume: np.ndarray) -> np.ndarray:
    return (volume > _TISSUE * np.nanpercentile(volume, 98)).mean(axis=(1, 2))
