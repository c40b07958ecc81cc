"""Fits a pattern of the template to a volume, by Gauss-Newton steps."""

import math
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from scipy.ndimage import gaussian_filter, map_coordinates

from .template import Pattern

_SMALL_STEP = np.repeat([0.15, 0.004, 0.004], 3)  # in mm, radians and log scale. It ends a fit


@dataclass(frozen=True, eq=False)
class Volume:
    """Voxels with their place in the scan, in mm from the scan's first voxel."""

    voxels: np.ndarray = field(repr=False)
    spacing: np.ndarray
    origin: np.ndarray

    def binned(self, mm: float) -> Self:
        """Returns the means over blocks of about this size."""
        factors = np.clip(np.round(mm / self.spacing), 1, self.voxels.shape).astype(int)
        voxels = self.voxels
        for axis, factor in enumerate(factors):
            planes = np.moveaxis(voxels, axis, 0)
            end = len(planes) // factor * factor
            total = planes[:end:factor].astype(np.float32)
            for start in range(1, factor):
                total += planes[start:end:factor]
            voxels = np.moveaxis(total, 0, axis)
        voxels /= factors.prod()
        return type(self)(voxels, self.spacing * factors, self.origin + self.spacing * (factors - 1) / 2)

    def cropped(self, low: np.ndarray, high: np.ndarray) -> Self:
        """Returns the part between two corners, which are in mm."""
        first, last = (
            np.rint((corner - self.origin) / self.spacing).clip(0).astype(int) for corner in (low, high)
        )
        box = tuple(map(slice, first, last + 1))
        return replace(self, voxels=self.voxels[box], origin=self.origin + first * self.spacing)

    def smoothed(self, mm: float, mode: str = "nearest") -> Self:
        """Returns the volume under a Gaussian filter with this σ."""
        voxels = gaussian_filter(self.voxels, mm / self.spacing, mode=mode, truncate=2.5)
        return replace(self, voxels=voxels)

    def at(self, positions: np.ndarray) -> np.ndarray:
        """Returns the values at positions [3, n], interpolated linearly, and NaN outside the volume."""
        indices = (positions - self.origin[:, None]) / self.spacing[:, None]
        return map_coordinates(self.voxels, indices, np.float64, order=1, cval=np.nan)


@dataclass(frozen=True, eq=False)
class Pose:
    """Where the template lies in a scan."""

    rotation: np.ndarray  # [3, 3]; its columns are the template's axes
    centre: np.ndarray  # the striatum's, in mm
    scale: np.ndarray  # along the template's axes

    def place(self, points: np.ndarray) -> np.ndarray:
        """Returns the positions in the scan of the template's points [3, n]."""
        return (self.rotation * self.scale) @ points + self.centre[:, None]

    def moved(self, step: np.ndarray) -> Self:
        """Returns the pose after a step: a shift, a rotation vector and log scales, along its own axes."""
        shift, turn, growth = step.reshape(3, 3)
        rotation = self.rotation @ rotation_by(turn)
        return type(self)(rotation, self.centre + self.rotation @ shift, self.scale * np.exp(growth))

    def step_to(self, other: Self) -> np.ndarray:
        """Returns the step that leads to another pose."""
        relative = self.rotation.T @ other.rotation
        turn = (relative - relative.T)[[2, 0, 1], [1, 2, 0]] / (2 * _sinc(math.radians(angle_of(relative))))
        shift = self.rotation.T @ (other.centre - self.centre)
        return np.concatenate([shift, turn, np.log(other.scale / self.scale)])


@dataclass(frozen=True, eq=False)
class Match:
    """A pattern as it was fitted to a volume."""

    pose: Pose
    amounts: np.ndarray  # of each component
    values: np.ndarray = field(repr=False)  # the volume at the pattern's points; NaN outside it
    residuals: np.ndarray = field(repr=False)
    cost: float  # the negative log of its posterior, up to a constant
    covariance: np.ndarray = field(repr=False)  # [9, 9], of the step that would lead to the true pose

    @property
    def explained(self) -> float:
        """The share of the volume's variance that the pattern explains."""
        seen = np.isfinite(self.values)
        variance = self.values[seen].var() if seen.any() else 0
        return float(1 - self.residuals[seen].var() / variance) if variance > 1e-9 else 0


def register(
    volume: Volume,
    pattern: Pattern,
    start: Pose,
    expected: Pose,
    covariance: np.ndarray,
    outlier: float = np.inf,
    steps: int = 25,
) -> Match:
    """Finds the pose near `start` in which the pattern fits the volume best.

    `covariance` says how long a step from the `expected` pose may be. It decides where the volume shows
    little. Residuals beyond `outlier`, such as a gland's, count less and less.
    """
    components, count = pattern.components, pattern.points.shape[1]
    pose, weights, precision = start, np.ones(count), np.linalg.inv(covariance)
    # The amounts are solved for along with the step, since a change of one can mimic a shift.
    rows, gram = np.vstack([np.empty((9, count)), components]), pattern.gram
    for steps_left in reversed(range(steps)):
        values = volume.at(pose.place(pattern.points))
        seen = np.isfinite(values)
        known, lost = np.where(seen, values, 0), np.flatnonzero(~seen & (weights > 0))
        gram = gram - (components[:, lost] * weights[lost]) @ components[:, lost].T
        amounts = _amounts(gram, components @ (weights * known), pattern.signed)
        residuals = known - amounts @ components
        weights = seen / (1 + (residuals / outlier) ** 2)

        _write_derivatives(pattern, amounts, pose, rows)
        scaled = rows * np.sqrt(weights)
        normal, used = scaled @ scaled.T, np.flatnonzero(np.concatenate([np.ones(9), amounts]))
        gram, normal = normal[9:, 9:], normal[used][:, used]
        noise = pattern.points_per_blob * (weights @ residuals**2 + 1e-3) / (weights.sum() + 1)
        prior, pull = 1e-6 * np.eye(len(used)), pose.step_to(expected)
        prior[:9, :9] = noise * precision
        normal += prior
        step = np.linalg.solve(normal, prior[:, :9] @ pull - (rows @ (weights * residuals))[used])[:9]
        if not steps_left or (np.abs(step) < _SMALL_STEP).all():
            break
        pose = pose.moved(step)

    variance = values[seen].var() if seen.any() else 0
    misfit = count / pattern.points_per_blob * np.log(noise / (variance + 1e-6))
    cost, spread = float(misfit + pull @ precision @ pull) / 2, noise * np.linalg.inv(normal)[:9, :9]
    return Match(pose, amounts, values, np.where(seen, residuals, np.nan), cost, spread)


def rotation_by(vector: np.ndarray) -> np.ndarray:
    """Returns a rotation vector's matrix. Importing SciPy's Rotation would slow a model's start."""
    z, y, x = vector.tolist()
    angle, cross = math.hypot(z, y, x), np.array([[0, -x, y], [x, 0, -z], [-y, z, 0]])
    return np.eye(3) + _sinc(angle) * cross + _sinc(angle / 2) ** 2 / 2 * cross @ cross


def angle_of(rotation: np.ndarray) -> float:
    """Returns the angle of a rotation matrix, in degrees."""
    return math.degrees(math.acos(np.minimum(np.maximum((rotation.trace() - 1) / 2, -1), 1)))


def _sinc(radians: float) -> float:
    return math.sin(radians) / radians if radians else 1


def _amounts(gram: np.ndarray, target: np.ndarray, signed: int) -> np.ndarray:
    """Returns the least-squares amounts of a pattern's components, without those that would be negative."""
    gram, target = gram + 1e-4 * np.eye(len(gram)), target.copy()
    while True:
        amounts = np.linalg.solve(gram, target)
        lowest = signed + amounts[signed:].argmin()
        if amounts[lowest] >= 0:
            return amounts
        gram[lowest] = gram[:, lowest] = target[lowest] = 0
        gram[lowest, lowest] = 1


def _write_derivatives(pattern: Pattern, amounts: np.ndarray, pose: Pose, rows: np.ndarray) -> None:
    """Puts into nine rows how the volume's values change with a step. The pattern's gradient has no noise."""
    gradient = (amounts @ pattern.gradients.reshape(len(amounts), -1)).reshape(3, -1) / pose.scale[:, None]
    points = pattern.points * pose.scale[:, None]
    rows[:3], rows[6:9] = gradient, points * gradient
    for row, (first, second) in enumerate([(1, 2), (2, 0), (0, 1)], 3):
        rows[row] = points[first] * gradient[second] - points[second] * gradient[first]
