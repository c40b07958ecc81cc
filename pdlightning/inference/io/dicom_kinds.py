"""What a DICOM file shows, by its header, and which series of several is the scan."""

import re
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self, TypeVar

from pydicom import Dataset, uid

from ..errors import InputError
from .scan import DAT_MODALITIES

K = TypeVar("K")

_PLANAR = {"STATIC", "DYNAMIC", "GATED", "WHOLE BODY"}
_CAPTURES = {"SCREEN SAVE", "SCREENSHOT"}
_LOCALISERS = {"LOCALIZER", "SCOUT", "TOPOGRAM"}
_PROJECTED = {"MIP", "REPROJECTION", "PROJECTION IMAGE"}
_NO_MAGNITUDE = {"P", "PHASE", "PHASE MAP", "R", "REAL", "I", "IMAGINARY"}
_MAP_NAME = re.compile(r"(?<![A-Z])(MU|U|ATT|ATTEN|ATTENUATION)[-_ ]?MAP", re.I)
# "Corrected with the mu map" describes an emission scan.
_USES_A_MAP = re.compile(r"CORR|WITH|USING", re.I)
_IODINE_KEV, _TECHNETIUM_KEV = 159, 140.5
# Files that differ in one of these are not one series, whatever their UID says.
_SERIES_TAGS = ("Modality", "PatientID", "ReconstructionMethod", "ConvolutionKernel", "CorrectedImage")

SPLIT_EXPORT = (
    "Some Siemens exports (MFSPLIT) save each time point as a series of its own: "
    "export such a scan again as enhanced DICOM, or convert it to one 4D NIfTI file"
)


@dataclass(frozen=True, slots=True)
class Header:
    """What it takes to sort a file into its series."""

    problem: str | None  # why it is no part of a volume
    series: Hashable = None  # None for a file that stands alone
    modality: str = ""
    is_slice: bool = False
    position: str = ""
    echo: str = ""
    time_points: int = 1  # in this file
    planned_time_points: int = 0

    @classmethod
    def of(cls, dataset: Dataset) -> Self:
        """Summarises a file's header."""
        if problem := _why_no_volume(dataset):
            return cls(problem)
        modality, frames = str(dataset.get("Modality") or ""), frame_count(dataset)
        ends = list(dataset.get("PerFrameFunctionalGroupsSequence") or [])[:: max(frames - 1, 1)]
        times = {str(find_tag([frame], "FrameContentSequence", "TemporalPositionIndex")) for frame in ends}
        return cls(
            None,
            None if frames > 1 and modality != "MR" else _series_key(dataset),
            modality,
            frames == 1 and not is_mosaic(dataset),
            str(dataset.get("ImagePositionPatient")),
            str(float(dataset.get("EchoTime") or 0)),
            len(times),
            int(dataset.get("NumberOfTemporalPositions") or 0),
        )


def group_series(headers: Mapping[K, Header]) -> list[list[K]]:
    """Returns the files of each series, without those that are no part of a volume."""
    groups: dict[Hashable, list[K]] = {}
    for file, header in headers.items():
        if not header.problem:
            groups.setdefault(header.series or (None, file), []).append(file)
    return list(groups.values())


def is_functional(series: Iterable[Header]) -> bool:
    """Returns whether a series is SPECT, PET or fMRI, and not the anatomy that is taken with them."""
    first, *others = files = list(series)
    if first.modality in DAT_MODALITIES:
        return bool(others) or not first.is_slice
    if first.modality != "MR" or len({file.echo for file in files}) > 1:
        return False
    if first.is_slice:
        return 2 * len({file.position for file in files}) <= len(files)
    return bool(others) or first.time_points > 1


def choose_series(headers: Mapping[K, Header]) -> list[K]:
    """Returns the files of the one SPECT, PET or fMRI series, or else of the only series."""
    groups = group_series(headers)
    if not groups:
        problems = Counter(header.problem for header in headers.values())
        raise InputError(problems.most_common(1)[0][0] if problems else "it holds no DICOM files")
    functional = [files for files in groups if is_functional(headers[file] for file in files)]
    found = functional or [files for files in groups if len(files) > 1] or groups
    if len(found) == 1:
        return found[0]
    firsts = [headers[files[0]] for files in found]
    count = f"it holds {len(found)} DICOM series"
    if functional:
        raise InputError(f"{count} of SPECT, PET or fMRI; give one file, or a folder with one series")
    if all(first.planned_time_points > 1 for first in firsts):
        raise InputError(f"{count} of one time point each. {SPLIT_EXPORT}")
    modalities = ", ".join(sorted({first.modality for first in firsts}))
    raise InputError(f"{count} ({modalities}), and none is a SPECT or PET volume or an fMRI time series")


def frame_count(dataset: Dataset) -> int:
    """Returns the number of frames in a file."""
    return int(dataset.get("NumberOfFrames") or 1)


def image_type(dataset: Dataset, keyword: str = "ImageType") -> list[str]:
    """Returns the values of ImageType, or of a tag like it, in upper case."""
    values = dataset.get(keyword) or []
    return [value.strip().upper() for value in ([values] if isinstance(values, str) else values)]


def is_mosaic(dataset: Dataset) -> bool:
    """Returns whether a file is a Siemens mosaic. One that the scanner has unpacked keeps that type."""
    is_unpacked = frame_count(dataset) > 1 and "PerFrameFunctionalGroupsSequence" in dataset
    return "MOSAIC" in image_type(dataset) and not is_unpacked


def find_tag(scopes: Sequence[Dataset], sequence: str, keyword: str) -> Any:
    """Returns an attribute's first value, from a functional group's sequence or from the dataset itself."""
    for place in scopes:
        value = (place.get(sequence) or [place])[0].get(keyword)
        if value is not None and value != "":
            return value
    return None


def photopeak_window(dataset: Dataset, numbers: Iterable[int]) -> int:
    """Returns the one of these energy windows, counted from 1, that holds the tracer's photopeak."""
    windows = dict(enumerate(dataset.get("EnergyWindowInformationSequence") or [], 1))
    known = {n: _ranges(windows[n]) for n in numbers if n in windows and not _is_scatter(windows[n])}
    iodine = [n for n, ranges in known.items() if any(low < _IODINE_KEV < high for low, high in ranges)]
    found = iodine or [number for number, ranges in known.items() if ranges]
    if len(found) != 1:
        raise InputError(
            "it holds a volume for each of several energy windows, and its header doesn't single out the "
            "photopeak; export that one alone"
        )
    return found[0]


def _series_key(dataset: Dataset) -> Hashable:
    tags = ["SeriesInstanceUID"] if dataset.get("SeriesInstanceUID") else ["SeriesNumber", "SeriesTime"]
    run = int(dataset.get("SeriesNumber") or 0) // 1000 if "MFSPLIT" in image_type(dataset) else 0
    if run:  # series 7 has become 7001, 7002…, each with a UID of its own
        tags = ["StudyInstanceUID", "SeriesDate", "ProtocolName"]
    windows = str([_ranges(window) for window in dataset.get("EnergyWindowInformationSequence") or []])
    return (run, windows, *(str(dataset.get(tag) or "") for tag in (*tags, *_SERIES_TAGS)))


def _why_no_volume(dataset: Dataset) -> str | None:
    types, modality = {*image_type(dataset), *image_type(dataset, "SeriesType")}, dataset.get("Modality")
    is_reconstructed = any(value.startswith("RECON") for value in types)
    if types & {"TOMO", "GATED TOMO"} or (dataset.get("AngularViewVector") and not is_reconstructed):
        return "it holds raw projections (TOMO), not a reconstructed volume"
    if modality == "NM" and types & _PLANAR:
        return "it is a planar image, not a volume"
    if not dataset.get("Rows") or not dataset.get("Columns"):
        return "it is a DICOM file without an image, or one that is cut short"
    if _is_capture(dataset) or types & _CAPTURES or dataset.get("SamplesPerPixel", 1) != 1:
        return "it is a screen capture, not a volume"
    if types & _LOCALISERS:
        return "it is a localiser (scout) image, not a volume"
    if types & _PROJECTED:
        return "it is a projection through a volume (MIP), not the volume"
    if modality == "MR":
        if types & _NO_MAGNITUDE:
            return "it is an MR phase, real or imaginary image, not the magnitude"
        return "it is diffusion MRI, not fMRI" if "DIFFUSION" in types else None
    if modality in (*DAT_MODALITIES, "OT", None) and _is_attenuation_map(dataset, types):
        return "it is an attenuation map (TRANSMISSION), not an emission scan"
    windows = dataset.get("EnergyWindowInformationSequence")
    if windows and all(map(_is_scatter, windows)):
        return "it is from a scatter window, not from the tracer's photopeak"
    return None


def _is_capture(dataset: Dataset) -> bool:
    """Workstations also save true slices as secondary captures, and then say where each lies."""
    if not str(dataset.get("SOPClassUID")).startswith(uid.SecondaryCaptureImageStorage):
        return False
    scopes = [*(dataset.get("PerFrameFunctionalGroupsSequence") or [])[:1], dataset]
    return find_tag(scopes, "PlanePositionSequence", "ImagePositionPatient") is None


def _is_attenuation_map(dataset: Dataset, types: set[str]) -> bool:
    name = str(dataset.get("SeriesDescription") or "")
    is_named = _MAP_NAME.search(" ".join(types)) or (_MAP_NAME.search(name) and not _USES_A_MAP.search(name))
    return bool("TRANSMISSION" in types or dataset.get("Units") == "1CM" or is_named)


def _ranges(window: Dataset) -> list[tuple[float, float]]:
    """Returns an energy window's ranges in keV, where it gives any."""
    limits = (
        (float(part.get("EnergyWindowLowerLimit") or 0), float(part.get("EnergyWindowUpperLimit") or 0))
        for part in window.get("EnergyWindowRangeSequence") or []
    )
    return [(low, high) for low, high in limits if 0 < low < high]


def _is_scatter(window: Dataset) -> bool:
    """Iodine's lower scatter window reaches technetium's peak, but isn't centred on it."""
    ranges = _ranges(window)
    if any(low < _IODINE_KEV < high for low, high in ranges):
        return False
    if re.search(r"SCAT|(?<![A-Z])SC(?![A-Z])", str(window.get("EnergyWindowName") or ""), re.I):
        return True
    flanks = (
        100 < (low + high) / 2 < 220 and abs((low + high) / 2 - _TECHNETIUM_KEV) > (high - low) / 4
        for low, high in ranges
    )
    return bool(ranges) and all(flanks)
