"""The search at the paper's size: 305 samples of 156 people, 30 hold-outs, 625 pairs, 16 given slices.

python benchmarks/census_search.py [HOLD_OUTS]

Features are random, which is the slow case: trees and SVMs finish sooner where there is a signal.
The baseline is stock scikit-learn on real copies. It runs for one hold-out on one core, and is scaled
up as if it used all cores perfectly. It lacks the three presets that scikit-learn doesn't have.
"""

import os
import sys
import tempfile
import time
import warnings

import numpy as np
import pandas as pd
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import AdaBoostClassifier, BaggingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

from pdlightning.config.data import SplitConfig
from pdlightning.data.cohort import Cohort
from pdlightning.data.splits import split_cohort
from pdlightning.evaluation.predictions import labels_of
from pdlightning.inference.census.features import PER_SLICE
from pdlightning.inference.census.geometry import Geometry
from pdlightning.inference.classical import count_cores
from pdlightning.methods.census.config import CensusConfig
from pdlightning.methods.census.features import Features
from pdlightning.methods.census.folds import make_outer_folds
from pdlightning.methods.census.search import Search
from pdlightning.methods.census.tables import score_tests
from pdlightning.parallel import single_threaded

SIZES = {"Control": (18, 16), "Prodromal": (60, 34), "PD": (227, 106)}  # samples, people
SLICES = 16


def paper_cohort() -> Cohort:
    rows = [
        {"sample": f"{label} {number}", "subject": f"{label} {number % people}", "label": label}
        for label, (samples, people) in SIZES.items()
        for number in range(samples)
    ]
    return Cohort(pd.DataFrame(rows).assign(kind="", given=""), list(SIZES))


def ours(cohort: Cohort, features: Features, split: SplitConfig, **options: object) -> float:
    settings = CensusConfig.model_validate(
        {"slices": list(range(1, SLICES + 1)), "schemes": ["two-stage"], **options}
    )
    with tempfile.TemporaryDirectory() as empty:
        os.environ["PDLIGHTNING_CACHE"] = empty  # or an earlier run's answers would be found
        start = time.perf_counter()
        splits = split_cohort(cohort.table, cohort, split)
        search = Search(features, labels_of(cohort.table, cohort.classes), settings, seed=0)
        outer_folds, final = make_outer_folds(splits, split, settings.schemes, settings.inner_folds)
        selections = search.select([one.inner_cv for one in (*outer_folds, final)])
        _, models = score_tests(search, cohort, outer_folds, selections, "two-stage")
        assert len(models) == 625
        return time.perf_counter() - start


def stock_presets(width: int) -> list:
    halves = {"n_estimators": 30, "max_features": 0.5, "bootstrap": False}
    return [
        *(DecisionTreeClassifier(max_leaf_nodes=splits + 1) for splits in (100, 20, 4)),
        *(SVC(kernel="poly", degree=degree, gamma=1 / width, coef0=1) for degree in (1, 2, 3)),
        *(SVC(gamma=sharpness / width) for sharpness in (16, 1, 1 / 16)),
        *(KNeighborsClassifier(k) for k in (1, 10, 100)),
        *(
            KNeighborsClassifier(10, **way)
            for way in ({"metric": "cosine"}, {"p": 3}, {"weights": "distance"})
        ),
        LinearDiscriminantAnalysis(),
        LogisticRegression(C=np.inf),
        GaussianNB(),
        AdaBoostClassifier(DecisionTreeClassifier(max_leaf_nodes=21), n_estimators=30, learning_rate=0.1),
        RandomForestClassifier(30),
        BaggingClassifier(LinearDiscriminantAnalysis(), **halves),
        BaggingClassifier(KNeighborsClassifier(1), **halves),
    ]


def stock(cohort: Cohort, features: Features) -> float:
    """One hold-out: each preset once a stage, which already shares the fits between the pairs."""
    labels, values = labels_of(cohort.table, cohort.classes), features.of_slices(tuple(range(SLICES)))
    tested = np.arange(len(labels)) % 5 == 0
    copies = np.repeat(np.flatnonzero(~tested), np.array([26, 4, 1])[labels[~tested]])
    start = time.perf_counter()
    with single_threaded(), warnings.catch_warnings(action="ignore"):
        for rows, answers in ((copies, labels > 0), (copies[labels[copies] > 0], labels)):
            scaled = StandardScaler().fit(values[rows]).transform(values)
            for preset in stock_presets(values.shape[1]):
                preset.fit(scaled[rows], answers[rows]).predict(scaled[tested])
    return time.perf_counter() - start


def main() -> None:
    repeats = int(sys.argv[1]) if len(sys.argv) > 1 else 30
    cohort = paper_cohort()
    values = np.random.default_rng(0).normal(size=(len(cohort.table), SLICES, PER_SLICE))
    features = Features(values, np.ones(values.shape[:2]), Geometry(210, (SLICES, 66, 68), ()))
    pair = ["medium-gaussian-svm", "fine-gaussian-svm"]
    ours(cohort, features, SplitConfig(), classifier=pair)  # compiles the trees
    baseline = stock(cohort, features) * repeats / count_cores()
    print(f"305 samples, {repeats} hold-outs, 625 pairs, {SLICES} slices, {count_cores()} cores")
    print(f"Stock scikit-learn, 22 presets (scaled up)  {baseline:6.1f} s")
    seconds = ours(cohort, features, SplitConfig(repeats=repeats), classifier=pair)
    print(f"Ours, without inner selection               {seconds:6.1f} s  {baseline / seconds:.1f}×")
    for name, as_published in (("with inner selection", False), ("as published", True)):
        seconds = ours(cohort, features, SplitConfig(repeats=repeats, as_published=as_published))
        print(f"Ours, {name:37} {seconds:6.1f} s")


if __name__ == "__main__":
    main()
