"""The baseline's network in ONNX form, which needs no torch."""

from dataclasses import dataclass

import numpy as np

from ..graph import Graph

ENCODER_FILE = "baseline.onnx"


@dataclass
class OnnxEncoder:
    """Stands in for an Encoder."""

    graph: Graph

    def __call__(self, picture: np.ndarray) -> np.ndarray:
        """Returns the features of a grey picture that is scaled to 0–1."""
        return self.graph(picture[None, None])[0]
