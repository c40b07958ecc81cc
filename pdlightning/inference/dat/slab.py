"""The clinical protocol's picture: an axial slab through the striatum, scaled by the reference level."""

import numpy as np

from .align import AlignedScan

_HEIGHTS_MM = np.linspace(-5, 5, 6)  # the middles of six layers of 2 mm
_SIDE_MM = 128
_WHITE = 8  # times the reference level, which is above a healthy striatum's


def render_slab(aligned: AlignedScan, size: int) -> np.ndarray:
    """Returns the slab as uint8 [1, size, size], anterior up. The scan is interpolated once, not smoothed."""
    across = ((np.arange(size) + 0.5) / size - 0.5) * _SIDE_MM
    points = np.stack(np.meshgrid(_HEIGHTS_MM, across, across, indexing="ij"))
    uptake = aligned.at(points).mean(axis=0, keepdims=True) / aligned.reference
    return (255 * (uptake / _WHITE).clip(0, 1)).round().astype(np.uint8)
