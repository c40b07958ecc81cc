"""Turns the user's trained module into a Predictor that needs none of the user's code."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from lightning import LightningModule
from torch import Tensor, nn

from pdlightning.inference.cnn.exported import OnnxPredictor
from pdlightning.inference.cnn.images import ImagePredictor
from pdlightning.inference.cnn.networks import Network
from pdlightning.inference.cnn.predictor import NetworkPredictor
from pdlightning.inference.predictor import ModelOutput
from pdlightning.inference.preprocess import Preprocessing
from pdlightning.methods.cnn.metrics import per_class
from pdlightning.methods.cnn.module import Classifier
from pdlightning.models.export import agree
from pdlightning.models.onnx_graphs import ExportError, export_code, export_errors

# The graph's batch is fixed, since `len(x)` in a forward would fix it anyway. `squeeze()` would drop a 1.
_GRAPH_BATCH = 2
_BATCH = 32


@dataclass
class ModulePredictor(ImagePredictor):
    """Predicts with the user's module itself. It can score a run, but can't be stored."""

    module: LightningModule
    preprocessing: Preprocessing
    classes: list[str]
    background: str | None = None
    export_failure: str = ""

    def __post_init__(self) -> None:
        self.module.cpu().float().eval()

    def predict(self, inputs: Sequence[np.ndarray]) -> ModelOutput:
        """Returns the softmax of the module's logits."""
        with torch.no_grad(), torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)  # for a forward that draws even in evaluation mode
            batches = (np.stack(inputs[start : start + _BATCH]) for start in range(0, len(inputs), _BATCH))
            logits = [per_class(self.module(torch.from_numpy(batch) / 255)) for batch in batches]
        return ModelOutput.from_probabilities(torch.cat(logits).double().softmax(dim=1).numpy())

    def write(self, folder: Path) -> dict[str, Any]:
        """Raises ExportError."""
        raise ExportError("A module can be stored only after `export`.")

    @classmethod
    def read(cls, folder: Path, classes: list[str], settings: dict[str, Any]) -> Self:
        """Raises ExportError."""
        raise ExportError("A module can be loaded only in its exported form.")


def export(source: ModulePredictor, examples: Sequence[np.ndarray]) -> ImagePredictor:
    """Returns a Predictor that can be stored and repeats the source on the examples, or raises ExportError.

    A Classifier that has kept its network stays one, with Grad-CAM. Any other module becomes ONNX.
    """
    module, shared = source.module, (source.preprocessing, source.classes, source.background)
    expected = source.predict(examples)
    if isinstance(module, Classifier) and type(module).forward is Classifier.forward:
        with suppress(RuntimeError):  # the subclass has changed the network's layers
            if isinstance(module.network, Network):
                network = Network(module.network.architecture)
                network.load_state_dict(module.network.state_dict())
                if agree((rebuilt := NetworkPredictor(network, *shared)).predict(examples), expected):
                    return rebuilt
    with export_errors():
        graph = export_code(_Logits(module).eval(), torch.zeros(_GRAPH_BATCH, *examples[0].shape))
        exported = OnnxPredictor(graph, *shared)
        given = exported.predict(examples)
    if not agree(given, expected):
        raise ExportError(
            "its ONNX form gives other answers. In evaluation mode, forward must draw no random numbers, "
            "and answer for each image on its own"
        )
    return exported


class _Logits(nn.Module):
    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module

    def forward(self, images: Tensor) -> Tensor:
        return per_class(self.module(images))
