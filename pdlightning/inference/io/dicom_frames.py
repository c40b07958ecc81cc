"""The frames of one DICOM file: their real-world values, and where each lies."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from pydicom import Dataset, uid
from pydicom.pixels import pixel_array

from ..errors import InputError
from .jpeg_process import decode_jpeg


@dataclass(frozen=True)
class Frames:
    """The decoded frames of one file, with their geometry."""

    pixels: np.ndarray  # [n, rows, columns]
    positions: np.ndarray  # [n, 3]: each frame's first pixel, in mm toward (left, back, head)
    down: np.ndarray  # the step from one row to the next, likewise
    across: np.ndarray  # the step from one column to the next
    times: list[int]  # each frame's place in time, or 0


def frames_of(dataset: Dataset) -> Frames:
    """Decodes a file's frames to real-world values, and finds the position and time of each."""
    pixels = _stored_pixels(dataset).reshape(-1, dataset.Rows, dataset.Columns)
    if "MOSAIC" in image_type(dataset):
        return _mosaic_frames(dataset, pixels[0])
    # Each type of object keeps its geometry elsewhere. The most specific one wins.
    common = [
        *dataset.get("SharedFunctionalGroupsSequence", [])[:1],
        dataset,
        *dataset.get("DetectorInformationSequence", [])[:1],
    ]
    own = list(dataset.get("PerFrameFunctionalGroupsSequence", []))
    if own and len(own) != len(pixels):
        raise InputError(f"frames are missing: it describes {len(own)} and holds {len(pixels)}")

    first = own[:1] + common
    orientation = _find(first, "PlaneOrientationSequence", "ImageOrientationPatient")
    spacing = _find(first, "PixelMeasuresSequence", "PixelSpacing")
    if orientation is None or spacing is None:
        raise InputError("its header gives no orientation or pixel size, so it can't be read as a volume")
    across, down = np.array(orientation, float).reshape(2, 3)

    positions = [_find([frame], "PlanePositionSequence", "ImagePositionPatient") for frame in own]
    if not own or any(position is None for position in positions):
        positions = list(_stepped_positions(dataset, first, np.cross(across, down), len(pixels)))
    times = [_find([frame], "FrameContentSequence", "TemporalPositionIndex") or 0 for frame in own]
    return Frames(
        _rescaled(pixels, [_scale([frame, *common]) for frame in own] or [_scale(common)]),
        np.array(positions, float),
        down * float(spacing[0]),
        across * float(spacing[1]),
        times or [0] * len(pixels),
    )


def image_type(dataset: Dataset) -> list[str]:
    """Returns the values of ImageType, in upper case."""
    values = dataset.get("ImageType") or []
    return [value.strip().upper() for value in ([values] if isinstance(values, str) else values)]


def _stored_pixels(dataset: Dataset) -> np.ndarray:
    if not any(name in dataset for name in ("PixelData", "FloatPixelData", "DoubleFloatPixelData")):
        raise InputError("its pixels are missing: the file is cut short, or only a header")
    syntax = dataset.file_meta.TransferSyntaxUID
    return (
        decode_jpeg(dataset) if syntax.is_compressed and syntax != uid.RLELossless else pixel_array(dataset)
    )


def _mosaic_frames(dataset: Dataset, tiles: np.ndarray) -> Frames:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # nibabel calls its DICOM readers experimental
        from nibabel.nicom.dicomwrappers import wrapper_from_data

    mosaic = wrapper_from_data(dataset)
    if not mosaic.is_mosaic:
        raise InputError("it is a mosaic whose Siemens (CSA) header was removed; export it with private tags")
    mosaic.get_pixel_array = lambda: tiles  # or nibabel would decode them again, in this process
    pixels = np.moveaxis(mosaic.get_unscaled_data(), 2, 0)
    down, across, step, origin = mosaic.affine[:3].T
    positions = origin + np.outer(np.arange(len(pixels)), step)
    return Frames(_rescaled(pixels, [_scale([dataset])]), positions, down, across, [0] * len(pixels))


def _find(scopes: list[Dataset], sequence: str, keyword: str) -> Any:
    """Returns an attribute's first value, from a functional group's sequence or from the dataset itself."""
    for place in scopes:
        value = (place.get(sequence) or [place])[0].get(keyword)
        if value is not None and value != "":
            return value
    return None


def _stepped_positions(dataset: Dataset, scopes: list[Dataset], normal: np.ndarray, count: int) -> np.ndarray:
    """Places frames along row × column direction, by a spacing that may be negative (PS3.3 C.8.4.15)."""
    origin = _find(scopes, "PlanePositionSequence", "ImagePositionPatient")
    step = _find(scopes, "PixelMeasuresSequence", "SpacingBetweenSlices")
    step = step or _find(scopes, "PixelMeasuresSequence", "SliceThickness")
    if (count == 1 and origin is None) or (count > 1 and not step):
        raise InputError("its header doesn't say where its slices lie")
    numbers = np.atleast_1d(dataset.get("SliceVector") or [])
    indices = numbers - 1 if count > 1 and len(numbers) == count else np.arange(count)
    return np.array(origin or (0, 0, 0), float) + np.outer(indices * float(step or 0), normal)


def _scale(scopes: list[Dataset]) -> tuple[float, float]:
    """Returns slope and intercept. A real-world mapping starts from stored values, so replaces a rescale."""
    for sequence, name in (
        ("RealWorldValueMappingSequence", "RealWorldValue"),
        ("PixelValueTransformationSequence", "Rescale"),
    ):
        slope, intercept = (_find(scopes, sequence, name + part) for part in ("Slope", "Intercept"))
        if (scale := (float(slope or 1), float(intercept or 0))) != (1, 0):
            return scale
    return 1, 0


def _rescaled(pixels: np.ndarray, scales: list[tuple[float, float]]) -> np.ndarray:
    if set(scales) == {(1, 0)}:
        return pixels
    slopes, intercepts = np.array(scales).T[:, :, None, None]
    return (pixels * slopes + intercepts).astype(np.float32)
