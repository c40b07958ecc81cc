"""The encoders, and the classifiers with their grids."""

import warnings
from typing import Any

import numpy as np
from sklearn.decomposition import PCA
from sklearn.ensemble import RandomForestClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPRegressor
from sklearn.svm import SVC
from sklearn.utils.class_weight import compute_sample_weight

from pdlightning.inference.classical import logistic_regression
from pdlightning.methods.compression.config import CompressionConfig

_HIDDEN = 64
_TREES = [{"max_depth": depth, "n_estimators": trees} for depth in (5, 10, 15) for trees in (20, 50, 80)]
GRIDS: dict[str, list[dict[str, Any]]] = {
    "linear-svm": [{"C": cost} for cost in (0.1, 1, 10)],
    "rbf-svm": [{"C": cost} for cost in (0.1, 1, 10)],
    "logistic": [{"C": cost} for cost in (10, 100, 1000)],
    "random-forest": _TREES,
    "xgboost": _TREES,
}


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
