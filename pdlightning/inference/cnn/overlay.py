"""Heat maps in colour over their images."""

import numpy as np
from scipy.ndimage import zoom

SIZE = 224
# Evenly spaced points of the inferno colour map, which colour-blind readers can follow.
_INFERNO = np.array(
    [(0, 0, 4), (66, 10, 104), (147, 38, 103), (221, 81, 58), (252, 165, 10), (252, 255, 164)], dtype=float
)


def overlay(images: np.ndarray, heat: np.ndarray) -> np.ndarray:
    """Blends heat maps over their images, both [n, channels, h, w] from 0 to 1, as uint8 [n, 224, 224, 3]."""
    grey, warmth = (np.stack([_enlarged(one) for one in layer.mean(axis=1)]) for layer in (images, heat))
    stops = np.linspace(0, 1, len(_INFERNO))
    colours = np.stack([np.interp(warmth, stops, channel) for channel in _INFERNO.T], axis=-1)
    return (0.5 * 255 * grey[..., None] + 0.5 * colours).round().astype(np.uint8)


def _enlarged(plane: np.ndarray) -> np.ndarray:
    return zoom(plane, [SIZE / side for side in plane.shape], order=1, mode="nearest", grid_mode=True)
