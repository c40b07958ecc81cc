"""Fits one fold: the encoder, the choice from the classifier's grid, and the classifier."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.decomposition import PCA
from sklearn.ensemble import RandomForestClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPRegressor
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from sklearn.utils.class_weight import compute_sample_weight

from pdlightning.data.cache import with_limits
from pdlightning.data.stratify import inner_folds
from pdlightning.evaluation.metrics import score
from pdlightning.evaluation.predictions import labels_of
from pdlightning.inference.classical import logistic_regression
from pdlightning.inference.compression.predictor import (
    CompressionPredictor,
    encode,
    pixels_of,
    probabilities_from,
)
from pdlightning.inference.predictor import ModelOutput
from pdlightning.methods.base import Fit, TrainingData
from pdlightning.methods.compression.config import CompressionConfig
from pdlightning.methods.compression.method import CompressionMethod
from pdlightning.parallel import single_threaded

_HIDDEN = 64
_TREES = [{"max_depth": depth, "n_estimators": trees} for depth in (5, 10, 15) for trees in (20, 50, 80)]
GRIDS: dict[str, list[dict[str, Any]]] = {
    "linear-svm": [{"C": cost} for cost in (0.1, 1, 10)],
    "rbf-svm": [{"C": cost} for cost in (0.1, 1, 10)],
    "logistic": [{"C": cost} for cost in (10, 100, 1000)],
    "random-forest": _TREES,
    "xgboost": _TREES,
}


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
    preprocessing = with_limits(method.cohort.table, method.preprocessing)
    predictor = CompressionPredictor(preprocessing, layers, scaler, classifier, classes)

    if experiment.split.as_published and len(data.val):
        output = predictor.predict(list(method.images(data.val)))
    else:
        output = ModelOutput.from_probabilities(candidates[best][len(data.train) :])
    return CompressionFit(predictor, data.val, output, grid[best])


def fit_encoder(
    pixels: np.ndarray, settings: CompressionConfig, seed: int
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Fits one encoder for all classes, without labels, and returns its layers for `encode`."""
    if settings.encoder == "none":
        return []
    mean = pixels.mean(axis=0)
    centred = (pixels - mean).astype(np.float32)
    if settings.encoder == "pca":
        pca = PCA(min(settings.latent, len(pixels) - 1, pixels.shape[1]), random_state=seed).fit(centred)
        weights, biases = [pca.components_.T], [np.zeros(pca.n_components_)]
    else:
        network = MLPRegressor(
            hidden_layer_sizes=(_HIDDEN, settings.latent, _HIDDEN),
            activation="tanh",
            batch_size=min(32, len(pixels)),
            max_iter=settings.epochs,
            n_iter_no_change=settings.epochs,
            random_state=seed,
        )
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            network.fit(centred, centred)
        weights, biases = network.coefs_[:2], network.intercepts_[:2]
    biases[0] = biases[0] - mean @ weights[0]
    return list(zip(weights, biases, strict=True))


def fit_classifier(
    name: str, options: dict[str, Any], latent: np.ndarray, labels: np.ndarray, seed: int
) -> Any:
    """Fits the named classifier with these options, weighting the classes equally."""
    if name == "xgboost":
        from xgboost import XGBClassifier

        classifier = XGBClassifier(**options, n_jobs=1, random_state=seed)
    elif name == "random-forest":
        classifier = RandomForestClassifier(**options, random_state=seed)
    elif name == "logistic":
        classifier = logistic_regression(**options, max_iter=1000)
    else:
        classifier = SVC(**options, kernel=name.removesuffix("-svm"), random_state=seed)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return classifier.fit(latent, labels, sample_weight=compute_sample_weight("balanced", labels))
