"""DICOM series: which files belong together, and the volume that they make."""

import zlib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import IO

import numpy as np
from pydicom import Dataset, dcmread, uid

from ..errors import InputError
from .dicom_frames import Frames, frames_of, image_type
from .limits import MAX_BYTES, MAX_VOXELS, check_limit
from .scan import Scan, reorient

_PLANAR = {"STATIC", "DYNAMIC", "GATED", "WHOLE BODY"}
_CAPTURES = {"SCREEN SAVE", "SCREENSHOT"}
_SAME_PLACE_MM = 0.05


def read_dataset(file: IO[bytes], header_only: bool = False) -> Dataset:
    """Reads a DICOM file, with or without a preamble, and refuses one that inflates beyond the limit."""
    _check_inflated_size(file)
    dataset = dcmread(file, force=True, stop_before_pixels=header_only)
    # A file without a preamble has no meta header either, and uses the default encoding.
    if "TransferSyntaxUID" not in dataset.file_meta:
        is_implicit = dataset.original_encoding[0]
        syntax = uid.ImplicitVRLittleEndian if is_implicit else uid.ExplicitVRLittleEndian
        dataset.file_meta.TransferSyntaxUID = syntax
    return dataset


def _check_inflated_size(file: IO[bytes]) -> None:
    """Refuses a deflated file that is too large: pydicom would inflate it all at once."""
    head = file.read(1024)
    meta_end = 144 + int.from_bytes(head[140:144], "little")
    if uid.DeflatedExplicitVRLittleEndian.encode() in head[:meta_end]:
        file.seek(meta_end)
        inflater, size = zlib.decompressobj(-zlib.MAX_WBITS), 0
        while not inflater.eof and (chunk := file.read(16384)):
            size += len(inflater.decompress(chunk))
            check_limit(size, MAX_BYTES, "bytes")
    file.seek(0)


def series_of(dataset: Dataset) -> str | None:
    """Returns the UID of the series that this file is a part of, or None if it stands alone."""
    is_whole = _frame_count(dataset) > 1 and dataset.get("Modality") != "MR"
    return None if is_whole or _why_no_volume(dataset) else str(dataset.get("SeriesInstanceUID", ""))


def read_series(datasets: Iterable[Dataset]) -> Scan:
    """Assembles the files of one series into a scan, or raises InputError if any frame is missing."""
    files = _one_series(list(datasets))
    check_limit(sum(file.Rows * file.Columns * _frame_count(file) for file in files), MAX_VOXELS, "voxels")
    # A file that was saved twice, as "MR001 (copy)", counts once.
    files = list({_identity(file): file for file in files}.values())
    files.sort(key=_number)
    voxels, steps = _stack([frames_of(file) for file in files])
    _check_complete(files, voxels)
    first = files[0]
    scan = reorient(
        voxels, steps, str(first.get("Modality") or ""), str(first.get("PatientID") or "").strip()
    )
    names = (str(first.get(keyword) or "").strip() for keyword in ("Manufacturer", "ManufacturerModelName"))
    scan = replace(scan, scanner=" ".join(filter(None, names)))
    is_reversed = first.get("PhotometricInterpretation") == "MONOCHROME1"
    return replace(scan, voxels=_with_dark_air(scan.voxels)) if is_reversed else scan


def _frame_count(dataset: Dataset) -> int:
    return int(dataset.get("NumberOfFrames") or 1)


def _number(dataset: Dataset) -> int:
    return int(dataset.get("InstanceNumber") or 0)


def _identity(dataset: Dataset) -> tuple[object, ...]:
    place = str(dataset.get("ImagePositionPatient"))
    return dataset.get("SOPInstanceUID"), _number(dataset), place, dataset.get("PixelData")


def _why_no_volume(dataset: Dataset) -> str | None:
    types = set(image_type(dataset))
    is_capture = str(dataset.get("SOPClassUID")).startswith(uid.SecondaryCaptureImageStorage)
    if types & {"TOMO", "GATED TOMO"}:
        return "it holds raw projections (TOMO), not a reconstructed volume"
    if dataset.get("Modality") == "NM" and types & _PLANAR:
        return "it is a planar image, not a volume"
    if not dataset.get("Rows") or not dataset.get("Columns"):
        return "it is a DICOM file without an image, or one that is cut short"
    if is_capture or types & _CAPTURES or dataset.get("SamplesPerPixel", 1) != 1:
        return "it is a screen capture, not a volume"
    return None


def _one_series(datasets: list[Dataset]) -> list[Dataset]:
    """Picks the one series. Single files give way to a series of several: they are inputs of their own."""
    series: dict[object, list[Dataset]] = defaultdict(list)
    for index, dataset in enumerate(datasets):
        if not _why_no_volume(dataset):
            key = series_of(dataset)
            series[index if key is None else key].append(dataset)
    if not series:
        raise InputError(_why_no_volume(datasets[0]) if datasets else "it holds no DICOM files")
    found = [files for files in series.values() if len(files) > 1] or list(series.values())
    if len(found) > 1:
        raise InputError(f"it holds {len(found)} DICOM series; give each a folder of its own")
    return found[0]


def _stack(parts: Sequence[Frames]) -> tuple[np.ndarray, np.ndarray]:
    """Returns the voxels as [t, slice, row, column], and the step along each of the last three axes."""
    first = parts[0]
    for part in parts:
        is_parallel = np.allclose([part.down, part.across], [first.down, first.across], atol=0.01)
        if part.pixels.shape[1:] != first.pixels.shape[1:] or not is_parallel:
            raise InputError("its files differ in size or orientation, so they make no volume")
    normal = np.cross(first.across, first.down)
    normal /= np.linalg.norm(normal) or 1
    depths = np.concatenate([part.positions @ normal for part in parts])
    if len(parts) > 1 and all(len(part.pixels) > 1 and _same_span(part, first, normal) for part in parts):
        # Motion correction moves each volume a little. They all stand on the first one's grid.
        depths = np.tile(first.positions @ normal, len(parts))
    slices, gap = _slice_numbers(depths)
    counts = np.bincount(slices)
    if counts.min() != counts.max():
        raise InputError("frames are missing: some slices have more time points than others")

    # The sort is stable, so frames without a time keep the order of their files.
    order = np.lexsort((np.concatenate([part.times for part in parts]), slices))
    frames = [frame for part in parts for frame in part.pixels]
    voxels = np.stack([frames[index] for index in order.reshape(len(counts), -1).T.flat])
    steps = np.column_stack([normal * gap, first.down, first.across])
    return voxels.reshape(-1, len(counts), *voxels.shape[1:]), steps


def _same_span(part: Frames, other: Frames, normal: np.ndarray) -> bool:
    if len(part.positions) != len(other.positions):
        return False
    moved = np.abs((part.positions - other.positions) @ normal).max()
    return bool(moved < np.ptp(other.positions @ normal) / 4)


def _slice_numbers(depths: np.ndarray) -> tuple[np.ndarray, float]:
    ordered = np.sort(depths)
    levels = ordered[np.diff(ordered, prepend=-np.inf) > _SAME_PLACE_MM]
    if len(levels) < 2:
        raise InputError("it is a single slice, not a volume; give the folder that holds the whole series")
    gaps = np.diff(levels)
    if gaps.max() > 1.25 * gaps.min():
        raise InputError(f"slices are missing: they lie from {gaps.min():.3g} to {gaps.max():.3g} mm apart")
    return np.searchsorted(levels, depths, side="right") - 1, float(gaps.mean())


def _check_complete(files: list[Dataset], voxels: np.ndarray) -> None:
    times, slices = voxels.shape[:2]
    if times > 1:
        for before, after in pairwise(map(_number, files)):
            if after == before:
                raise InputError(f"two of its files have InstanceNumber {after}, so their order is unknown")
            if after > before + 1:
                raise InputError(f"frames are missing: InstanceNumber jumps from {before} to {after}")
    for keyword, found, unit in (
        ("NumberOfTemporalPositions", times, "time points"),
        ("NumberOfSlices", slices, "slices"),
    ):
        expected = int(files[0].get(keyword) or 0)
        if found < expected:
            raise InputError(f"frames are missing: it has {found} of the {expected} {unit} in its header")


def _with_dark_air(voxels: np.ndarray) -> np.ndarray:
    """Inverts a MONOCHROME1 scan if its air is bright.

    MONOCHROME1 shows low values as white. Some writers invert the values to suit, and others don't.

    The air around the head tells which: it has the least signal.
    """
    low, high = float(voxels.min()), float(voxels.max())
    if np.median(voxels[..., [0, -1]]) <= (low + high) / 2:
        return voxels
    if voxels.dtype.kind == "i" and high - low > np.iinfo(voxels.dtype).max:
        voxels = voxels.astype(np.int64)
    return voxels.max() - voxels
