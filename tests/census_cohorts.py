"""Cohorts of ready-made census features, for tests of the search that need no files."""

import numpy as np
import pandas as pd

from pdlightning.config.data import SplitConfig
from pdlightning.data.cohort import Cohort
from pdlightning.data.splits import split_cohort
from pdlightning.evaluation.predictions import labels_of
from pdlightning.inference.census.geometry import Geometry
from pdlightning.methods.census.config import CensusConfig
from pdlightning.methods.census.features import Features
from pdlightning.methods.census.folds import make_outer_folds
from pdlightning.methods.census.search import Search

CLASSES = ["Control", "Prodromal", "PD"]
QUICK = ["census.presets=linear-svm,fine-knn", "census.subsets=2", "census.inner_folds=2"]


def cohort_of(samples=(18, 60, 227), people=(16, 34, 106)):
    rows = [
        {"sample": f"{label} {number}", "subject": f"{label} {number % count}", "label": label}
        for label, size, count in zip(CLASSES, samples, people, strict=True)
        for number in range(size)
    ]
    return Cohort(pd.DataFrame(rows).assign(kind="", given=""), CLASSES)


def rounds_of(cohort, schemes=("two-stage", "multiclass"), **split):
    split = SplitConfig(**split)
    return make_outer_folds(split_cohort(cohort.table, cohort, split), split, schemes, inner_folds=3)


def search_of(cohort, values, fill=None, **settings):
    fill = np.ones(values.shape[:2]) if fill is None else np.broadcast_to(fill, values.shape[:2])
    features = Features(values, fill, Geometry(1, (), ()))
    return Search(features, labels_of(cohort.table, CLASSES), CensusConfig(**settings), seed=0)


def noise(cohort, slices, seed=0):
    return np.random.default_rng(seed).normal(size=(len(cohort.table), slices, 8))
