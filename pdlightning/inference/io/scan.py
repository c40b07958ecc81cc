"""A volume in one fixed orientation, whatever order its file used."""

from dataclasses import dataclass, field

import numpy as np

from ..errors import InputError
from ..forms import InputForm

DAT_MODALITIES = ("NM", "PT", "")  # what a DaT-SPECT volume may have


@dataclass(frozen=True, eq=False)
class Scan:
    """A scan's real-world values. z rises toward the head, y toward the back, x toward the patient's left."""

    voxels: np.ndarray = field(repr=False)  # [z, y, x], or [t, z, y, x] for a time series
    spacing: tuple[float, float, float]  # z, y, x, in mm
    modality: str = ""  # "NM", "PT", "MR"…; a NIfTI file doesn't say
    patient_id: str = field(default="", repr=False)
    scanner: str = ""  # its manufacturer and model, where a DICOM header names them
    notes: tuple[str, ...] = ()  # what was left out of it, and why

    @property
    def form(self) -> InputForm:
        """A volume or a time series."""
        return InputForm.of(self.voxels.shape)


def reorient(voxels: np.ndarray, steps: np.ndarray) -> Scan:
    """Flips and transposes voxels [t, i, j, k] into a Scan's orientation.

    The columns of `steps` say where i, j and k lead, in mm toward (left, back, head).
    """
    from nibabel.orientations import io_orientation

    if not np.isfinite(steps).all() or np.linalg.matrix_rank(steps) < 3:
        raise InputError("its header gives no usable orientation or voxel size")
    affine = np.eye(4)
    affine[:3, :3] = steps[::-1]
    nearest_axis, sign = io_orientation(affine).T
    order = np.argsort(nearest_axis)
    voxels = np.flip(voxels, tuple(1 + np.flatnonzero(sign < 0))).transpose(0, *(1 + order))
    voxels = np.ascontiguousarray(voxels[0] if len(voxels) == 1 else voxels, voxels.dtype.newbyteorder("="))
    z, y, x = (round(float(size), 4) for size in np.linalg.norm(steps, axis=0)[order])
    return Scan(voxels, (z, y, x))
