"""The striatal measures of a cohort's scans, computed once for all folds and runs."""

import sys

import numpy as np
import pandas as pd

from pdlightning.cache import Arrays, Cache
from pdlightning.data.aligned import read_aligned
from pdlightning.data.sample_cache import SampleArrays
from pdlightning.data.samples import Sample
from pdlightning.inference import dat
from pdlightning.inference.dat.measures import striatal_features


def measures_cache() -> SampleArrays:
    """Returns the cache of each scan's measures."""
    return SampleArrays(Cache("measures", code=[dat, sys.modules[__name__]]), _measure)


def load_measures(table: pd.DataFrame) -> pd.DataFrame:
    """Returns the striatal measures of a cohort's scans, indexed by sample."""
    records = [one["measures"] for one in measures_cache().of_all(table, "Measuring")]
    return pd.DataFrame(np.concatenate(records), table["sample"])


def _measure(sample: Sample) -> Arrays:
    return {"measures": pd.DataFrame([striatal_features(read_aligned(sample))]).to_records(index=False)}
