"""Aligns a DaT-SPECT scan to the template, whatever its grid, voxel size, position and tilt."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy.ndimage import affine_transform, map_coordinates

from ..blas import one_blas_thread
from ..io import Scan
from ..sharing import shared
from .refusals import check_finding, check_kind, is_clear
from .registration import angle_of
from .search import Finding, Head, find_head, find_striatum, fit_unturned
from .template import STRIATUM_CENTRE, TEMPLATE_GRID, VOXEL_MM, is_on_template_grid, reference_points

__all__ = ["STRIATUM_CENTRE", "AlignedScan", "align"]

# Registered scans have their striatum between MNI's height and PPMI's, and a few mm and degrees of jitter.
_TEMPLATE_HEIGHTS_MM = (-7, 2)
_TEMPLATE_JITTER_MM, _TEMPLATE_JITTER_DEGREES = 8, 12


@dataclass(frozen=True, eq=False)
class AlignedScan:
    """A scan with the rigid transform that brings it onto the template."""

    scan: Scan
    rotation: np.ndarray = field(repr=False)  # [3, 3]; its columns are the template's axes, in the scan's
    centre: np.ndarray  # the striatum's, in mm (z, y, x) from the scan's first voxel
    size: np.ndarray  # the striatum's, relative to the template's, along its axes. `voxels` keeps it
    reference: float  # the mean of the cerebrum away from the striatum, in the units of `voxels`
    fit: float  # the share of the variance around the striatum that the template explains, from 0 to 1

    @cached_property
    def transform(self) -> np.ndarray:
        """The 4×4 matrix that takes a voxel (z, y, x) of the template to a voxel of the scan."""
        linear = self.rotation * VOXEL_MM
        rows = np.column_stack([linear, self.centre - linear @ STRIATUM_CENTRE])
        return np.vstack([rows / np.array(self.scan.spacing)[:, None], [0, 0, 0, 1]])

    @cached_property
    def voxels(self) -> np.ndarray:
        """The scan on the template's grid, as float32 [91, 109, 91]. It is 0 outside the field of view."""
        return affine_transform(self.scan.voxels, self.transform, 0, TEMPLATE_GRID, np.float32, order=1)

    def slice(self, z: int) -> np.ndarray:
        """Returns `voxels[z]`, without resampling the other slices."""
        linear, offset = self.transform[:3, :3], self.transform[:3] @ (z, 0, 0, 1)
        shape = (1, *TEMPLATE_GRID[1:])
        return affine_transform(self.scan.voxels, linear, offset, shape, np.float32, order=1)[0]

    def at(self, points: np.ndarray, outside: str = "nearest") -> np.ndarray:
        """Returns the scan's values at points [3, …], in mm from the striatum's centre on the template.

        `outside` is SciPy's mode for points beyond the field of view.
        """
        with one_blas_thread():
            indices = ((points.T @ self.rotation.T + self.centre) / self.scan.spacing).T
        return map_coordinates(self.scan.voxels, indices, np.float64, order=1, mode=outside)

    @property
    def tilt(self) -> float:
        """The angle in degrees by which the head is turned in the scan."""
        return angle_of(self.rotation)

    @property
    def was_on_template(self) -> bool:
        """Whether the scan came registered to the template, as PPMI's are."""
        on_grid = is_on_template_grid(self.scan.voxels.shape, self.scan.spacing)
        return on_grid and _is_in_place(self.centre, self.rotation)


@shared
@one_blas_thread()
def align(scan: Scan) -> AlignedScan:
    """Finds the striatum in a scan. Raises InputError, with the cause, if it is no usable DaT-SPECT scan."""
    check_kind(scan)
    head = find_head(scan)
    found = _find_in_place(scan, head) or find_striatum(head)
    brain = head.detail.at(found.head.pose.place(reference_points()))
    check_finding(scan, found, brain)
    reference = head.level * float(np.nanmean(brain))
    pose = found.striatum.pose
    return AlignedScan(scan, pose.rotation, pose.centre, pose.scale, reference, found.striatum.explained)


def _find_in_place(scan: Scan, head: Head) -> Finding | None:
    """Returns the fit of a scan that is plainly on the template, and so needs no search."""
    if not is_on_template_grid(scan.voxels.shape, scan.spacing):
        return None
    found = fit_unturned(head)
    in_place = all(_is_in_place(fit.pose.centre, fit.pose.rotation) for fit in (found.head, found.striatum))
    return found if in_place and is_clear(found.striatum, level=1) else None


def _is_in_place(centre: np.ndarray, rotation: np.ndarray) -> bool:
    shift = centre - VOXEL_MM * np.array(STRIATUM_CENTRE)
    shift[0] -= np.clip(shift[0], *_TEMPLATE_HEIGHTS_MM)
    return bool(np.linalg.norm(shift) < _TEMPLATE_JITTER_MM and angle_of(rotation) < _TEMPLATE_JITTER_DEGREES)
