"""The grid and the length that a model's series must have."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ..errors import InputError
from ..forms import InputForm
from ..io import Scan, Source, read

_SPACING_TOLERANCE = 0.05


def read_series(source: Source) -> Scan:
    """Reads an fMRI time series, or raises InputError for any other input."""
    scan = read(source)
    if not isinstance(scan, Scan):
        raise InputError("it is a flat image, not an fMRI series")
    check_modality(scan.modality)
    if scan.form is not InputForm.TIME_SERIES:
        raise InputError(
            "it is one volume, not a time series. Give the whole series: its folder, or 4D NIfTI"
        )
    return scan


def check_modality(modality: str) -> None:
    """Raises InputError unless a scan may be MRI."""
    if modality not in ("MR", ""):
        raise InputError(f"its modality is {modality}, not MR")


@dataclass(frozen=True)
class Geometry:
    """The number of frames, the grid and the voxel size of a series."""

    frames: int
    grid: tuple[int, ...]  # z, y, x
    spacing: tuple[float, ...]  # z, y, x, in mm; empty where unknown

    @classmethod
    def of(cls, shape: tuple[int, ...], spacing: tuple[float, ...], first_frames: int | None = None) -> Self:
        """Returns the geometry of a series of `shape` [t, z, y, x], cut to `first_frames`."""
        frames, *grid = map(int, shape)
        return cls(min(frames, first_frames or frames), tuple(grid), tuple(map(float, spacing)))

    def describe_grid(self) -> str:
        """Returns the grid and the voxel size in words."""
        slices, rows, columns = self.grid
        size = "×".join(f"{mm:.3g}" for mm in self.spacing[::-1])
        return f"{slices} slices of {columns}×{rows} voxels" + (f" ({size} mm)" if size else "")

    def check(self, found: "Geometry", owner: str) -> None:
        """Raises InputError if `found` differs. `owner` says whose geometry this one is."""
        if found.grid != self.grid or not np.allclose(found.spacing, self.spacing, rtol=_SPACING_TOLERANCE):
            raise InputError(
                f"it has {found.describe_grid()}, and {owner} have {self.describe_grid()}. "
                "Its slices would show other anatomy: use series from one acquisition protocol"
            )
        # Pooled minima and maxima depend on the number of frames, so more is as wrong as fewer.
        if found.frames != self.frames:
            is_shorter = found.frames < self.frames
            fix = "Some of its files may be missing. If it is complete, train" if is_shorter else "Train"
            raise InputError(
                f"it has {found.frames} frames, and {owner} have {self.frames}. "
                f"{fix} with census.first_frames={min(found.frames, self.frames)}"
            )
