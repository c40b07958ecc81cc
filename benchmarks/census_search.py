"""What the default search costs in a run of the paper's size: 305 series of 156 people, 30 hold-outs.

python -m benchmarks.census_search

It times one series of 68×66×40×210 and one hold-out, in CPU seconds on one core, and scales them up.
The search runs on the features of small phantoms with 40 slices. It then runs again with scikit-learn's
discriminants, which are the only estimators that the library has and the presets don't use.
"""

import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import pandas as pd
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis, QuadraticDiscriminantAnalysis
from sklearn.ensemble import BaggingClassifier

from pdlightning.config.data import SplitConfig
from pdlightning.data.cohort import Cohort
from pdlightning.data.splits import split_cohort
from pdlightning.evaluation.predictions import labels_of
from pdlightning.inference.census import stages
from pdlightning.inference.census.estimator import Estimator
from pdlightning.inference.census.features import FeatureExtractor
from pdlightning.inference.census.geometry import Geometry, read_series
from pdlightning.inference.census.presets import make_preset
from pdlightning.methods.base import TrainingData
from pdlightning.methods.census.config import CensusConfig
from pdlightning.methods.census.features import Features
from pdlightning.methods.census.folds import Partitioner
from pdlightning.methods.census.search import Search
from pdlightning.parallel import single_threaded
from pdlightning.phantoms.dicom import as_mosaic
from pdlightning.phantoms.fmri import FULL_SIZE, phantom_series
from pdlightning.phantoms.writing import Person, Series

SIZES = {"Control": (18, 16), "Prodromal": (60, 34), "PD": (227, 106)}  # series, people
HOLD_OUTS, SLICES = 30, 40


class LibraryDiscriminant(Estimator):
    """One of scikit-learn's discriminants, which take no weights, on repeated rows."""

    def __init__(self, name: str) -> None:
        self.name = name

    def _fit(self, features: np.ndarray, labels: np.ndarray, copies: np.ndarray) -> None:
        model = LinearDiscriminantAnalysis("lsqr", shrinkage=0.1)
        if self.name == "quadratic-discriminant":
            model = QuadraticDiscriminantAnalysis(solver="eigen", shrinkage=0.1)  # scikit-learn 1.8
        elif self.name == "subspace-discriminant":
            model = BaggingClassifier(model, 30, max_features=0.5, bootstrap=False)
        self.model_ = model.fit(features.repeat(copies, axis=0), labels.repeat(copies))

    def _predict(self, features: np.ndarray) -> np.ndarray:
        return self.model_.predict(features)


def library_preset(name: str, seed: int) -> Estimator:
    """Returns a preset, with scikit-learn's discriminants in place of ours."""
    return LibraryDiscriminant(name) if name.endswith("discriminant") else make_preset(name, seed)


def cpu_seconds(work: Callable[[], Any]) -> float:
    """Times `work` on one core, with an empty cache."""
    with tempfile.TemporaryDirectory() as cache, single_threaded():
        os.environ.update(PDLIGHTNING_CACHE=cache, OMP_NUM_THREADS="1")
        start = time.process_time()
        work()
        return time.process_time() - start


def series_seconds() -> float:
    """Times reading one full-size series from DICOM files, and computing its features."""
    series = Series(Person(0, "PD", seed=0), 0, 700001, "fMRI", "ep2d_RESTING_STATE")
    with tempfile.TemporaryDirectory() as folder:
        for instance, volume in enumerate(phantom_series(FULL_SIZE, series.person), 1):
            file = series.path(Path(folder), instance, "br_raw")
            as_mosaic(series, volume, instance).save_as(file, enforce_file_format=True)
        return cpu_seconds(lambda: FeatureExtractor().extract(read_series(file.parent).voxels, range(SLICES)))


def phantom_search() -> tuple[Cohort, Search]:
    """Returns a cohort of the paper's size, and the default search over its features."""
    rows, values = [], []
    for stage, (label, (count, people)) in enumerate(SIZES.items()):
        for number in range(count):
            person = Person(1000 * stage + number % people, label, seed=0)
            rows.append({"sample": f"{label} {number}", "subject": str(person.number), "label": label})
            voxels = phantom_series((6, SLICES, 22, 24), person, number // people)
            values.append(FeatureExtractor().extract(voxels, range(SLICES)))
    cohort = Cohort(pd.DataFrame(rows).assign(kind="", given="", path=""), list(SIZES))
    features = Features(np.stack(values), np.ones((len(rows), SLICES)), Geometry(6, (SLICES, 22, 24), ()))
    return cohort, Search(features, labels_of(cohort.table, cohort.classes), CensusConfig(), seed=0)


def hold_out(cohort: Cohort, search: Search) -> None:
    """Chooses slices and classifiers on one training side, and scores all models on its test set."""
    (fold,) = split_cohort(cohort.table, cohort, SplitConfig()).folds
    data = TrainingData(0, 0, fold.train, fold.val, pd.concat([fold.train, fold.val]))
    outer = Partitioner(cohort, SplitConfig(), search.config.schemes).nested(data, search.config.inner_folds)
    selection, tested = search.select(outer.inner_cv), outer.with_test(cohort.positions(fold.test))
    list(search.test([(tested, selection, key) for key in selection.choices]))


def main() -> None:
    """Prints the seconds of the features and of both searches."""
    cohort, search = phantom_search()
    features = series_seconds() * len(cohort.table)
    print(f"{'Reading and features':42} {features:6.0f} s")
    for name, presets in (("Search", make_preset), ("With scikit-learn's discriminants", library_preset)):
        with patch.object(stages, "make_preset", presets):
            seconds = cpu_seconds(lambda: hold_out(cohort, search)) * HOLD_OUTS
        print(f"{name:42} {seconds:6.0f} s  {seconds / (seconds + features):4.0%} of the run")


if __name__ == "__main__":
    main()
