"""The volume that the files of a DICOM series make."""

import zlib
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import IO

import numpy as np
from pydicom import Dataset, dcmread, uid

from ..errors import InputError
from .dicom_frames import Frames, frames_of
from .dicom_kinds import Header, choose_series, find_tag, frame_count
from .dicom_slices import parse_slice
from .dicom_times import arrange, instance_number
from .limits import LARGEST_SLICE, MAX_BYTES, MAX_VOXELS, check_limit
from .scan import Scan, reorient

_SAME_PLACE_MM = 0.05


def read_dataset(file: IO[bytes], header_only: bool = False) -> Dataset:
    """Reads a DICOM file, with or without a preamble, and refuses one that inflates beyond the limit."""
    start = file.read(LARGEST_SLICE)
    if len(start) < LARGEST_SLICE and (small := parse_slice(start, header_only)) is not None:
        return small
    file.seek(0)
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


def read_series(datasets: Iterable[Dataset]) -> Scan:
    """Assembles the one series among the files into a scan, or raises InputError if it has a gap."""
    given = list(datasets)
    files = [given[index] for index in choose_series(dict(enumerate(map(Header.of, given))))]
    check_limit(sum(file.Rows * file.Columns * frame_count(file) for file in files), MAX_VOXELS, "voxels")
    # A file that was saved twice, as "MR001 (copy)", counts once.
    files = sorted({_identity(file): file for file in files}.values(), key=instance_number)
    _check_one_echo(files)

    last = max(files, key=lambda file: (file.get("TemporalPositionIdentifier") or 0, instance_number(file)))
    others = [file for file in files if file is not last]
    parts = {id(file): frames_of(file) for file in others}
    try:
        parts[id(last)] = frames_of(last)
    except (InputError, ValueError):
        # A copy that was broken off ends inside a file. A time series can do without that one.
        with suppress(InputError):
            if others and (scan := _assemble(others, list(parts.values()))).voxels.ndim == 4:
                note = (
                    f"its last file is cut short, so only the first {len(scan.voxels)} time points are read"
                )
                return replace(scan, notes=(note,))
        raise
    return _assemble(files, [parts[id(file)] for file in files])


def _identity(dataset: Dataset) -> tuple[object, ...]:
    place = str(dataset.get("ImagePositionPatient"))
    name = dataset.get_item("SOPInstanceUID")  # as bytes, since pydicom takes long to check a UID
    return name and name.value, instance_number(dataset), place, dataset.get("PixelData")


def _check_one_echo(files: Sequence[Dataset]) -> None:
    """Echoes lie where time points would."""
    if files[0].get("Modality") != "MR":
        return
    frames = [frame for file in files for frame in file.get("PerFrameFunctionalGroupsSequence") or []]
    echoes = {file.get("EchoTime") for file in files if not frames}
    echoes |= {find_tag([frame], "MREchoSequence", "EffectiveEchoTime") for frame in frames}
    if (count := len({float(echo) for echo in echoes if echo})) > 1:
        raise InputError(f"it holds {count} echoes; convert it to NIfTI, and keep one echo or combine them")


def _assemble(files: Sequence[Dataset], parts: Sequence[Frames]) -> Scan:
    first = files[0]
    slices, steps = _grid(parts)
    if first.get("Modality") == "NM" and np.bincount(slices).min() > 1:
        raise InputError("it holds several volumes, such as gates or reconstructions; export one alone")
    order, note = arrange(files, [len(part.pixels) for part in parts], slices)
    _check_slice_count(first, order.shape[1])
    frames = [frame for part in parts for frame in part.pixels]
    voxels = np.stack([frames[index] for index in order.flat]).reshape(*order.shape, *frames[0].shape)
    scan = reorient(voxels, steps)
    if first.get("PhotometricInterpretation") == "MONOCHROME1":
        scan = replace(scan, voxels=_with_dark_air(scan.voxels))

    def text(keyword: str) -> str:
        return str(first.get(keyword) or "").strip()

    return replace(
        scan,
        modality=text("Modality"),
        patient_id=text("PatientID"),
        scanner=f"{text('Manufacturer')} {text('ManufacturerModelName')}".strip(),
        notes=tuple(filter(None, (note, parts[0].note))),
    )


def _grid(parts: Sequence[Frames]) -> tuple[np.ndarray, np.ndarray]:
    """Returns each frame's slice number, and the steps from slice to slice, row to row and along a row."""
    first = parts[0]
    are_parallel = np.allclose(
        [[part.down, part.across] for part in parts], [first.down, first.across], atol=0.01
    )
    if len({part.pixels.shape[1:] for part in parts}) > 1 or not are_parallel:
        raise InputError("its files differ in size or orientation, so they make no volume")
    normal = np.cross(first.across, first.down)
    normal /= np.linalg.norm(normal) or 1
    depths = [part.positions @ normal for part in parts]
    if len(first.pixels) > 1:
        # Motion correction moves each volume a little. They all stand on the first one's grid.
        pairs = zip(parts, depths, strict=True)
        depths = [depths[0] if _same_span(part, first, normal) else own for part, own in pairs]
    slices, gap = _slice_numbers(np.concatenate(depths))
    return slices, np.column_stack([normal * gap, first.down, first.across])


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


def _check_slice_count(file: Dataset, found: int) -> None:
    expected = int(file.get("NumberOfSlices") or 0)
    if found < expected:
        raise InputError(f"frames are missing: it has {found} of the {expected} slices in its header")
    if file.get("Modality") == "NM" and 1 < expected < found == frame_count(file) and not found % expected:
        raise InputError(f"it holds {found // expected} volumes of {expected} slices; export one alone")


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
