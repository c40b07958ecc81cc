"""Fits models on partitions, on all cores. Results are cached, so a run that was killed loses little."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import sklearn

from pdlightning.cache import Cache
from pdlightning.inference import census
from pdlightning.inference.census.stages import Presets, StagedClassifiers
from pdlightning.parallel import map_in_processes, single_threaded
from pdlightning.storage import digest


@dataclass(frozen=True)
class Partition:
    """Row numbers in the cohort. A row stands as many times as it has copies."""

    fitted: np.ndarray
    scored: np.ndarray


@dataclass(frozen=True)
class Trial:
    """The work of fitting some models on a partition, and predicting its scored rows."""

    models: Sequence[Presets]
    features: np.ndarray  # [cohort, features]
    labels: np.ndarray
    partition: Partition
    seed: int

    def fit(self) -> StagedClassifiers:
        """Fits the models on the partition's fitted rows."""
        rows, copies = np.unique(self.partition.fitted, return_counts=True)
        with single_threaded():
            return StagedClassifiers.fit(
                self.models, self.features[rows], self.labels[rows], copies, self.seed
            )

    def predict(self) -> np.ndarray:
        """Fits the models, and returns their predictions, [models, scored rows]."""
        rows, positions = np.unique(self.partition.scored, return_inverse=True)
        with single_threaded():
            return self.fit().predict(self.features[rows])[:, positions]

    def key(self) -> str:
        """Hashes all that the predictions depend on, but the code."""
        arrays = (self.features, self.labels, self.partition.fitted, self.partition.scored)
        contents = [hashlib.sha256(np.ascontiguousarray(array).data).hexdigest() for array in arrays]
        return digest(self.models, contents, self.seed)


def predict_trials(trials: Iterable[Trial]) -> Iterator[np.ndarray]:
    """Yields each trial's predictions, from the cache or computed on all cores."""
    cache = Cache("census-trials", sklearn.__version__, code=[census])
    return map_in_processes(partial(_cached_predictions, cache), trials)


def _cached_predictions(cache: Cache, trial: Trial) -> np.ndarray:
    return cache.arrays(trial.key(), lambda: {"predictions": trial.predict().astype(np.int8)})["predictions"]
