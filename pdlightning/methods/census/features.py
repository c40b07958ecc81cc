"""A cohort's census features. Each series is read once, and then found by its content."""

import sys
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

import numpy as np

from pdlightning.cache import Cache
from pdlightning.data.cohort import Cohort
from pdlightning.data.samples import Sample, samples_of
from pdlightning.data.series import are_heads, common_geometry
from pdlightning.inference.census import features, head, transform
from pdlightning.inference.census.features import FeatureExtractor
from pdlightning.inference.census.geometry import Geometry
from pdlightning.inference.io import Scan

_TISSUE = 0.2  # of the volume's 98th percentile


@dataclass(frozen=True)
class Features:
    """The census features of every slice of every series in a cohort."""

    values: np.ndarray  # [samples, slices, 56]
    fill: np.ndarray  # [samples, slices]: the share of each slice that is tissue
    geometry: Geometry
    are_heads: bool = False

    def of_slices(self, slices: Sequence[int]) -> np.ndarray:
        """Returns a row of features for each sample, from these slices."""
        return self.values[:, list(slices)].reshape(len(self.values), -1)


def load_features(cohort: Cohort, extractor: FeatureExtractor) -> Features:
    """Returns the features of a cohort's series, which must all have one geometry."""
    geometry = common_geometry(cohort, extractor.first_frames)
    cache = Cache("census", asdict(extractor), code=[features, head, transform, sys.modules[__name__]])
    entries = {sample.hash: partial(_features_of, sample, extractor) for sample in samples_of(cohort.table)}
    series = list(cache.all_arrays(entries, "Census features"))
    values, fill = (np.stack([one[name] for one in series]) for name in ("values", "fill"))
    return Features(values, fill, geometry, are_heads(cohort))


def _features_of(sample: Sample, extractor: FeatureExtractor) -> dict[str, Any]:
    scan = sample.read()
    assert isinstance(scan, Scan)
    values = extractor.extract(scan.voxels, range(scan.voxels.shape[1]))
    return {"values": values, "fill": _fill(scan.voxels[0])}


def _fill(volume: np.ndarray) -> np.ndarray:
    return (volume > _TISSUE * np.nanpercentile(volume, 98)).mean(axis=(1, 2))
