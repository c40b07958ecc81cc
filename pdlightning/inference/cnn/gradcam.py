"""Pictures of where a network looks."""

from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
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
        features, gradients = _deepest_useful_map(network, images)
    weights = gradients.mean(dim=(2, 3), keepdim=True)
    heat = (weights * features).sum(dim=1, keepdim=True).relu()
    return heat / heat.amax(dim=(2, 3), keepdim=True).clamp(min=1e-20)


def _deepest_useful_map(network: Network, images: Tensor) -> tuple[Tensor, Tensor]:
    """Returns the deepest feature map that the answer depends on, and the answer's gradient by it.

    That is not always the last: a transformer's head reads none of its last block's patches.
    """
    outputs, logits = _outputs_and_logits(network, images)
    score, unread = logits.amax(dim=1).sum(), []
    for output in reversed(outputs):
        features = network.as_map(output.detach())
        if features.shape[-1] > 1:
            (gradients,) = torch.autograd.grad(score, output, retain_graph=True, materialize_grads=True)
            if network.as_map(gradients).any():
                return features, network.as_map(gradients)
            unread.append(features)
    if not unread:
        raise ValueError("no layer gives a map of the image")
    return unread[0], torch.zeros_like(unread[0])  # the network ignores its input


def _outputs_and_logits(network: Network, images: Tensor) -> tuple[list[Tensor], Tensor]:
    """Returns the outputs of the stages that a small input doesn't leave too coarse, and the logits."""
    stages = list(getattr(network.backbone, "feature_info", ()))
    fine = [stage for stage in stages if images.shape[-1] / stage["reduction"] >= _COARSEST] or stages
    outputs: list[Tensor] = []

    def keep(output: Any) -> Any:
        if type(output) in (list, tuple):
            return type(output)(map(keep, output))
        if not (isinstance(output, Tensor) and output.is_floating_point() and output.ndim in (3, 4)):
            return output
        outputs.append(output.requires_grad_())  # a frozen backbone's has no gradient yet
        return output.clone()  # the copy lets the next layer work in place

    with ExitStack() as hooks:
        for layer in _layers(network.backbone, fine):
            hooks.enter_context(layer.register_forward_hook(lambda layer, inputs, output: keep(output)))
        features = network.features(images)
    if isinstance(features, Tensor) and (len(fine) == len(stages) or not outputs):
        features = keep(features)
    return outputs, network.classify(features)


def _layers(backbone: nn.Module, stages: list[dict[str, Any]]) -> Iterator[nn.Module]:
    # timm's feature extractors wrap the network, or write `_` for `.` in some names.
    inner, *others = backbone.children()
    names = {name.replace(".", "_"): layer for name, layer in (backbone if others else inner).named_modules()}
    for stage in stages:
        if (layer := names.get(stage["module"].replace(".", "_"))) is not None:
            yield from layer if isinstance(layer, nn.ModuleList) else [layer]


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
