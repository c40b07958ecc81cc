"""A logistic model on measures of the striatum."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from scipy.special import softmax

from ..dat.align import align
from ..dat.measures import striatal_features
from ..io import Source, read_scan
from ..predictor import ModelOutput, Predictor


@dataclass
class SbrPredictor(Predictor):
    """Aligns a scan, measures its striatum, and applies one linear score for each class."""

    stored_as = "sbr"

    classes: list[str]
    measures: list[str]
    weights: np.ndarray  # [classes, measures], for the measures as they come
    intercepts: np.ndarray  # [classes]

    def preprocess(self, source: Source) -> Mapping[str, float]:
        """Returns the striatal measures of a scan in any pose."""
        return striatal_features(align(read_scan(source)))

    def predict(self, inputs: Sequence[Mapping[str, float]]) -> ModelOutput:
        """Returns the softmax of the classes' scores."""
        values = np.array([[one[name] for name in self.measures] for one in inputs])
        return ModelOutput.from_probabilities(softmax(values @ self.weights.T + self.intercepts, axis=1))

    def describe_input(self) -> str:
        """Describes the scans that the model takes."""
        return "A reconstructed DaT-SPECT volume in DICOM or NIfTI, on any grid and in any pose."

    def write(self, folder: Path) -> dict[str, Any]:
        """Returns the coefficients, which are few enough for JSON."""
        coefficients = {"weights": self.weights.tolist(), "intercepts": self.intercepts.tolist()}
        return {"measures": self.measures, **coefficients}

    @classmethod
    def read(cls, folder: Path, classes: list[str], settings: dict[str, Any]) -> Self:
        """Rebuilds the model from its coefficients."""
        coefficients = (np.array(settings[name]) for name in ("weights", "intercepts"))
        return cls(classes, settings["measures"], *coefficients)
