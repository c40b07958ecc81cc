"""Fits one fold: the encoder, the choice from the classifier's grid, and the classifier."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.preprocessing import StandardScaler

from pdlightning.data.stratify import inner_folds
from pdlightning.evaluation.metrics import score
from pdlightning.evaluation.predictions import labels_of
from pdlightning.inference.compression.predictor import (
    CompressionPredictor,
    encode,
    pixels_of,
    probabilities_from,
)
from pdlightning.inference.predictor import ModelOutput
from pdlightning.methods.base import Fit, TrainingData
from pdlightning.methods.compression.estimators import GRIDS, fit_classifier, fit_encoder
from pdlightning.methods.compression.method import CompressionMethod
from pdlightning.parallel import single_threaded


@dataclass(eq=False)
class CompressionFit(Fit):
    """A fitted encoder and classifier, with the classifier's chosen settings."""

    options: dict[str, Any]


def fit_compression(method: CompressionMethod, data: TrainingData) -> CompressionFit:
    """Fits one fold. The validation predictions are the inner folds', or as published the model's own."""
    config, experiment, classes = method.config, method.experiment, method.cohort.classes
    rows, grid, seed = data.train_and_val, GRIDS[config.classifier], experiment.seed
    labels, pixels = labels_of(rows, classes), pixels_of(method.images(rows))
    inner = inner_folds(rows, classes, config.inner_folds, experiment.split.seed)

    def out_of_fold(options: dict[str, Any]) -> np.ndarray:
        probabilities = np.empty((len(labels), len(classes)))
        for held_out in (inner == fold for fold in np.unique(inner)):
            model = fit_classifier(config.classifier, options, latent[~held_out], labels[~held_out], seed)
            probabilities[held_out] = probabilities_from(model, latent[held_out])
        return probabilities

    with single_threaded():
        layers, scaler = fit_encoder(pixels, config, seed), StandardScaler()
        latent = scaler.fit_transform(encode(pixels, layers))
        candidates = [out_of_fold(options) for options in grid]
        best = int(np.argmax([score(labels, each)["balanced_accuracy"] for each in candidates]))
        classifier = fit_classifier(config.classifier, grid[best], latent, labels, seed)
    predictor = CompressionPredictor(method.preprocessing, layers, scaler, classifier, classes)

    if experiment.split.as_published and len(data.val):
        output = predictor.predict(list(method.images(data.val)))
    else:
        output = ModelOutput.from_probabilities(candidates[best][len(data.train) :])
    return CompressionFit(predictor, data.val, output, grid[best])
