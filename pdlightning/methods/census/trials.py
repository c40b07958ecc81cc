"""Fits models on partitions, on all cores. Answers are kept, so a run that was killed loses little."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import sklearn

from pdlightning.inference.census import (
    cart,
    densities,
    estimator,
    hierarchy,
    margins,
    neighbours,
    presets,
    trees,
)
from pdlightning.inference.census.hierarchy import Hierarchy, Presets
from pdlightning.methods.census.features import code_key
from pdlightning.methods.cores import map_in_processes, single_threaded
from pdlightning.storage import atomic_write, cache_folder, digest


@dataclass(frozen=True)
class Partition:
    """Row numbers in the cohort. A row stands as many times as it has copies."""

    fitted: np.ndarray
    scored: np.ndarray


@dataclass(frozen=True)
class Trial:
    models: Sequence[Presets]
    features: np.ndarray  # [cohort, features]
    labels: np.ndarray
    partition: Partition
    seed: int

    def fit(self) -> Hierarchy:
        rows, copies = np.unique(self.partition.fitted, return_counts=True)
        with single_threaded():
            return Hierarchy.fit(self.models, self.features[rows], self.labels[rows], copies, self.seed)

    def answers(self) -> np.ndarray:
        """[models, scored rows]."""
        rows, positions = np.unique(self.partition.scored, return_inverse=True)
        with single_threaded():
            return self.fit().predict(self.features[rows])[:, positions]

    def key(self) -> str:
        arrays = (self.features, self.labels, self.partition.fitted, self.partition.scored)
        code = code_key(cart, densities, estimator, hierarchy, margins, neighbours, presets, trees)
        contents = [hashlib.sha256(np.ascontiguousarray(array).data).hexdigest() for array in arrays]
        return digest(self.models, contents, self.seed, code, sklearn.__version__)


def predict_trials(trials: Iterable[Trial]) -> Iterator[np.ndarray]:
    folder = cache_folder("census-trials")
    return map_in_processes(_kept_answers, ((trial, folder) for trial in trials))


def _kept_answers(job: tuple[Trial, Path]) -> np.ndarray:
    trial, folder = job
    file = folder / f"{trial.key()}.npz"
    if not file.exists():
        with atomic_write(file) as partial:
            np.savez_compressed(partial, answers=trial.answers())
    with np.load(file) as stored:
        return stored["answers"]
