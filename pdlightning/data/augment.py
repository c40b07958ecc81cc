"""Augmentation of a whole batch on its device, with separate random parameters for each sample.

An image has seven parameters: the 2×3 matrix that takes output to input coordinates, then the brightness.
A protocol with blur or noise adds their two strengths.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import affine_grid, grid_sample

from pdlightning.config.protocol import ProtocolConfig

UNCHANGED = np.array([1, 0, 0, 0, 1, 0, 1], dtype=np.float32)
FIELDS = {"flip", "rotation", "brightness", "zoom", "shift", "shear", "fill", "blur"}
_GRAIN = 0.025  # σ of the noise's grain, as a share of the side


def random_params(protocol: ProtocolConfig, count: int, generator: np.random.Generator) -> np.ndarray:
    """Samples random augmentation parameters for `count` images, as [count, 7 or 9]."""
    # Every field always takes its numbers, so that switching one off leaves the others' draws alone.
    flip, angle, shear, zoom_x, zoom_y, shift_x, shift_y, light = generator.uniform(-1, 1, (count, 8)).T
    darkest, brightest = protocol.brightness
    params = pack_params(
        flip=(flip < 0) & protocol.flip,
        angle=angle * protocol.rotation,
        shear=shear * protocol.shear,
        zoom=1 + np.stack([zoom_x, zoom_y], axis=1) * protocol.zoom,
        shift=np.stack([shift_x, shift_y], axis=1) * protocol.shift,
        brightness=darkest + (light + 1) / 2 * (brightest - darkest),
    )
    if not (protocol.blur or protocol.noise):
        return params
    strengths = generator.uniform(0, (protocol.blur, protocol.noise), (count, 2))
    return np.hstack([params, strengths.astype(np.float32)])


def pack_params(
    flip: np.ndarray,
    angle: np.ndarray,
    shear: np.ndarray,
    zoom: np.ndarray,
    shift: np.ndarray,
    brightness: np.ndarray,
) -> np.ndarray:
    """Packs each image's transforms into its seven parameters.

    Angles are degrees, anticlockwise. As in Keras, a zoom above 1 shrinks, and a shift is a share of the
    side.
    """
    turn, slant = np.radians(angle), np.radians(shear)
    rotation = _matrices(np.cos(turn), -np.sin(turn), np.sin(turn), np.cos(turn))
    shearing = _matrices(np.ones_like(slant), -np.sin(slant), np.zeros_like(slant), np.cos(slant))
    # The image spans -1 to 1, so a share of its side counts double.
    matrices = rotation @ np.concatenate([shearing * zoom[:, None, :], 2 * shift[:, :, None]], axis=2)
    matrices[flip, 0] *= -1
    return np.column_stack([matrices.reshape(-1, 6), brightness]).astype(np.float32)


def augment(images: Tensor, params: Tensor, protocol: ProtocolConfig) -> Tensor:
    """Applies the parameters to square images with values from 0 to 1, [n, channels, size, size]."""
    if protocol.flip or protocol.rotation or protocol.zoom or protocol.shift or protocol.shear:
        grid = affine_grid(params[:, :6].reshape(-1, 2, 3), list(images.shape), align_corners=False)
        padding = "border" if protocol.fill == "edge" else "zeros"
        images = grid_sample(images, grid, padding_mode=padding, align_corners=False)
    if protocol.blur:
        images = _blurred(images, params[:, 7])
    if protocol.noise:  # in grains, as a reconstruction leaves it
        grains = _blurred(torch.randn_like(images), torch.full_like(params[:, 8], _GRAIN))
        grains = grains / grains.std(dim=(1, 2, 3), keepdim=True)
        images = (images * (1 + grains * params[:, 8, None, None, None])).clamp(min=0)
    return torch.clamp(images * params[:, 6, None, None, None], max=1)


def fixed_copy_params(protocol: ProtocolConfig, sample: str) -> np.ndarray:
    """Returns the parameters of an image's original and of its fixed augmented copies.

    They depend on the image alone, so folds and seeds share them.
    """
    generator = np.random.default_rng(list(sample.encode()))
    copies = random_params(protocol, protocol.copies or 0, generator)
    return np.vstack([np.pad(UNCHANGED, (0, copies.shape[1] - len(UNCHANGED))), copies])


def _blurred(images: Tensor, sigmas: Tensor) -> Tensor:
    """Blurs each image by its own σ, which is a share of the side."""
    places = torch.arange(images.shape[-1], device=images.device) / images.shape[-1]
    distances = (places[:, None] - places) / sigmas.clamp(min=1e-6)[:, None, None, None]
    kernels = (-(distances**2) / 2).softmax(dim=-1)
    return (kernels @ images @ kernels.mT).to(images.dtype)


def _matrices(*entries: np.ndarray) -> np.ndarray:
    return np.stack(entries, axis=1).reshape(-1, 2, 2)
