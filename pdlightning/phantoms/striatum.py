"""A model of a DaT-SPECT scan of the head. `scan_of` is registered to the template, as PPMI's are.

Positions are MNI millimetres: x to the side, y to the front, z up.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from pdlightning.phantoms.writing import Person

# Counts are drawn on a scanner's 4 mm grid, and then resampled to the template's 2 mm.
_Z = np.arange(-72, 109, 4, dtype=np.float32)
_Y = np.arange(90, -127, -4, dtype=np.float32)
_X = np.arange(-90, 91, 4, dtype=np.float32)

# One side's striatum as a chain of blobs: x, y, z, width, uptake, and how early disease reaches it.
_STRIATUM = np.array(
    [
        (11, 15, 8, 5.0, 2.3, 0.45),  # head of the caudate
        (13, 9, 14, 4.6, 1.7, 0.5),
        (21, 10, 7, 4.8, 1.8, 0.8),  # anterior putamen
        (25, 3, 9, 4.8, 1.9, 1.15),
        (28, -5, 10, 4.6, 1.9, 1.45),
        (29, -13, 10, 4.2, 1.7, 1.7),  # posterior putamen
    ]
)
_SALIVARY_GLAND = (52, -8, -54, 8.0)
# The mean and spread of the loss that disease adds to everybody's own.
_LOSS = {"PD": (0.5, 0.13), "SWEDD": (0.05, 0.03), "Control": (0.0, 0.0)}
_OWN_LOSS_SPREAD = 0.11
_LOSS_PER_VISIT = 0.08  # as a share of what disease has taken already


@dataclass(frozen=True)
class Anatomy:
    """A person's head and striatum, which all their scans share."""

    head: np.ndarray  # half axes: x, y, z
    blobs: np.ndarray  # [side, blob, (x, y, z, width, uptake)], before any loss
    own_loss: float
    disease: float
    side_shares: np.ndarray  # of the loss: one side is hit harder
    gland: float


def anatomy_of(person: Person, effect: float) -> Anatomy:
    """Samples a person's anatomy. Only `disease` depends on the group."""
    rng = person.random(0)
    blobs = np.stack([_STRIATUM[:, :5] * (side, 1, 1, 1, 1) for side in (-1, 1)])
    blobs[..., :3] = blobs[..., :3] * rng.normal(1, 0.035, 3) + rng.normal(0, 0.5, (2, 6, 3))
    blobs[..., 4] *= rng.lognormal(0, 0.1) * rng.lognormal(0, 0.04, (2, 6))
    mean, spread = _LOSS[person.group]
    return Anatomy(
        head=np.array([70, 88, 72]) * rng.normal(1, 0.025, 3),
        blobs=blobs,
        own_loss=rng.normal(0, _OWN_LOSS_SPREAD),
        disease=effect * max(0, mean + spread * rng.normal()),
        side_shares=rng.permutation([1, rng.uniform(0.5, 0.85)]),
        gland=rng.uniform(2, 9),
    )


def scan_of(anatomy: Anatomy, visit: int, rng: np.random.Generator, planes: range = range(91)) -> np.ndarray:
    """Simulates one visit's scan, as int16 [91, 109, 91] indexed like `Scan.voxels`, or some planes of it."""
    from scipy.ndimage import gaussian_filter

    turn, shift = np.radians(rng.normal(0, 2.5)), rng.normal(0, 1.2, 3)
    rotation = np.array([[np.cos(turn), -np.sin(turn), 0], [np.sin(turn), np.cos(turn), 0], [0, 0, 1]])

    blobs = np.concatenate([striatal_blobs(anatomy, visit), gland_blobs(anatomy)])
    blobs[:, :3] = blobs[:, :3] @ rotation.T + shift

    x, y = _X[None, :] - shift[0], _Y[:, None] - shift[1]
    x, y = rotation[0, 0] * x + rotation[1, 0] * y, rotation[0, 1] * x + rotation[1, 1] * y
    head = head_activity(anatomy.head, x, y, (_Z - shift[2])[:, None, None])[0]
    activity = head + 2 * blob_activity(blobs, _Z, _Y, _X)
    dose = rng.uniform(14, 26)
    counts = rng.poisson(activity * dose).astype(np.float32)
    gain = 60 * rng.lognormal(0, 0.3) / dose
    blur = rng.uniform(0.8, 1.05)
    slab = gaussian_filter(counts, blur, axes=[0])[planes.start // 2 : planes.stop // 2 + 1]
    voxels = _doubled(gaussian_filter(slab, blur, axes=[1, 2]) * np.float32(gain))
    return voxels[planes.start % 2 :][: len(planes)].astype(np.int16)


def striatal_blobs(anatomy: Anatomy, visit: int) -> np.ndarray:
    """Returns the striatum after its loss, as rows of x, y, z, width and uptake."""
    loss = anatomy.own_loss + anatomy.disease * (1 + _LOSS_PER_VISIT * visit)
    blobs = anatomy.blobs.copy()
    blobs[..., 4] *= (1 - loss * np.outer(anatomy.side_shares, _STRIATUM[:, 5])).clip(0.04, 1.25)
    return blobs.reshape(-1, 5)


def gland_blobs(anatomy: Anatomy) -> np.ndarray:
    """Returns the two salivary glands, in the same form."""
    return np.array([(side * _SALIVARY_GLAND[0], *_SALIVARY_GLAND[1:], anatomy.gland) for side in (-1, 1)])


def projections_of(volume: np.ndarray, views: int = 60) -> np.ndarray:
    """Returns what the camera records before reconstruction, as int16 [views, 46, 55]."""
    from scipy.ndimage import rotate

    coarse = volume[::-2, ::2, ::2].astype(np.float32)
    angles = np.linspace(0, 360, views, endpoint=False)
    sums = [rotate(coarse, angle, (1, 2), reshape=False, order=0).mean(axis=2) for angle in angles]
    return np.array(sums).astype(np.int16)


def head_activity(half_axes: np.ndarray, x: Any, y: Any, z: Any) -> tuple[np.ndarray, np.ndarray]:
    """Returns the unspecific uptake at these points, and their radius as a share of the brain's.

    The uptake is 1 in the brain, and less in the ventricles, the scalp and the neck.
    """
    across = (x / half_axes[0]) ** 2 + ((y + 17) / half_axes[1]) ** 2
    radius = np.sqrt(across + ((z - 8) / half_axes[2]) ** 2)
    ventricles = np.exp(-((x / 10) ** 2 + ((y + 14) / 26) ** 2)) * np.exp(-(((z - 20) / 10) ** 2))
    tissue = np.where(radius < 1.1, 0.35, 0)
    tissue[(z < 8) & (across < 0.75)] = 0.4  # the neck
    tissue[radius < 0.97] = 1
    return np.subtract(tissue, 0.45 * ventricles, out=tissue, where=radius < 1), radius


def blob_activity(blobs: np.ndarray, zs: np.ndarray, ys: np.ndarray, xs: np.ndarray) -> np.ndarray:
    """Returns the sum of Gaussian blobs on the grid with these axes."""
    x, y, z, width, uptake = blobs.T[:, :, None]
    along_z, along_y, along_x = (
        np.exp(-0.5 * ((axis - centre) / width) ** 2) for axis, centre in ((zs, z), (ys, y), (xs, x))
    )
    return np.einsum("bzy,bx->zyx", (uptake * along_z)[:, :, None] * along_y[:, None, :], along_x)


def _doubled(volume: np.ndarray) -> np.ndarray:
    """Interpolates linearly to twice the resolution."""
    for axis in (2, 1, 0):
        shape = list(volume.shape)
        shape[axis] = 2 * shape[axis] - 1
        finer = np.empty(shape, volume.dtype)
        source, target = np.moveaxis(volume, axis, 0), np.moveaxis(finer, axis, 0)
        target[::2], target[1::2] = source, (source[:-1] + source[1:]) / 2
        volume = finer
    return volume
