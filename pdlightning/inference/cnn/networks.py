"""The networks: any timm backbone, with its own head or that of the drawings paper."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import timm
import torch
from timm.models.vgg import ConvMlp
from torch import Tensor, nn

from .pretrained import backbone_config, classifier_parameters, pretrained_backbone

Features = Tensor | list[Tensor]  # a list where the backbone's head reads several branches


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
        for layer in backbone.modules():
            if isinstance(layer, ConvMlp):
                layer.register_forward_pre_hook(_enlarge_for_vgg)
        self.register_buffer("mean", torch.zeros(1, channels, 1, 1))
        self.register_buffer("std", torch.ones(1, channels, 1, 1))
        if architecture.normalise:
            self.set_normalisation(torch.tensor(config.mean), torch.tensor(config.std))

    def set_normalisation(self, mean: Tensor, std: Tensor) -> None:
        """Sets each channel's mean and deviation. Those for another number of channels are averaged."""
        for buffer, values in ((self.mean, mean), (self.std, std)):
            buffer.copy_(values.view_as(buffer) if values.numel() == buffer.numel() else values.mean())

    def features(self, images: Tensor) -> Features:
        """Normalises the images and returns the backbone's last features, before pooling."""
        images = (images - self.mean) / self.std
        return self.as_map(self.backbone(images)[-1]) if self.head else self.backbone.forward_features(images)

    def classify(self, features: Features) -> Tensor:
        """Returns the logits for the result of `features`."""
        return self.head(features) if self.head else self.backbone.forward_head(features)

    def embed(self, features: Features) -> Tensor:
        """Pools the result of `features` to one vector for each image."""
        if isinstance(features, Tensor) and features.ndim == 4:
            return (features if self.head else self.as_map(features)).mean(dim=(2, 3))
        return self.backbone.forward_head(features, pre_logits=True).flatten(1)

    def forward(self, images: Tensor) -> Tensor:
        """Returns the logits, [n, classes]."""
        return self.classify(self.features(images))

    def as_map(self, features: Tensor) -> Tensor:
        """Rearranges a square image's features to [n, channels, h, w], however the backbone lays them out."""
        if features.ndim == 3:  # tokens: any that stand for no patch come first
            patches = max(1, features.shape[1] - getattr(self.backbone, "num_prefix_tokens", 0))
            # Some backbones don't declare their class token, and some add it only in their last blocks.
            side = math.isqrt(patches if math.isqrt(patches) ** 2 == patches else features.shape[1])
            return features[:, -side * side :].transpose(1, 2).unflatten(2, (side, side))
        first, second, third = features.shape[1:]
        declared = getattr(self.backbone, "output_fmt", None) == "NHWC"
        channels_last = first == second and (second != third or declared)
        return features.permute(0, 3, 1, 2) if channels_last else features

    def freeze_backbone(self) -> None:
        """Turns off the gradients of everything but the classification head."""
        self.backbone.requires_grad_(False)
        for parameter in classifier_parameters(self.backbone):
            parameter.requires_grad_(True)


def _enlarge_for_vgg(layer: ConvMlp, inputs: tuple[Tensor]) -> Tensor:
    """Stretches a small map to 7×7 as timm would, whose own way has no deterministic gradient on CUDA."""
    (features,) = inputs
    side, size = int(features.shape[-1]), layer.input_kernel_size
    if side >= size:
        return features
    # The matrix of adaptive pooling, written out, since ONNX has no such operation.
    old, new = (torch.arange(count, device=features.device) for count in (side, size))
    overlaps = ((old[:, None] + 1) * size > new * side) & (old[:, None] * size < (new + 1) * side)
    stretch = overlaps.to(features.dtype) / overlaps.sum(dim=0)
    return stretch.transpose(0, 1) @ features @ stretch
