"""An image's pixels, compressed to a few values, and the classical classifier that reads them."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from importlib.metadata import packages_distributions
from pathlib import Path
from typing import Any, Self

import numpy as np
from scipy.special import softmax

from ..classical import REQUIREMENTS, read_fitted, write_fitted
from ..io import Source
from ..predictor import ModelOutput, Predictor
from ..preprocess import Preprocessing, preprocess_file


def pixels_of(images: Sequence[np.ndarray] | np.ndarray) -> np.ndarray:
    """Flattens uint8 images to rows of values from 0 to 1."""
    return np.asarray(images).reshape(len(images), -1) / 255


def encode(pixels: np.ndarray, layers: Sequence[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    """Applies an encoder's layers: one for PCA, two with tanh between for an autoencoder, or none."""
    values = pixels
    for index, (weights, bias) in enumerate(layers):
        values = (np.tanh(values) if index else values) @ weights + bias
    return values


def probabilities_from(classifier: Any, latent: np.ndarray) -> np.ndarray:
    """Returns class probabilities. An SVM's are the logistic of its margins, which keeps their ranking."""
    if hasattr(classifier, "predict_proba"):
        shares = classifier.predict_proba(latent).astype(np.float64)
        return shares / shares.sum(axis=1, keepdims=True)
    margins = classifier.decision_function(latent)
    return softmax(np.column_stack([0 * margins, margins]) if margins.ndim == 1 else margins, axis=1)


@dataclass
class CompressionPredictor(Predictor):
    """Predicts with an encoder, a scaler and a classical classifier."""

    stored_as = "compression"
    format, also_reads = 2, (1,)  # 1 did not align volumes, nor know their voxel size
    preprocessing: Preprocessing
    layers: list[tuple[np.ndarray, np.ndarray]]
    scaler: Any
    classifier: Any
    classes: list[str]

    def preprocess(self, source: Source) -> np.ndarray:
        """Returns the small image whose pixels are encoded."""
        return preprocess_file(source, self.preprocessing)

    def predict(self, inputs: Sequence[np.ndarray]) -> ModelOutput:
        """Encodes and scales the pixels, then classifies them."""
        latent = self.scaler.transform(encode(pixels_of(inputs), self.layers))
        return ModelOutput.from_probabilities(probabilities_from(self.classifier, latent))

    def describe_input(self) -> str:
        """Describes the image or the volume that the encoder takes, and its size."""
        spec = self.preprocessing
        return (
            f"An image like the training images, or a {spec.describe_volume()}. "
            f"The encoder sees {spec.size}×{spec.size} grey pixels ({spec.geometry})."
        )

    def requirements(self) -> set[str]:
        """Names scikit-learn and skops, and XGBoost if the classifier is one of its own."""
        if not type(self.classifier).__module__.startswith("xgboost"):
            return set(REQUIREMENTS)
        return {*REQUIREMENTS, *packages_distributions()["xgboost"][:1]}  # xgboost, or xgboost-cpu

    def write(self, folder: Path) -> dict[str, Any]:
        """Writes the encoder, the scaler and the classifier as one skops file."""
        write_fitted([self.layers, self.scaler, self.classifier], folder)
        return {"preprocessing": asdict(self.preprocessing)}

    @classmethod
    def read(cls, folder: Path, classes: list[str], settings: dict[str, Any]) -> Self:
        """Loads the encoder, the scaler and the classifier from the skops file."""
        layers, scaler, classifier = read_fitted(folder)
        return cls(Preprocessing.from_json(settings["preprocessing"]), layers, scaler, classifier, classes)
