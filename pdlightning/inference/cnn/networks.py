"""The networks: any timm backbone, with its own head or that of the drawings paper."""

import difflib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import timm
import torch
from torch import Tensor, nn

from ..errors import UserError


@dataclass(frozen=True)
class Architecture:
    """The settings that rebuild a Network, apart from its weights."""

    backbone: str
    classes: int
    size: int
    channels: int = 1
    normalise: bool = False  # as the pretrained weights expect
    head: str = "backbone"
    convolutions: bool = True
    attention: bool = True


class DrawingsHead(nn.Module):
    """Two convolutions, pooling, spatial attention, dropout and a linear layer."""

    def __init__(self, channels: int, architecture: Architecture) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        if architecture.convolutions:
            layers = [nn.Conv2d(channels, 128, 3, padding=1), nn.ReLU(), nn.Conv2d(128, 64, 3, padding=1)]
            layers += [nn.ReLU(), nn.MaxPool2d(2, ceil_mode=True)]
            channels = 64
        self.refine = nn.Sequential(*layers)
        self.attend = nn.Conv2d(2, 1, 3, padding=1) if architecture.attention else None
        self.decide = nn.Sequential(nn.Dropout(0.5), nn.Linear(channels, architecture.classes))

    def attention(self, refined: Tensor) -> Tensor:
        """Returns a weight from 0 to 1 for each position, [n, 1, h, w]."""
        assert self.attend is not None
        return self.attend(torch.stack([refined.mean(dim=1), refined.amax(dim=1)], dim=1)).sigmoid()

    def forward(self, features: Tensor) -> Tensor:
        """Returns the logits for the backbone's feature maps."""
        refined = self.refine(features)
        if self.attend is not None:
            refined = self.attention(refined) * refined
        return self.decide(refined.mean(dim=(2, 3)))


class Network(nn.Module):
    """Takes intensities from 0 to 1, [n, channels, size, size], and gives logits."""

    mean: Tensor
    std: Tensor

    def __init__(self, architecture: Architecture, pretrained: bool = False, weights: Path | None = None):
        super().__init__()
        self.architecture = architecture
        name, config = architecture.backbone, backbone_config(architecture.backbone)
        # A grey image is repeated over three channels, as the paper's RGB files are.
        channels = 3 if architecture.channels == 1 else architecture.channels
        options: dict[str, Any] = {"in_chans": channels}
        if config.fixed_input_size:
            options["img_size"] = architecture.size
        if architecture.head == "drawings":
            options |= {"features_only": True, "out_indices": (-1,)}
        else:
            options["num_classes"] = architecture.classes
        backbone: Any = (
            pretrained_backbone(name, weights, **options)
            if pretrained
            else timm.create_model(name, **options)
        )
        self.backbone, self.head = backbone, None
        if architecture.head == "drawings":
            self.head = DrawingsHead(backbone.feature_info.channels()[-1], architecture)
        statistics = (config.mean, config.std) if architecture.normalise else ((0.0,), (1.0,))
        for buffer, values in zip(("mean", "std"), map(torch.tensor, statistics), strict=True):
            values = values if len(values) == channels else values.mean().repeat(channels)
            self.register_buffer(buffer, values.view(1, -1, 1, 1))

    def features(self, images: Tensor) -> Tensor:
        """Normalises the images and returns the backbone's last features, before pooling."""
        images = (images - self.mean) / self.std
        return self.backbone(images)[-1] if self.head else self.backbone.forward_features(images)

    def classify(self, features: Tensor) -> Tensor:
        """Returns the logits for the result of `features`."""
        return self.head(features) if self.head else self.backbone.forward_head(features)

    def forward(self, images: Tensor) -> Tensor:
        """Returns the logits, [n, classes]."""
        return self.classify(self.features(images))

    def as_map(self, features: Tensor) -> Tensor:
        """Rearranges features to [n, channels, h, w], whichever way the backbone lays them out."""
        if features.ndim == 3:
            patches = features[:, getattr(self.backbone, "num_prefix_tokens", 0) :]
            side = round(patches.shape[1] ** 0.5)
            return patches.transpose(1, 2).unflatten(2, (side, side))
        channels_last = getattr(self.backbone, "output_fmt", None) == "NHWC"
        return features.permute(0, 3, 1, 2) if channels_last else features

    def freeze_backbone(self) -> None:
        """Turns off the gradients of everything but the classification head."""
        self.backbone.requires_grad_(False)
        if self.head is None:
            self.backbone.get_classifier().requires_grad_(True)


def backbone_config(name: str) -> Any:
    """Returns timm's pretrained config of a backbone, or raises UserError with similar names."""
    if not timm.is_model(name):
        close = difflib.get_close_matches(name.lower(), timm.list_models(), n=3)
        hint = f" Did you mean {' or '.join(close)}?" if close else ""
        raise UserError(f"model.backbone is {name!r}, which timm doesn't have.{hint}")
    try:
        return timm.models.get_pretrained_cfg(name) or timm.models.PretrainedCfg()
    except RuntimeError as error:
        raise UserError(f"model.backbone is {name!r}: {error}") from None


def pretrained_backbone(name: str, weights: Path | None = None, **options: Any) -> nn.Module:
    """Builds a backbone with weights from a file or the hub. It never falls back to random weights."""
    backbone_config(name)
    if weights is not None and not weights.is_file():
        raise UserError(f"model.weights: {weights} is no file.")
    overlay = {"file": str(weights)} if weights else None
    try:
        return timm.create_model(name, pretrained=True, pretrained_cfg_overlay=overlay, **options)
    except Exception as error:  # the hub, torch and safetensors each have their own
        cause = f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0][:200]}"
        if weights:
            raise UserError(f"model.weights: {weights} doesn't hold weights for {name} ({cause}).") from None
        raise UserError(
            f"The pretrained weights of {name} could not be fetched: the hub doesn't offer them to this "
            f"machine, or can't be reached ({cause}). Give a copy as model.weights=FILE."
        ) from None
