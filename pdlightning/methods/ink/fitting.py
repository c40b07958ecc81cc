"""Fits one fold: inner folds by subject choose among the candidates."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from pdlightning.data.stratify import inner_folds
from pdlightning.evaluation.predictions import labels_of
from pdlightning.inference.ink.drawing import KINDS
from pdlightning.inference.ink.predictor import InkPredictor, binary_output
from pdlightning.methods.base import Fit
from pdlightning.methods.ink.features import DrawingFeatures
from pdlightning.methods.ink.linear import balanced_weights, fit_linear
from pdlightning.methods.ink.method import InkMethod
from pdlightning.parallel import single_threaded


@dataclass(eq=False)
class InkFit(Fit):
    """The chosen candidate's model. Every row that it was fitted on has an inner fold's prediction."""

    predictor: InkPredictor
    candidate: str
    scores: pd.DataFrame  # a row per candidate


def fit_ink(method: InkMethod, drawings: DrawingFeatures) -> InkFit:
    """Fits the candidate with the best Brier score. Accuracy on a few people is too coarse to rank them."""
    classes, candidates = method.cohort.classes, method.config.views
    inner = inner_folds(drawings.rows, classes, method.config.inner_folds, method.experiment.seed)
    probabilities = np.empty((len(candidates), len(inner)))
    for held_out in (inner == fold for fold in np.unique(inner)):
        seen, unseen = drawings.where(~held_out), drawings.where(held_out)
        probabilities[:, held_out] = [
            unseen.probabilities(view, _fit(view, seen, classes)) for view in candidates
        ]

    errors = np.abs(probabilities - labels_of(drawings.rows, classes))
    brier = np.average(errors**2, axis=1, weights=balanced_weights(drawings.rows))
    best = int(brier.argmin())
    scores = {
        "candidate": candidates,
        "inner_brier": brier,
        "inner_accuracy": (errors < 0.5).mean(axis=1),
        "chosen": np.arange(len(candidates)) == best,
    }
    kinds = [KINDS[kind] for kind in np.unique(drawings.kinds)]
    encoder = method.encoder if candidates[best] == "baseline" else None
    predictor = InkPredictor(classes, kinds, _fit(candidates[best], drawings, classes), encoder)
    output = binary_output(drawings.per_sample(probabilities[best]))
    return InkFit(predictor, drawings.samples, output, candidates[best], pd.DataFrame(scores))


def _fit(view: str, drawings: DrawingFeatures, classes: list[str]) -> np.ndarray:
    with single_threaded():
        return fit_linear(view, drawings, labels_of(drawings.rows, classes))
