"""The template: an average adult head and striatum, drawn from a few ellipsoids and blobs.

A point is (up, back, left), as `Scan.voxels` is indexed, in mm from the striatum's centre.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy.ndimage import gaussian_filter

Ellipsoids = Sequence[tuple[tuple[int, ...], tuple[int, ...]]]

TEMPLATE_GRID = (91, 109, 91)
VOXEL_MM = 2.0
# The voxel (z, y, x) midway between the two striata. It lies in slice 42, as in PPMI's volumes.
STRIATUM_CENTRE = (41, 43, 45)
SIDES = {"left": 1, "right": -1}
BRAIN_CENTRE = np.array([7.0, 25.0, 0.0])

# Ellipsoids, as centre and half axes. Each has its mirror image on the other side.
_CEREBRUM = (
    ((21, 27, 0), (54, 75, 71)),  # parietal lobes
    ((4, -26, 0), (39, 42, 57)),  # frontal lobes
    ((0, 59, 0), (46, 51, 62)),  # occipital lobes
    ((-8, 32, 43), (31, 48, 29)),  # temporal lobe
    ((-27, 5, 38), (27, 25, 24)),  # its pole
)
_HINDBRAIN = (((-37, 64, 0), (31, 32, 56)), ((-19, 45, 0), (40, 31, 28)))
_VENTRICLES = (
    ((8, -14, 5), (10, 11, 6)),  # frontal horn
    ((17, 14, 6), (7, 24, 7)),  # body
    ((10, 45, 24), (9, 10, 5)),  # atrium
    ((-4, 14, 0), (10, 16, 2)),  # third ventricle
)
_SALIVARY_GLANDS = (((-54, 22, 56), (22, 16, 14)), ((-90, -10, 30), (14, 16, 14)))
_EGG = (((0, 22, 0), (74, 88, 70)),)
_FACE_AND_NECK = (((-55, -15, 0), (65, 60, 60)), ((-90, 35, 0), (110, 60, 58)))

# The left striatum as blobs: centre and widths (σ). Disease may take any part and spare the others.
_STRIATUM = {
    "caudate": (((-6, -7, 9), (8, 4, 2.5)), ((-1, -14, 15), (6, 3, 3.5)), ((10, -4, 14), (3, 5, 3.5))),
    "caudate_body": (((18, 9, 16), (2, 9, 2.5)),),
    "anterior_putamen": (((-11, -7, 19), (4, 4, 2.5)), ((-4, -3, 24), (6, 5.5, 3))),
    "posterior_putamen": (((5, 6, 25), (3, 6, 2)), ((-3, 13, 30), (6.5, 7.5, 2))),
}
PARTS = slice(-len(SIDES) * len(_STRIATUM), None)  # where they are among the pattern's components
_BLUR_MM = 4.8  # σ of a usual scanner's resolution, with the aligner's own smoothing


@dataclass(frozen=True, eq=False)
class Pattern:
    """What a scan should show at some points: a sum of components, each in an unknown amount."""

    points: np.ndarray  # [3, n]
    components: np.ndarray  # [k, n]
    gradients: np.ndarray  # [k, 3, n], per mm
    signed: int  # the first so many components may have a negative amount
    points_per_blob: float  # so many neighbouring points share their noise, and count as one


@cache
def head_pattern() -> Pattern:
    """Returns the head's pattern. The amounts absorb attenuation, scatter, and uptake outside the brain."""
    step = 4
    grid = grid_between((-112, -100, -100), (108, 140, 100), step)

    def blurred(volume: np.ndarray, mm: float) -> np.ndarray:
        return gaussian_filter(volume.astype(np.float32), mm / step, mode="nearest")

    brain = _inside(grid, _CEREBRUM + _HINDBRAIN)
    skull = _inside(grid, _CEREBRUM + _HINDBRAIN, margin=6)
    crown = _inside(grid, _CEREBRUM + _HINDBRAIN, margin=15)
    head = crown | _inside(grid, _FACE_AND_NECK)
    depth = blurred(head, 25)
    signed = [np.ones_like(depth), depth, blurred(head * depth**2, 7), blurred(brain * depth**2, 7)]
    # Where the skull's base takes up as much as the brain, the two show as one egg.
    egg = _inside(grid, _EGG)
    tissues = [brain, egg, skull & ~brain, crown & ~skull, head & ~crown]
    ventricles = -blurred(_inside(grid, _VENTRICLES), 7)
    striatum = sum(uptake(grid, part, side, 9) for part in _STRIATUM for side in SIDES)
    glands = [blurred(_inside(grid, [gland]), 9) for gland in _SALIVARY_GLANDS]
    volumes = np.stack([*signed, *(blurred(tissue, 7) for tissue in tissues), ventricles, striatum, *glands])
    chosen = (blurred(head, 12) > 0.04) & (np.indices(brain.shape) % 3 == 1).all(axis=0)
    return _pattern(grid, volumes, chosen, step, len(signed), points_per_blob=10)


@cache
def rough_head_pattern() -> Pattern:
    """Returns the head's pattern at a third of its points, which is quicker to fit."""
    whole = head_pattern()
    arrays = (each[..., ::3].copy() for each in (whole.points, whole.components, whole.gradients))
    points, components, gradients = arrays
    return Pattern(points, components, gradients, whole.signed, whole.points_per_blob / 3)


@cache
def striatum_pattern() -> Pattern:
    """Returns the striatum's pattern: a smooth background, the brain, then each side's parts."""
    step = 2
    grid = grid_between((-32, -36, -50), (40, 42, 50), step)
    up, back, left = (np.broadcast_to(axis / 40, np.broadcast(*grid).shape) for axis in grid)
    parts = [uptake(grid, part, side, _BLUR_MM) for side in SIDES for part in _STRIATUM]
    whole = np.sum(parts, axis=0)
    halo = gaussian_filter(whole, 6 / step)  # stands for scatter, and for a resolution other than the usual
    tissue = _inside(grid, _CEREBRUM + _HINDBRAIN) & ~_inside(grid, _VENTRICLES)
    brain = gaussian_filter(tissue.astype(np.float32), _BLUR_MM / step)
    background = [np.ones_like(whole), up, back, up**2, back**2, left**2, halo - whole]
    chosen = (halo > 0.025) & (np.indices(whole.shape) % 2 == 1).all(axis=0)
    return _pattern(
        grid, np.stack([*background, brain, *parts]), chosen, step, len(background), points_per_blob=50
    )


def whole_striatum() -> np.ndarray:
    """Returns a healthy striatum at the points of its pattern. Its parts peak at 1."""
    return striatum_pattern().components[PARTS].sum(axis=0)


@cache
def reference_points() -> np.ndarray:
    """Returns points [3, n] of the cerebrum, clear of its surface, the ventricles and the striatum."""
    step = 5
    grid = grid_between((-50, -80, -80), (90, 120, 80), step)
    deep = gaussian_filter(_inside(grid, _CEREBRUM + _HINDBRAIN).astype(np.float32), 8 / step) > 0.9
    middle = _inside(grid, [((0, 10, 0), (38, 48, 54))])
    return points_of(grid, deep & _inside(grid, _CEREBRUM) & ~middle)


def uptake(grid: tuple[np.ndarray, ...], part: str, side: str, blur: float = 0) -> np.ndarray:
    """Returns a part of one side's striatum on a grid, blurred by `blur` mm (σ). It peaks near 1."""
    total = np.zeros(np.broadcast(*grid).shape, np.float32)
    for centre, widths in _STRIATUM[part]:
        up, back, left = (
            np.exp(-0.5 * (axis - at) ** 2 / (width**2 + blur**2)) * width / np.hypot(width, blur)
            for axis, at, width in zip(grid, np.multiply(centre, (1, 1, SIDES[side])), widths, strict=True)
        )
        total += up * back * left
    return total / total.max()


def is_on_template_grid(shape: Sequence[int], spacing: Sequence[float]) -> bool:
    """Returns whether a volume has 91×109×91 voxels of 2 mm."""
    return tuple(shape) == TEMPLATE_GRID and np.allclose(spacing, VOXEL_MM, atol=0.1)


def grid_between(low: tuple[int, ...], high: tuple[int, ...], step: int) -> tuple[np.ndarray, ...]:
    """Returns the three axes of a grid that includes both corners, shaped to broadcast."""
    return np.ix_(*(np.arange(a, b + 1, step, dtype=np.float32) for a, b in zip(low, high, strict=True)))


def points_of(grid: tuple[np.ndarray, ...], chosen: np.ndarray) -> np.ndarray:
    """Returns the chosen points of a grid, as [3, n]."""
    return np.stack([axis[chosen] for axis in np.broadcast_arrays(*grid)]).astype(np.float64)


def _inside(grid: tuple[np.ndarray, ...], ellipsoids: Ellipsoids, margin: float = 0) -> np.ndarray:
    up, back, left = grid
    inside = np.zeros(np.broadcast(*grid).shape, bool)
    for centre, half_axes in ellipsoids:
        axes = zip((up, back, np.abs(left)), centre, half_axes, strict=True)
        inside |= sum(((axis - at) / (half + margin)) ** 2 for axis, at, half in axes) < 1
    return inside


def _pattern(
    grid: tuple[np.ndarray, ...],
    volumes: np.ndarray,
    chosen: np.ndarray,
    step: int,
    signed: int,
    points_per_blob: int,
) -> Pattern:
    gradients = np.stack([np.gradient(volumes, step, axis=axis)[:, chosen] for axis in (1, 2, 3)], axis=1)
    components = np.ascontiguousarray(volumes[:, chosen], np.float64)
    return Pattern(
        points_of(grid, chosen),
        components,
        np.ascontiguousarray(gradients, np.float64),
        signed,
        points_per_blob,
    )
