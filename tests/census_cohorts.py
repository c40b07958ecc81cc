"""Cohorts of ready-made census features, for tests of the search that need no files."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from pdlightning.config.data import SplitConfig
from pdlightning.config.loading import load_experiment
from pdlightning.data.cohort import Cohort
from pdlightning.data.splits import split_cohort
from pdlightning.evaluation.predictions import labels_of
from pdlightning.inference.census.geometry import Geometry
from pdlightning.methods.base import Context, TrainingData
from pdlightning.methods.census import fitting, tables
from pdlightning.methods.census.config import CensusConfig
from pdlightning.methods.census.features import Features
from pdlightning.methods.census.folds import Partitioner
from pdlightning.methods.census.search import Search
from pdlightning.methods.cross_validation import cross_validate

CLASSES = ["Control", "Prodromal", "PD"]
QUICK = ["census.presets=linear-svm,fine-knn", "census.subsets=2", "census.inner_folds=2"]


def cohort_of(samples=(18, 60, 227), people=(16, 34, 106)):
    rows = [
        {"sample": f"{label} {number}", "subject": f"{label} {number % count}", "label": label}
        for label, size, count in zip(CLASSES, samples, people, strict=True)
        for number in range(size)
    ]
    return Cohort(pd.DataFrame(rows).assign(kind="", given="", path=""), CLASSES)


def outer_folds_of(cohort, schemes=("two-stage", "multiclass"), **split):
    split = SplitConfig(**split)
    folds, partitioner = split_cohort(cohort.table, cohort, split).folds, Partitioner(cohort, split, schemes)
    if split.as_published:
        return partitioner.as_published(folds)[0]
    sides = [TrainingData(f.repeat, f.fold, f.train, f.val, pd.concat([f.train, f.val])) for f in folds]
    return [
        partitioner.nested(side, inner_folds=3).with_test(cohort.positions(fold.test))
        for side, fold in zip(sides, folds, strict=True)
    ]


def searched(cohort, search, **split):
    """The outcome of the census method on the features and settings of `search`."""
    settings = {"data.root": ".", "model.method": "census", "census": search.config.model_dump()}
    experiment = load_experiment(settings | {"split": split})
    series = SimpleNamespace(voxels=np.zeros((1, search.features.values.shape[1], 9, 9)))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(fitting, "load_features", lambda *_: search.features)
        patch.setattr(tables, "read_series", lambda _: series)
        folds = split_cohort(cohort.table, cohort, experiment.split).folds
        return cross_validate(experiment.method(experiment, cohort), folds, Context())


def search_of(cohort, values, fill=None, **settings):
    fill = np.ones(values.shape[:2]) if fill is None else np.broadcast_to(fill, values.shape[:2])
    features = Features(values, fill, Geometry(1, (), ()))
    return Search(features, labels_of(cohort.table, CLASSES), CensusConfig(**settings), seed=0)


def noise(cohort, slices, seed=0):
    return np.random.default_rng(seed).normal(size=(len(cohort.table), slices, 56))
