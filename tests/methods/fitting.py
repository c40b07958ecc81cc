"""Runs a classical method's folds without a store."""

from pdlightning.config.loading import load_experiment
from pdlightning.data.splits import make_splits
from pdlightning.methods.base import Context
from pdlightning.methods.cross_validation import cross_validate
from pdlightning.training.runner import checked_method


def fit(experiment, splits):
    return cross_validate(checked_method(experiment, splits), splits.folds, Context())


def split_and_fit(*settings):
    experiment = load_experiment({}, list(settings))
    splits = make_splits(experiment)
    return splits, fit(experiment, splits)
