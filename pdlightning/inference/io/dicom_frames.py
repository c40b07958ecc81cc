"""The frames of one DICOM file: their real-world values, and where each lies."""

from dataclasses import dataclass

import numpy as np
from pydicom import Dataset, uid
from pydicom.pixels import pixel_array

from ..errors import InputError
from .dicom_kinds import find_tag, frame_count, is_mosaic, photopeak_window
from .jpeg_process import decode_jpeg

_PLAIN = (uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian)


@dataclass(frozen=True)
class Frames:
    """The decoded frames of one file, with their geometry."""

    pixels: np.ndarray  # [n, rows, columns]
    positions: np.ndarray  # [n, 3]: each frame's first pixel, in mm toward (left, back, head)
    down: np.ndarray  # the step from one row to the next, likewise
    across: np.ndarray  # the step from one column to the next
    note: str = ""  # which frames were left out


def frames_of(dataset: Dataset) -> Frames:
    """Decodes a file's frames to real-world values, and finds the position of each."""
    pixels = _stored_pixels(dataset).reshape(-1, dataset.Rows, dataset.Columns)
    if is_mosaic(dataset):
        return _mosaic_frames(dataset, pixels)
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
    orientation = find_tag(first, "PlaneOrientationSequence", "ImageOrientationPatient")
    spacing = find_tag(first, "PixelMeasuresSequence", "PixelSpacing")
    if orientation is None or spacing is None:
        raise InputError("its header gives no orientation or pixel size, so it can't be read as a volume")
    across, down = np.array(orientation, float).reshape(2, 3)

    positions = [find_tag([frame], "PlanePositionSequence", "ImagePositionPatient") for frame in own]
    if not own or any(position is None for position in positions):
        positions = list(_stepped_positions(dataset, first, across, down, len(pixels)))
    pixels = _rescaled(pixels, [_scale([frame, *common]) for frame in own] or [_scale(common)])
    kept, note = np.ones(len(pixels), bool), ""
    if (windows := _energy_windows(dataset)) is not None:
        number = photopeak_window(dataset, set(windows.tolist()))
        kept, note = windows == number, f"of its energy windows only number {number}, the photopeak, is read"
    steps = down * float(spacing[0]), across * float(spacing[1])
    return Frames(pixels[kept] if note else pixels, np.array(positions, float)[kept], *steps, note)


def _energy_windows(dataset: Dataset) -> np.ndarray | None:
    """Returns each frame's energy window, if the file has frames of several."""
    windows = np.atleast_1d(dataset.get("EnergyWindowVector") or [])
    return windows if len(windows) == frame_count(dataset) and np.ptp(windows) else None


def _stored_pixels(dataset: Dataset) -> np.ndarray:
    syntax = dataset.file_meta.TransferSyntaxUID
    if syntax in _PLAIN and (pixels := _plain_pixels(dataset)) is not None:
        return pixels
    if not any(name in dataset for name in ("PixelData", "FloatPixelData", "DoubleFloatPixelData")):
        raise InputError("its pixels are missing: the file is cut short, or only a header")
    is_jpeg = syntax.is_compressed and syntax != uid.RLELossless
    return decode_jpeg(dataset) if is_jpeg else pixel_array(dataset)


def _plain_pixels(dataset: Dataset) -> np.ndarray | None:
    """Returns the usual 16-bit pixels. pydicom gives the same, but its checks take ten times as long."""
    content, bits, signed = (dataset.get(name) for name in ("PixelData", "BitsStored", "PixelRepresentation"))
    size = 2 * dataset.Rows * dataset.Columns * frame_count(dataset)
    is_usual = dataset.get("BitsAllocated") == 16 and bits in range(1, 17) and signed in (0, 1)
    if not (is_usual and content and len(content) == size):
        return None
    unused = 16 - int(bits)  # these may hold anything, and a negative value needs its sign in them
    return np.frombuffer(content, "<i2" if signed else "<u2") << unused >> unused


def _mosaic_frames(dataset: Dataset, tiles: np.ndarray) -> Frames:
    from nibabel.nicom.dicomwrappers import wrapper_from_data

    mosaic = wrapper_from_data(dataset)
    if not mosaic.is_mosaic:
        raise InputError("it is a mosaic whose Siemens (CSA) header was removed; export it with private tags")
    if len(tiles) > 1:
        raise InputError("it holds several mosaics in one file; convert it to NIfTI")
    mosaic.get_pixel_array = lambda: tiles[0]  # or nibabel would decode them again, in this process
    pixels = np.moveaxis(mosaic.get_unscaled_data(), 2, 0)
    down, across, step, origin = mosaic.affine[:3].T
    positions = origin + np.outer(np.arange(len(pixels)), step)
    return Frames(_rescaled(pixels, [_scale([dataset])]), positions, down, across)


def _stepped_positions(
    dataset: Dataset, scopes: list[Dataset], across: np.ndarray, down: np.ndarray, count: int
) -> np.ndarray:
    """Places frames along row × column direction, by a spacing that may be negative (PS3.3 C.8.4.15)."""
    origin = find_tag(scopes, "PlanePositionSequence", "ImagePositionPatient")
    step = find_tag(scopes, "PixelMeasuresSequence", "SpacingBetweenSlices")
    step = step or find_tag(scopes, "PixelMeasuresSequence", "SliceThickness")
    if (count == 1 and origin is None) or (count > 1 and not step):
        raise InputError("its header doesn't say where its slices lie")
    if count == 1:
        return np.array([origin], float)
    numbers = np.atleast_1d(dataset.get("SliceVector") or [])
    indices = np.arange(count)
    if len(numbers) == count:
        indices = numbers - 1
    elif (windows := _energy_windows(dataset)) is not None:
        indices = np.array([(windows[:index] == windows[index]).sum() for index in indices])
    return np.array(origin or (0, 0, 0), float) + np.outer(indices * float(step), np.cross(across, down))


def _scale(scopes: list[Dataset]) -> tuple[float, float]:
    """Returns slope and intercept. A real-world mapping starts from stored values, so replaces a rescale."""
    for sequence, name in (
        ("RealWorldValueMappingSequence", "RealWorldValue"),
        ("PixelValueTransformationSequence", "Rescale"),
    ):
        slope, intercept = (find_tag(scopes, sequence, name + part) for part in ("Slope", "Intercept"))
        if (scale := (float(slope or 1), float(intercept or 0))) != (1, 0):
            return scale
    return 1, 0


def _rescaled(pixels: np.ndarray, scales: list[tuple[float, float]]) -> np.ndarray:
    if set(scales) == {(1, 0)}:
        return pixels
    slopes, intercepts = np.array(scales).T[:, :, None, None]
    return (pixels * slopes + intercepts).astype(np.float32)
