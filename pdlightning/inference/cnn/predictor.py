"""A trained network, with the preprocessing that it was trained on."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

from ..predictor import ModelOutput
from ..preprocess import Preprocessing
from .gradcam import grad_cam, overlay
from .images import ImagePredictor
from .networks import Architecture, Network

_BATCH = 32


@dataclass
class NetworkPredictor(ImagePredictor):
    """Predicts with a trained network, in float32 on any device."""

    stored_as = "network"
    format, also_reads = 2, (1,)  # 1 did not align volumes, nor know their voxel size
    network: Network
    preprocessing: Preprocessing
    classes: list[str]
    background: str | None = None

    def __post_init__(self) -> None:
        # One memory layout, so that the run and the registered model round alike.
        self.network.float().eval().to(memory_format=torch.channels_last)

    def predict(self, inputs: Sequence[np.ndarray]) -> ModelOutput:
        """Returns the softmax of the network's logits."""
        return self.predict_and_embed(inputs)[0]

    def predict_and_embed(self, inputs: Sequence[np.ndarray]) -> tuple[ModelOutput, np.ndarray]:
        """Returns the predictions, and the pooled features that they came from."""
        logits, pooled = [], []
        with torch.no_grad(), _full_precision():
            for start in range(0, len(inputs), _BATCH):
                features = self.network.features(self.as_images(inputs[start : start + _BATCH]))
                pooled.append(self.network.embed(features))
                logits.append(self.network.classify(features))
        probabilities = torch.cat(logits).cpu().double().softmax(dim=1).numpy()
        return ModelOutput.from_probabilities(probabilities), torch.cat(pooled).cpu().numpy()

    def explain(self, preprocessed: np.ndarray) -> np.ndarray:
        """Returns the Grad-CAM overlay of the predicted class."""
        images = self.as_images([preprocessed])
        return overlay(images, grad_cam(self.network, images))[0]

    def as_images(self, inputs: Sequence[np.ndarray]) -> Tensor:
        """Stacks preprocessed inputs on the network's device, scaled from 0 to 1."""
        return torch.from_numpy(np.stack(inputs)).to(self.network.mean.device) / 255

    def requirements(self) -> set[str]:
        """Names torch, timm and the packages that they load weights with."""
        return {"torch", "torchvision", "timm", "safetensors"}

    def write(self, folder: Path) -> dict[str, Any]:
        """Writes the weights as safetensors, and returns the architecture and the preprocessing."""
        weights = {name: value.cpu().contiguous() for name, value in self.network.state_dict().items()}
        save_file(weights, folder / "weights.safetensors")
        return {
            "architecture": asdict(self.network.architecture),
            "preprocessing": asdict(self.preprocessing),
            "background": self.background,
        }

    @classmethod
    def read(cls, folder: Path, classes: list[str], settings: dict[str, Any]) -> Self:
        """Rebuilds the network from its stored architecture and weights, without any download."""
        network = Network(Architecture(**settings["architecture"]))
        network.load_state_dict(load_file(folder / "weights.safetensors"))
        return cls(
            network, Preprocessing.from_json(settings["preprocessing"]), classes, settings["background"]
        )


@contextmanager
def _full_precision() -> Iterator[None]:
    """Turns off cuDNN's TF32, with which a GPU's outputs would differ from a CPU's by about 1e-3."""
    allowed, torch.backends.cudnn.allow_tf32 = torch.backends.cudnn.allow_tf32, False
    try:
        yield
    finally:
        torch.backends.cudnn.allow_tf32 = allowed
