"""Frozen pretrained networks that describe a drawing as a vector."""

from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from torch.nn.functional import adaptive_avg_pool2d, interpolate, pad

from ..cnn.pretrained import pretrained_backbone
from ..errors import UserError

_RESNET = "resnet18.a1_in1k"
_DINO_REPOSITORY = "facebook/dinov2-small"
_PATCH = 14
_ARCHITECTURES: dict[str, tuple[str, dict[str, Any]]] = {
    "resnet": (_RESNET, {"features_only": True, "out_indices": (1, 2, 3)}),
    "dino": ("vit_small_patch14_dinov2", {"dynamic_img_size": True, "num_classes": 0}),
    "baseline": (_RESNET, {"num_classes": 0}),
}
# The publisher's names for DINOv2's tensors, and timm's.
_DINO_NAMES = {
    "embeddings.cls_token": "cls_token",
    "embeddings.position_embeddings": "pos_embed",
    "embeddings.patch_embeddings.projection": "patch_embed.proj",
    "encoder.layer": "blocks",
    "attention.output.dense": "attn.proj",
    "attention.attention.query": "attn.qkv",
    "layer_scale": "ls",
    "lambda1": "gamma",
    "layernorm": "norm",
}


class Encoder:
    """The frozen network of one view: `resnet`, `dino` or `baseline`."""

    def __init__(self, view: str, network: nn.Module) -> None:
        self.view = view
        self.network: Any = network.eval()

    @classmethod
    def pretrained(cls, view: str, weights: Path | None) -> "Encoder":
        """Builds a view's network with its published weights, from a file or the hub."""
        name, options = _ARCHITECTURES[view]
        if view == "dino":
            return cls(view, _with_dino_weights(timm.create_model(name, **options), weights))
        try:
            return cls(view, pretrained_backbone(name, weights, **options))
        except UserError as error:
            raise UserError(str(error).replace("model.weights", "ink.resnet_weights")) from None

    @classmethod
    def load(cls, view: str, file: Path) -> "Encoder":
        """Builds a view's network from a file that `save` wrote."""
        name, options = _ARCHITECTURES[view]
        network = timm.create_model(name, **options)
        network.load_state_dict(load_file(file))
        return cls(view, network)

    def save(self, file: Path) -> None:
        """Writes the weights as safetensors."""
        save_file(self.network.state_dict(), file)

    @torch.inference_mode()
    def __call__(self, picture: np.ndarray) -> np.ndarray:
        """Returns the features of a drawing's ink or, for the baseline, of its picture scaled to 0–1."""
        image = torch.tensor(picture, dtype=torch.float32)[None, None]
        if self.view == "baseline":
            return self.network(_normalised(image))[0].numpy()
        describe = self._stroke_texture if self.view == "resnet" else self._appearance
        # Averaged over the four quarter turns, which way up the page lay can't matter.
        return torch.stack([describe(image.rot90(turns, (2, 3))) for turns in range(4)]).mean(dim=0).numpy()

    def _stroke_texture(self, ink: Tensor) -> Tensor:
        """Pools early and middle layers, which see edges and bends. Enlarging lets them resolve tremor."""
        ink = _padded(interpolate(ink, scale_factor=1.5, mode="bicubic"), multiple=16, margin=16)
        return torch.cat([_mean_on_ink(layer, ink).sqrt() for layer in self.network(_on_white(ink))])

    def _appearance(self, ink: Tensor) -> Tensor:
        rows, columns = (round(side / _PATCH) for side in ink.shape[2:])
        ink = interpolate(ink, (rows * _PATCH, columns * _PATCH), mode="bicubic")
        tokens = self.network.forward_features(_on_white(ink))
        patches = tokens[:, 1:].transpose(1, 2).unflatten(2, (rows, columns))
        return torch.cat([tokens[0, 0], _mean_on_ink(patches, ink)])


def _padded(ink: Tensor, multiple: int, margin: int) -> Tensor:
    """Pads each side to a multiple, since a strided network's borders depend on the size's remainder."""
    rows, columns = (2 * margin + -side % multiple for side in ink.shape[2:])
    return pad(ink, (columns // 2, columns - columns // 2, rows // 2, rows - rows // 2))


def _normalised(image: Tensor) -> Tensor:
    mean, std = (
        torch.tensor(values).view(1, 3, 1, 1)
        for values in (timm.data.IMAGENET_DEFAULT_MEAN, timm.data.IMAGENET_DEFAULT_STD)
    )
    return (image - mean) / std


def _on_white(ink: Tensor) -> Tensor:
    return _normalised((1 - 0.7 * ink).clamp(0, 1))


def _mean_on_ink(features: Tensor, ink: Tensor) -> Tensor:
    """Averages features weighted by the ink, so that the amount of bare paper can't matter."""
    weights = adaptive_avg_pool2d(ink.clamp(0, 1), (features.shape[2], features.shape[3]))
    return (features * weights).sum(dim=(0, 2, 3)) / weights.sum()


def _with_dino_weights(network: nn.Module, file: Path | None) -> nn.Module:
    from huggingface_hub import hf_hub_download

    try:
        published = load_file(file or hf_hub_download(_DINO_REPOSITORY, "model.safetensors"))
        network.load_state_dict(_in_timm_names(published))
    except Exception as error:  # the hub, torch and safetensors each have their own
        cause = " ".join(str(error).split())[:200]
        raise UserError(
            f"The weights of {_DINO_REPOSITORY} could not be had from {file or 'the hub'} ({cause}). Give "
            "its model.safetensors as ink.dino_weights=FILE, or do without: ink.candidates=[measures+resnet]."
        ) from None
    return network


def _in_timm_names(published: dict[str, Tensor]) -> dict[str, Tensor]:
    renamed = {}
    for name, tensor in published.items():
        if ".query." in name:
            tensor = torch.cat([published[name.replace("query", part)] for part in ("query", "key", "value")])
        elif any(part in name for part in (".key.", ".value.", "mask_token")):
            continue
        for theirs, ours in _DINO_NAMES.items():
            name = name.replace(theirs, ours)
        renamed[name] = tensor
    return renamed
