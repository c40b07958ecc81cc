"""Tells a flat image of a DaT-SPECT slice from noise, an MRI slice and a colour-mapped screenshot."""

from collections.abc import Iterable, Mapping

import numpy as np
from PIL import Image
from scipy.ndimage import gaussian_filter

from ..errors import InputError

# For each trait: how much of it any model takes, and what more of it means.
_TRAITS = {
    "colour": (0.04, "it is in colour, like a screenshot with a colour map, and this model reads grey scans"),
    "rim": (0.45, "it shows no head on a dark ground, so it is no scan like those that this model reads"),
    "detail": (0.19, "it is sharp or grainy, like an MRI slice or noise, and this model reads SPECT slices"),
}
_MARGIN = 1.2  # over the most that a training image has
_SIDE = 91  # traits are taken at about the template's resolution


def traits_of(grey: np.ndarray, image: Image.Image | None) -> dict[str, float]:
    """Measures what a DaT-SPECT slice has little of. `image` holds the colours, if the file has any."""
    size = np.ceil(np.array(grey.shape[::-1]) * min(1, _SIDE / min(grey.shape))).astype(int)
    small = np.asarray(Image.fromarray(grey).resize(tuple(size), Image.Resampling.BOX), np.float32)
    smooth = gaussian_filter(small, 1.5)
    rim = np.concatenate([smooth[0], smooth[-1], smooth[:, 0], smooth[:, -1]])
    return {
        "colour": 0 if image is None else _colour(image, tuple(size)),
        "rim": float(np.median(rim) / max(np.percentile(smooth, 90), 1)),
        "detail": float((small - smooth).std() / max(small.std(), 1e-6)),
    }


def limits_for(training: Iterable[Mapping[str, float]]) -> dict[str, float]:
    """Returns how much of each trait a model takes: the usual, or more if its training images have more."""
    limits = {name: usual for name, (usual, _) in _TRAITS.items()}
    for traits in training:
        limits = {name: max(limit, _MARGIN * traits[name]) for name, limit in limits.items()}
    return limits


def check_image(grey: np.ndarray, image: Image.Image | None, limits: Mapping[str, float]) -> None:
    """Raises InputError if an image has more of a trait than the limit."""
    for name, value in traits_of(grey, image).items():
        if value > limits[name]:
            raise InputError(_TRAITS[name][1])


def _colour(image: Image.Image, size: tuple[int, int]) -> float:
    """Returns the mean spread between the colour channels of the pixels that aren't black or white."""
    if Image.getmodebase(image.mode) == "L":
        return 0
    pixels = np.asarray(image.resize(size, Image.Resampling.NEAREST).convert("RGBA")).reshape(-1, 4)
    colours = pixels[pixels[:, 3] > 0, :3]
    shown = colours[(colours.max(axis=1) > 20) & (colours.min(axis=1) < 235)]
    return float(np.ptp(shown, axis=1).mean() / 255) if len(shown) else 0
