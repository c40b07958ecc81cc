"""An image's pixels, compressed to a few values, and the classical classifier that reads them."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from importlib.metadata import packages_distributions
from pathlib import Path
from typing import Any, Self

import numpy as np
from scipy.special import softmax

from ..classical import REQUIREMENTS, read_fitted, write_fitted
from ..io import Source, read
from ..predictor import ModelOutput, Predictor
from ..preprocess import Preprocessing, preprocess


def pixels_of(images: Sequence[np.ndarray] | np.ndarray) -> np.ndarray:
    return np.asarray(images).reshape(len(images), -1) / 255


def encode(pixels: np.ndarray, layers: Sequence[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    """PCA is one layer, and no encoder is none. An autoencoder has two, with tanh between them."""
    values = pixels
    for index, (weights, bias) in enumerate(layers):
        values = (np.tanh(values) if index else values) @ weights + bias
    return values


def probabilities_from(classifier: Any, latent: np.ndarray) -> np.ndarray:
    """An SVM has only margins. Their logistic keeps its decisions and its ranking."""
    if hasattr(classifier, "predict_proba"):
        shares = classifier.predict_proba(latent).astype(np.float64)
        return shares / shares.sum(axis=1, keepdims=True)
    margins = classifier.decision_function(latent)
    return softmax(np.column_stack([0 * margins, margins]) if margins.ndim == 1 else margins, axis=1)


@dataclass
class CompressionPredictor(Predictor):
    stored_as = "compression"
    preprocessing: Preprocessing
    layers: list[tuple[np.ndarray, np.ndarray]]
    scaler: Any
    classifier: Any
    classes: list[str]

    def preprocess(self, source: Source) -> np.ndarray:
        return preprocess(read(source), self.preprocessing)

    def predict(self, inputs: Sequence[np.ndarray]) -> ModelOutput:
        latent = self.scaler.transform(encode(pixels_of(inputs), self.layers))
        return ModelOutput.from_probabilities(probabilities_from(self.classifier, latent))

    def describe_input(self) -> str:
        spec = self.preprocessing
        return (
            f"An image like the training images, or a DaT-SPECT volume (axial slices {list(spec.slices)}). "
            f"The encoder sees {spec.size}×{spec.size} grey pixels ({spec.geometry})."
        )

    def requirements(self) -> set[str]:
        if not type(self.classifier).__module__.startswith("xgboost"):
            return set(REQUIREMENTS)
        return {*REQUIREMENTS, *packages_distributions()["xgboost"][:1]}  # xgboost, or xgboost-cpu

    def write(self, folder: Path) -> dict[str, Any]:
        write_fitted([self.layers, self.scaler, self.classifier], folder)
        return {"preprocessing": asdict(self.preprocessing)}

    @classmethod
    def read(cls, folder: Path, classes: list[str], settings: dict[str, Any]) -> Self:
        layers, scaler, classifier = read_fitted(folder)
        return cls(Preprocessing.from_json(settings["preprocessing"]), layers, scaler, classifier, classes)
