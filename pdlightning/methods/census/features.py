"""A cohort's census features. Each series is read once, and then found by its content."""

import sys
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import partial

import numpy as np

from pdlightning.cache import Arrays, Cache
from pdlightning.config.experiment import Experiment
from pdlightning.data.cohort import Cohort
from pdlightning.data.sample_cache import SampleArrays
from pdlightning.data.samples import Sample
from pdlightning.data.series import are_heads, common_geometry
from pdlightning.inference.census import features, head, transform
from pdlightning.inference.census.features import FeatureExtractor
from pdlightning.inference.census.geometry import Geometry
from pdlightning.inference.io import Scan
from pdlightning.methods.census.config import CensusConfig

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


def extractor_for(experiment: Experiment) -> FeatureExtractor:
    """Returns the extractor with an experiment's settings."""
    config = experiment.section(CensusConfig)
    tolerance = config.tolerance or ("absolute" if experiment.split.as_published else "relative")
    return FeatureExtractor(config.transform, config.frames, config.first_frames, tolerance)


def features_cache(extractor: FeatureExtractor) -> SampleArrays:
    """Returns the cache of each series' features."""
    cache = Cache("census", asdict(extractor), code=[features, head, transform, sys.modules[__name__]])
    return SampleArrays(cache, partial(_features_of, extractor))


def load_features(cohort: Cohort, extractor: FeatureExtractor) -> Features:
    """Returns the features of a cohort's series, which must all have one geometry."""
    geometry = common_geometry(cohort, extractor.first_frames)
    series = list(features_cache(extractor).of_all(cohort.table, "Census features"))
    values, fill = (np.stack([one[name] for one in series]) for name in ("values", "fill"))
    return Features(values, fill, geometry, are_heads(cohort))


def _features_of(extractor: FeatureExtractor, sample: Sample) -> Arrays:
    scan = sample.read()
    assert isinstance(scan, Scan)
    values = extractor.extract(scan.voxels, range(scan.voxels.shape[1]), threads=1)  # a core for each series
    return {"values": values, "fill": _fill(scan.voxels[0])}


def _fill(volume: np.ndarray) -> np.ndarray:
    return (volume > _TISSUE * np.nanpercentile(volume, 98)).mean(axis=(1, 2))
