"""Pictures of where a network looks."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import interpolate

from .networks import Network

SIZE = 224
_COARSEST = 7  # positions a side: those of the paper's networks at 224 pixels
# Evenly spaced points of the inferno colour map, which colour-blind readers can follow.
_INFERNO = np.array(
    [(0, 0, 4), (66, 10, 104), (147, 38, 103), (221, 81, 58), (252, 165, 10), (252, 255, 164)], dtype=float
)


def grad_cam(network: Network, images: Tensor) -> Tensor:
    """Returns the Grad-CAM map of each image's predicted class, [n, 1, h, w], scaled to a maximum of 1."""
    with torch.enable_grad():
        features, logits = _map_and_logits(network, images)
        (gradients,) = torch.autograd.grad(logits.amax(dim=1).sum(), features)
    weights = network.as_map(gradients).mean(dim=(2, 3), keepdim=True)
    heat = (weights * network.as_map(features.detach())).sum(dim=1, keepdim=True).relu()
    return heat / heat.amax(dim=(2, 3), keepdim=True).clamp(min=1e-20)


def _map_and_logits(network: Network, images: Tensor) -> tuple[Tensor, Tensor]:
    """Returns the deepest feature map that a small input doesn't leave too coarse, and the logits."""
    stages = list(getattr(network.backbone, "feature_info", ()))
    fine = [stage for stage in stages if images.shape[-1] / stage["reduction"] >= _COARSEST]
    if getattr(network.backbone, "num_prefix_tokens", 0):
        fine = stages[:-1]  # a transformer's head reads none of its last block's patches
    if not fine or len(fine) == len(stages):
        features = network.features(images).detach().requires_grad_()
        return features, network.classify(features.clone())  # the copy lets a head work in place
    maps = []

    def keep(module: object, inputs: object, output: Tensor) -> Tensor:
        maps.append(output.detach().requires_grad_())
        return maps[-1].clone()

    # timm's feature extractors write `_` for `.` in some names.
    modules = {name.replace(".", "_"): module for name, module in network.backbone.named_modules()}
    with modules[fine[-1]["module"].replace(".", "_")].register_forward_hook(keep):
        logits = network(images)
    return maps[-1], logits


@torch.no_grad()
def attention_map(network: Network, images: Tensor) -> Tensor:
    """Returns the spatial attention of the drawings head, [n, 1, h, w]."""
    assert network.head is not None
    return network.head.attention(network.head.refine(network.features(images)))


def overlay(images: Tensor, heat: Tensor) -> np.ndarray:
    """Blends heat maps in colour over their images, as uint8 [n, 224, 224, 3]."""
    grey, warmth = (
        interpolate(layer, (SIZE, SIZE), mode="bilinear")[:, 0].cpu().numpy()
        for layer in (images.mean(dim=1, keepdim=True), heat)
    )
    stops = np.linspace(0, 1, len(_INFERNO))
    colours = np.stack([np.interp(warmth, stops, channel) for channel in _INFERNO.T], axis=-1)
    return (0.5 * 255 * grey[..., None] + 0.5 * colours).round().astype(np.uint8)
