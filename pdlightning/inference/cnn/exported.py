"""A network in ONNX form, which needs neither torch nor the code that defined it."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from ..graph import Graph
from ..predictor import ModelOutput
from ..preprocess import Preprocessing
from .images import ImagePredictor
from .overlay import overlay

NETWORK_FILE = "network.onnx"
_GRAD_CAM_FILE = "gradcam.graph"  # ONNX too, but of no use without the weights in NETWORK_FILE


@dataclass
class OnnxPredictor(ImagePredictor):
    """Predicts with a graph that maps images, scaled from 0 to 1, to their logits."""

    stored_as = "onnx"
    format, also_reads = 2, (1,)  # 1 had no Grad-CAM, and always a fixed batch
    network: Graph
    preprocessing: Preprocessing
    classes: list[str]
    background: str | None = None
    grad_cam: Graph | None = None  # maps the same images to their heat maps

    def predict(self, inputs: Sequence[np.ndarray]) -> ModelOutput:
        """Returns the softmax of the network's logits."""
        logits = self.network([image / np.float32(255) for image in inputs]).astype(np.float64)
        odds = np.exp(logits - logits.max(axis=1, keepdims=True))
        return ModelOutput.from_probabilities(odds / odds.sum(axis=1, keepdims=True))

    def explain(self, preprocessed: np.ndarray) -> np.ndarray | None:
        """Returns the Grad-CAM overlay of the predicted class. A user's own module has none."""
        images = preprocessed[None] / np.float32(255)
        return overlay(images, self.grad_cam(images))[0] if self.grad_cam else None

    def requirements(self) -> set[str]:
        """Names ONNX Runtime."""
        return {"onnxruntime"}

    def write(self, folder: Path) -> dict[str, Any]:
        """Writes the graphs, and returns the preprocessing."""
        (folder / NETWORK_FILE).write_bytes(self.network.content)
        if self.grad_cam:
            (folder / _GRAD_CAM_FILE).write_bytes(self.grad_cam.content)
        return {"preprocessing": asdict(self.preprocessing), "background": self.background}

    @classmethod
    def read(cls, folder: Path, classes: list[str], settings: dict[str, Any]) -> Self:
        """Loads the graphs and their preprocessing."""
        network, file = Graph((folder / NETWORK_FILE).read_bytes()), folder / _GRAD_CAM_FILE
        grad_cam = Graph(file.read_bytes(), {NETWORK_FILE: network.content}) if file.exists() else None
        preprocessing = Preprocessing.from_json(settings["preprocessing"])
        return cls(network, preprocessing, classes, settings["background"], grad_cam)
