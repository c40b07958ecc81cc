"""A network in ONNX form, which needs neither torch nor the code that defined it."""

import os
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from ..cores import count_cores
from ..predictor import ModelOutput
from ..preprocess import Preprocessing
from .images import ImagePredictor


@dataclass
class OnnxPredictor(ImagePredictor):
    """Predicts with ONNX Runtime on the CPU. The graph maps a batch of fixed size to its logits."""

    stored_as = "onnx"
    graph: bytes
    preprocessing: Preprocessing
    classes: list[str]
    background: str | None = None

    def predict(self, inputs: Sequence[np.ndarray]) -> ModelOutput:
        """Returns the softmax of the network's logits."""
        (argument,) = self._session.get_inputs()
        logits = []
        for start in range(0, len(inputs), argument.shape[0]):
            images = np.stack(inputs[start : start + argument.shape[0]]).astype(np.float32) / 255
            filled = np.resize(images, argument.shape)  # repeats the images of a short batch
            logits.append(self._session.run(None, {argument.name: filled})[0][: len(images)])
        values = np.concatenate(logits).astype(np.float64)
        odds = np.exp(values - values.max(axis=1, keepdims=True))
        return ModelOutput.from_probabilities(odds / odds.sum(axis=1, keepdims=True))

    def requirements(self) -> set[str]:
        """Names ONNX Runtime."""
        return {"onnxruntime"}

    def write(self, folder: Path) -> dict[str, Any]:
        """Writes the graph with its weights, and returns the preprocessing."""
        (folder / "network.onnx").write_bytes(self.graph)
        return {"preprocessing": asdict(self.preprocessing), "background": self.background}

    @classmethod
    def read(cls, folder: Path, classes: list[str], settings: dict[str, Any]) -> Self:
        """Loads the graph and its preprocessing."""
        preprocessing = Preprocessing.from_json(settings["preprocessing"])
        return cls((folder / "network.onnx").read_bytes(), preprocessing, classes, settings["background"])

    @cached_property
    def _session(self) -> Any:
        # It would call home from its import on, and a registered model runs without pdlightning's defaults.
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = count_cores()
        options.log_severity_level = 3  # errors only
        return onnxruntime.InferenceSession(self.graph, options, providers=["CPUExecutionProvider"])
