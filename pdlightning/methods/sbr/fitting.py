"""Fits one fold: inner folds by subject choose the penalty of a logistic model."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from sklearn.metrics import log_loss
from sklearn.preprocessing import StandardScaler

from pdlightning.data.stratify import inner_folds
from pdlightning.data.subgroups import site_balanced_weights
from pdlightning.evaluation.predictions import labels_of
from pdlightning.inference.classical import logistic_regression
from pdlightning.inference.predictor import ModelOutput
from pdlightning.inference.sbr.predictor import SbrPredictor
from pdlightning.methods.base import Fit
from pdlightning.methods.sbr.method import SbrMethod
from pdlightning.parallel import single_threaded

_PENALTIES = (0.001, 0.01, 0.1, 1)  # as scikit-learn's C. A weaker one would fit what is peculiar to a site


@dataclass(eq=False)
class SbrFit(Fit):
    """A fitted logistic model. Every row that it was fitted on has an inner fold's prediction."""

    C: float
    weights: pd.DataFrame  # a row per measure, for the report


def fit_sbr(method: SbrMethod, rows: pd.DataFrame) -> SbrFit:
    """Fits the model whose penalty gives the least cross-entropy in the inner folds."""
    classes, measures = method.cohort.classes, method.measures.loc[rows["sample"]]
    inner = inner_folds(rows, classes, method.config.inner_folds, method.experiment.split.seed)
    candidates = np.empty((len(_PENALTIES), len(rows), len(classes)))
    for held_out in (inner == fold for fold in np.unique(inner)):
        unseen = measures[held_out].to_dict("records")
        for probabilities, C in zip(candidates, _PENALTIES, strict=True):
            model = _fit(measures[~held_out], rows[~held_out], classes, C)
            probabilities[held_out] = model.predict(unseen).probabilities

    labels, weights = labels_of(rows, classes), site_balanced_weights(rows)
    best = int(np.argmin([log_loss(labels, each, sample_weight=weights) for each in candidates]))
    predictor = _fit(measures, rows, classes, _PENALTIES[best])
    output = ModelOutput.from_probabilities(candidates[best])
    return SbrFit(predictor, rows, output, _PENALTIES[best], _weights_table(predictor, measures, rows))


def _fit(measures: pd.DataFrame, rows: pd.DataFrame, classes: list[str], C: float) -> SbrPredictor:
    scaler, model = StandardScaler(), logistic_regression(C, max_iter=1000)
    with single_threaded():
        model.fit(scaler.fit_transform(measures), labels_of(rows, classes), site_balanced_weights(rows))
    weights = model.coef_ / scaler.scale_
    intercepts = model.intercept_ - weights @ scaler.mean_
    if len(classes) == 2:  # scikit-learn gives only the second class's score; the first one's is 0
        weights, intercepts = np.vstack([0 * weights, weights]), np.r_[0, intercepts]
    return SbrPredictor(classes, list(measures), weights, intercepts)


def _weights_table(predictor: SbrPredictor, measures: pd.DataFrame, rows: pd.DataFrame) -> pd.DataFrame:
    """Each measure's change of the log odds per standard deviation, the largest first."""
    first, *others = predictor.classes
    per_deviation = (predictor.weights[1:] - predictor.weights[0]) * measures.std(ddof=0).to_numpy()
    names = [f"Log odds of {name} against {first}, per SD" for name in others]
    medians = measures.groupby(rows["label"].to_numpy()).median().loc[predictor.classes].T
    table = pd.DataFrame(per_deviation.T, measures.columns, names).join(medians.add_prefix("Median in "))
    return table.iloc[np.argsort(-np.abs(per_deviation).max(axis=0))].rename_axis("Measure").reset_index()
