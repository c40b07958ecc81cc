"""What the index keeps of a sample's pixels, so that the audit need not decode it again."""

from base64 import b64decode, b64encode
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from pdlightning.inference.io import Scan

_FREQUENCIES = 16
LENGTH = _FREQUENCIES**2
_GOLDEN_RATIO = (5**0.5 - 1) / 2
_VALUES_FOR_LEVELS = 20_000


def fingerprint(content: Scan | np.ndarray) -> str:
    """Returns a unit vector, as text, that another size, format or intensity scale hardly changes."""
    vector = _voxel_sample(content.voxels) if isinstance(content, Scan) else _low_frequencies(content)
    length = np.linalg.norm(vector)
    return b64encode((vector / length).astype("<f2").tobytes()).decode() if length > 0 else ""


def vectors_of(fingerprints: Sequence[str]) -> np.ndarray:
    """Returns fingerprints as float32 [count, LENGTH]."""
    return np.frombuffer(b"".join(map(b64decode, fingerprints)), "<f2").reshape(-1, LENGTH).astype(np.float32)


def levels(content: Scan | np.ndarray) -> tuple[float, float, float]:
    """Returns the intensities of the corners, of the typical foreground, and of the peak."""
    values = content.voxels if isinstance(content, Scan) else content
    rows, columns = (np.r_[: 1 + size // 16, -1 - size // 16 : 0] for size in values.shape[-2:])
    corners = values[..., rows[:, None], columns]
    some = values.ravel()[:: values.size // _VALUES_FOR_LEVELS | 1].astype(np.float64)
    foreground = some[some >= min(some.mean(), some.max())]
    return float(np.median(corners)), float(np.median(foreground)), float(values.max())


def _low_frequencies(image: np.ndarray) -> np.ndarray:
    """Returns the image's first cosine coefficients, each times its frequency.

    That weight takes out the mean, and plays down the outline that all scans share.
    """
    steps = np.arange(_FREQUENCIES)
    down, across = map(_cosines, image.shape)
    pixels = image.astype(np.float32)
    pixels -= pixels.mean()
    return (down @ pixels @ across.T * np.hypot(steps[:, None], steps)).ravel()


@lru_cache
def _cosines(size: int) -> np.ndarray:
    steps = np.arange(_FREQUENCIES)
    waves = np.cos(np.pi * np.outer(steps, np.arange(size) + 0.5) / size).astype(np.float32)
    return waves * np.where(steps, 1, 0.5**0.5).astype(np.float32)[:, None] * (steps < size)[:, None]


def _voxel_sample(voxels: np.ndarray) -> np.ndarray:
    """Returns single voxels from all over a scan. Their noise tells scans apart; averages would hide it."""
    places = (np.arange(LENGTH) * _GOLDEN_RATIO % 1 * voxels.size).astype(int)
    values = voxels[np.unravel_index(places, voxels.shape)].astype(np.float64)
    return values - values.mean()
