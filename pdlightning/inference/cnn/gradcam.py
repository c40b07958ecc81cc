"""Pictures of where a network looks."""

from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from . import overlay as pictures
from .networks import Network

_COARSEST = 7  # positions a side: those of the paper's networks at 224 pixels


def grad_cam(network: Network, images: Tensor, index: int | None = None) -> Tensor:
    """Returns the Grad-CAM map of each image's predicted class, [n, 1, h, w], scaled to a maximum of 1.

    `index` is the result of `map_to_explain`. With it, the operations don't depend on the images.
    """
    with torch.enable_grad():
        outputs, logits = _outputs_and_logits(network, images)
        output = outputs[_deepest_useful_map(network, outputs, logits) if index is None else index]
        weights = _gradient(network, logits, output).mean(dim=(2, 3), keepdim=True)
    heat = (weights * network.as_map(output.detach())).sum(dim=1, keepdim=True).relu()
    return heat / heat.amax(dim=(2, 3), keepdim=True).clamp(min=1e-20)


def map_to_explain(network: Network, images: Tensor) -> int:
    """Returns which of the network's feature maps Grad-CAM uses."""
    with torch.enable_grad():
        return _deepest_useful_map(network, *_outputs_and_logits(network, images))


def _deepest_useful_map(network: Network, outputs: list[Tensor], logits: Tensor) -> int:
    """Returns the index of the deepest feature map that the answer depends on.

    That is not always the last: a transformer's head reads none of its last block's patches.
    """
    maps = [index for index, output in enumerate(outputs) if network.as_map(output).shape[-1] > 1]
    if not maps:
        raise ValueError("no layer gives a map of the image")
    read = (index for index in reversed(maps) if _gradient(network, logits, outputs[index]).any())
    return next(read, maps[-1])  # the network may ignore its input


def _gradient(network: Network, logits: Tensor, output: Tensor) -> Tensor:
    score = logits.amax(dim=1).sum()
    return network.as_map(torch.autograd.grad(score, output, retain_graph=True, materialize_grads=True)[0])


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
    return pictures.overlay(images.cpu().numpy(), heat.cpu().numpy())
