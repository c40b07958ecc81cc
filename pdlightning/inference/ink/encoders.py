"""The baseline's frozen network, which describes a whole picture as a vector."""

from pathlib import Path

import numpy as np
import timm
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from ..cnn.pretrained import pretrained_backbone
from ..errors import UserError

_RESNET = "resnet18.a1_in1k"


class Encoder:
    """ResNet18 without its classifier."""

    def __init__(self, backbone: nn.Module) -> None:
        self.backbone = backbone
        self.network = nn.Sequential(_Normalise(), backbone).eval()  # takes [n, 1, 224, 224] from 0 to 1

    @classmethod
    def pretrained(cls, weights: Path | None) -> "Encoder":
        """Builds the network with its published weights, from a file or the hub."""
        try:
            return cls(pretrained_backbone(_RESNET, weights, num_classes=0))
        except UserError as error:
            raise UserError(str(error).replace("model.weights", "ink.resnet_weights")) from None

    @classmethod
    def load(cls, file: Path) -> "Encoder":
        """Builds the network from a file that `save` wrote."""
        backbone = timm.create_model(_RESNET, num_classes=0)
        backbone.load_state_dict(load_file(file))
        return cls(backbone)

    def save(self, file: Path) -> None:
        """Writes the weights as safetensors."""
        save_file(self.backbone.state_dict(), file)

    @torch.inference_mode()
    def __call__(self, picture: np.ndarray) -> np.ndarray:
        """Returns the features of a grey picture that is scaled to 0–1."""
        return self.network(torch.tensor(picture, dtype=torch.float32)[None, None])[0].numpy()


class _Normalise(nn.Module):
    def forward(self, grey: Tensor) -> Tensor:
        mean, std = timm.data.IMAGENET_DEFAULT_MEAN, timm.data.IMAGENET_DEFAULT_STD
        return (grey - torch.tensor(mean).view(1, 3, 1, 1)) / torch.tensor(std).view(1, 3, 1, 1)
