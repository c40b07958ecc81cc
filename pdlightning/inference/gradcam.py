"""Pictures of where a network looks."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import interpolate

from .networks import Network

SIZE = 224
# Evenly spaced points of the inferno colour map, which colour-blind readers can follow.
_INFERNO = np.array(
    [(0, 0, 4), (66, 10, 104), (147, 38, 103), (221, 81, 58), (252, 165, 10), (252, 255, 164)], dtype=float
)


def grad_cam(network: Network, images: Tensor) -> Tensor:
    """The evidence for each image's predicted class, [n, 1, h, w], scaled to a maximum of 1."""
    with torch.no_grad():
        features = network.features(images)
    with torch.enable_grad():
        features.requires_grad_()
        # The copy lets a head work in place.
        strongest = network.classify(features.clone()).amax(dim=1).sum()
        (gradients,) = torch.autograd.grad(strongest, features)
    weights = network.as_map(gradients).mean(dim=(2, 3), keepdim=True)
    heat = (weights * network.as_map(features.detach())).sum(dim=1, keepdim=True).relu()
    return heat / heat.amax(dim=(2, 3), keepdim=True).clamp(min=1e-20)


@torch.no_grad()
def attention_map(network: Network, images: Tensor) -> Tensor:
    assert network.head is not None
    return network.head.attention(network.head.refine(network.features(images)))


def overlay(images: Tensor, heat: Tensor) -> np.ndarray:
    """uint8 [n, 224, 224, 3]."""
    grey, warmth = (
        interpolate(layer, (SIZE, SIZE), mode="bilinear")[:, 0].cpu().numpy()
        for layer in (images.mean(dim=1, keepdim=True), heat)
    )
    stops = np.linspace(0, 1, len(_INFERNO))
    colours = np.stack([np.interp(warmth, stops, channel) for channel in _INFERNO.T], axis=-1)
    return (0.5 * 255 * grey[..., None] + 0.5 * colours).round().astype(np.uint8)
