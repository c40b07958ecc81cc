"""The template: an average adult head and striatum, drawn from a few ellipsoids and blobs.

A point is (up, back, left), as `Scan.voxels` is indexed, in mm from the striatum's centre.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property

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
    ((19, 32, 0), (57, 69, 72)),  # parietal lobes
    ((14, 4, 0), (50, 65, 64)),  # frontal lobes
    ((-2, -30, 0), (33, 39, 58)),  # their poles
    ((0, 58, 0), (49, 52, 65)),  # occipital lobes
    ((-11, 31, 56), (28, 36, 17)),  # temporal lobe
    ((-30, 5, 38), (26, 25, 24)),  # its pole
)
_HINDBRAIN = (((-42, 65, 0), (26, 30, 59)), ((-21, 42, 0), (38, 31, 18)), ((-46, 49, 0), (29, 9, 19)))
_FLUID = (
    ((7, -6, 0), (8, 16, 9)),  # frontal horns of the ventricles
    ((18, 21, 10), (4, 25, 10)),  # body
    ((9, 47, 26), (11, 9, 6)),  # atrium
    ((-33, 4, 0), (15, 17, 19)),  # basal cisterns
    ((-4, 48, 0), (12, 20, 8)),  # quadrigeminal cistern
)
_SALIVARY_GLANDS = (((-54, 22, 56), (22, 16, 14)), ((-90, -10, 30), (14, 16, 14)))
_EGG = (((0, 22, 0), (74, 88, 70)),)
_FACE_AND_NECK = (((-55, -15, 0), (65, 60, 60)), ((-90, 35, 0), (110, 60, 58)))
# Faces and necks differ, so these may each take up more.
_BELOW_THE_SKULL = (
    ((-55, -50, 0), (45, 40, 70)),
    ((-60, 10, 45), (40, 50, 40)),
    ((-75, 65, 0), (45, 45, 70)),
)
_LANDMARKS = (((0, -11, 13), (7, 6, 5)), ((3, 25, 11), (6, 9, 6)), ((28, 12, 28), (6, 26, 5)))

# The left striatum as blobs: centre and widths (σ). Disease may take any part and spare the others.
_STRIATUM = {
    "caudate": (
        ((-7, -7, 9), (8, 4, 2)),
        ((-2, -14.5, 15), (6, 3, 3.5)),
        ((9, -3.5, 14), (3, 5.5, 3.5)),
    ),
    "caudate_body": (((17.5, 9.5, 16.5), (2, 10, 2.5)),),
    "anterior_putamen": (((-11.5, -7, 18.5), (3.5, 4.5, 2)), ((-5.5, -3.5, 24), (5.5, 5.5, 3))),
    "posterior_putamen": (((4.5, 5.5, 25), (2.5, 6.5, 2)), ((-3.5, 12.5, 30), (6.5, 8, 2))),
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

    @cached_property
    def gram(self) -> np.ndarray:
        """The components' products with each other, [k, k]."""
        return self.components @ self.components.T


@cache
def head_pattern(*, egg: bool) -> Pattern:
    """Returns the head's pattern. The amounts absorb attenuation, scatter, and uptake outside the brain.

    Where the skull's base takes up as much as the brain, the two show as one `egg`.
    """
    if not egg:
        whole = head_pattern(egg=True)
        return replace(whole, components=whole.components[:-1], gradients=whole.gradients[:-1])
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
    tissues = [brain, skull & ~brain, crown & ~skull, head & ~crown]
    fluid = -blurred(brain & _inside(grid, _FLUID), 7)
    striatum = sum(uptake(grid, part, side, 9) for part in _STRIATUM for side in SIDES)
    glands = [blurred(_inside(grid, [gland]), 9) for gland in _SALIVARY_GLANDS]
    below = [blurred(_inside(grid, [part]) & ~crown, 10) for part in _BELOW_THE_SKULL]
    unsigned = [*(blurred(tissue, 7) for tissue in tissues), fluid, striatum, *glands, *below]
    volumes = np.stack([*signed, *unsigned, blurred(_inside(grid, _EGG), 7)])
    chosen = (blurred(head, 12) > 0.04) & (np.indices(brain.shape) % 3 == 1).all(axis=0)
    return _pattern(grid, volumes, chosen, step, len(signed), points_per_blob=10)


@cache
def rough_head_pattern(*, egg: bool) -> Pattern:
    """Returns the head's pattern at a third of its points, which is quicker to fit."""
    whole = head_pattern(egg=egg)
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
    # The caudate's body shows only with its head, so that a lone head isn't taken for it.
    for head in (0, len(_STRIATUM)):
        parts[head + 1] = 0.6 * parts[head + 1] + parts[head]
    halo = gaussian_filter(whole, 6 / step)  # stands for scatter, and for a resolution other than the usual
    tissue = _inside(grid, _CEREBRUM + _HINDBRAIN) & ~_inside(grid, _FLUID)
    brain = gaussian_filter(tissue.astype(np.float32), _BLUR_MM / step)
    background = [np.ones_like(whole), up, back, up**2, back**2, left**2, halo - whole]
    chosen = (halo > 0.025) & (np.indices(whole.shape) % 2 == 1).all(axis=0)
    return _pattern(
        grid, np.stack([*background, brain, *parts]), chosen, step, len(background), points_per_blob=50
    )


@cache
def whole_striatum() -> np.ndarray:
    """Returns a healthy striatum at the points of its pattern. Its parts peak at 1."""
    points = tuple(striatum_pattern().points)
    return np.sum([uptake(points, part, side, _BLUR_MM) for side in SIDES for part in _STRIATUM], axis=0)


@cache
def reference_points() -> np.ndarray:
    """Returns points [3, n] of the cerebrum, clear of its surface, the ventricles and the striatum."""
    step = 5
    grid = grid_between((-50, -80, -80), (90, 120, 80), step)
    deep = gaussian_filter(_inside(grid, _CEREBRUM + _HINDBRAIN).astype(np.float32), 8 / step) > 0.9
    middle = _inside(grid, [((0, 10, 0), (38, 48, 54))])
    return points_of(grid, deep & _inside(grid, _CEREBRUM) & ~middle)


@cache
def landmarks() -> list[np.ndarray]:
    """Returns points [3, n] in the heads of the caudate, the thalamus, and the white matter above them."""
    grid = grid_between((-20, -30, -36), (44, 44, 36), 2)
    return [points_of(grid, _inside(grid, [part])) for part in _LANDMARKS]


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
