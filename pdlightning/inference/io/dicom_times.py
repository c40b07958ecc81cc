"""Puts the frames of a time series in order, and checks that none is missing before its end."""

from collections.abc import Sequence
from datetime import datetime
from itertools import pairwise
from typing import Any

import numpy as np
from pydicom import Dataset
from pydicom.valuerep import DT, TM

from ..errors import InputError
from .dicom_kinds import SPLIT_EXPORT, find_tag

# The first of these that tells a slice's frames apart gives their order, and else InstanceNumber does:
# some Philips scanners assign that at random.
_INDICES = ("TemporalPositionIndex", "TemporalPositionIdentifier")
_COUNTERS = (*_INDICES, "AcquisitionNumber", "FrameAcquisitionNumber", "SeriesNumber")
_CLOCKS = ("FrameAcquisitionDateTime", "AcquisitionDateTime", "AcquisitionTime", "FrameReferenceTime")
_WEAK_CLOCKS = ("TriggerTime", "ContentTime")  # these may time something else, so they must tick evenly
_DAY = 86_400
_UNEQUAL = "frames are missing: some slices have more time points than others"


def instance_number(dataset: Dataset) -> int:
    """Returns a file's InstanceNumber, or 0."""
    return int(dataset.get("InstanceNumber") or 0)


def arrange(files: Sequence[Dataset], sizes: Sequence[int], slices: np.ndarray) -> tuple[np.ndarray, str]:
    """Returns the frames' indices as [time, slice], and a note if the series ends early.

    `files` are sorted by InstanceNumber, and hold `sizes` frames. `slices` has each frame's slice.
    """
    counts, planned = np.bincount(slices), int(files[0].get("NumberOfTemporalPositions") or 0)
    whole, is_cut = int(counts.min()), counts.max() > counts.min()
    too_few = f"frames are missing: it has {whole} of the {planned} time points in its header"
    if counts.max() == 1:
        if planned > 1:
            raise InputError(f"{too_few}, so the folder of the whole series is needed. {SPLIT_EXPORT}")
        return np.argsort(slices)[None], ""
    if whole < 2 or counts.max() > whole + 1:
        raise InputError(_UNEQUAL)

    tag, times, order = _order(files, sizes, slices, counts)
    file_of = np.repeat(np.arange(len(files)), sizes)
    numbers = np.array([instance_number(files[index]) for index in np.unique(file_of[order])])
    _check_no_gap(tag, times[order], numbers)
    starts_at_one = (times[order[0]].min() if tag in _COUNTERS[:-1] else numbers[0]) <= 1
    if is_cut:
        # Without the first file, each volume would borrow a slice from the next.
        is_aligned = starts_at_one or not np.ptp(times[order], axis=1).any()
        if not is_aligned or np.delete(times, order.ravel()).min() <= times[order].max():
            raise InputError(_UNEQUAL)
        return order, f"its last volume is incomplete, so only the {whole} before it are read"
    if whole < planned and not starts_at_one:
        raise InputError(too_few)
    return order, f"it stops after {whole} of the {planned} time points in its header" * (whole < planned)


def _order(
    files: Sequence[Dataset], sizes: Sequence[int], slices: np.ndarray, counts: np.ndarray
) -> tuple[str, np.ndarray, np.ndarray]:
    """Returns the tag that gives the order, its value for each frame, and the whole volumes' frames."""
    places = counts.cumsum() - counts + np.arange(counts.min())[:, None]
    for tag in (*_COUNTERS, *_CLOCKS, *_WEAK_CLOCKS):
        if (times := _values(files, sizes, tag)) is None:
            continue
        order = np.lexsort((times, slices))
        steps = np.diff(times[order])[np.diff(slices[order]) == 0]
        if steps.all() and (tag not in _WEAK_CLOCKS or _is_even(steps)):
            return tag, times, order[places]
        if tag in _INDICES and steps.any():
            raise InputError(
                "it holds several images for each slice and time point, such as echoes or phase images; "
                "convert it to NIfTI, and keep one magnitude series"
            )
    return "", np.arange(sum(sizes)), np.argsort(slices, kind="stable")[places]


def _check_no_gap(tag: str, times: np.ndarray, numbers: np.ndarray) -> None:
    """Either the times, [time, slice], or the files' InstanceNumbers must show that the series is whole."""
    steps = np.diff(times, axis=0)
    if tag in _COUNTERS and not _is_even(steps):
        before = times[:-1].flat[steps.argmax()]
        raise InputError(f"frames are missing: {tag} jumps from {before:.0f} to {before + steps.max():.0f}")
    is_steady = steps.max() == 1 if tag in _COUNTERS else bool(tag) and len(steps) > 1 and _is_even(steps)
    if is_steady and (times[:-1].max(axis=1) < times[1:].min(axis=1)).all():
        return
    for before, after in pairwise(numbers):
        if after == before and not tag:
            raise InputError(f"two of its files have InstanceNumber {after}, so their order is unknown")
        if after > before + 1:
            raise InputError(f"frames are missing: InstanceNumber jumps from {before} to {after}")
    if tag and not np.diff(numbers).all() and not _is_even(steps):
        raise InputError(f"frames are missing: {tag} has a gap")


def _is_even(steps: np.ndarray) -> bool:
    return bool(steps.max() < 1.75 * steps.min())


def _values(files: Sequence[Dataset], sizes: Sequence[int], tag: str) -> np.ndarray | None:
    """Returns a tag's value for each frame, as a number, or None unless all have one."""
    values = []
    for file, size in zip(files, sizes, strict=True):
        for frame in file.get("PerFrameFunctionalGroupsSequence") or [file]:
            try:
                values.append(_as_number(tag, find_tag([frame, file], "FrameContentSequence", tag)))
            except (TypeError, ValueError, AttributeError):  # absent, or garbled by an anonymiser
                return None
        if not file.get("PerFrameFunctionalGroupsSequence"):
            values += values[-1:] * (size - 1)
    times = np.array(values)
    if tag in ("AcquisitionTime", "ContentTime") and np.ptp(times) > _DAY / 2:
        times += _DAY * (times < times.max() - _DAY / 2)  # it passes midnight
    return times


def _as_number(tag: str, value: Any) -> float:
    if tag.endswith("DateTime"):
        moment: datetime = DT(value)
        return (moment - datetime(1970, 1, 1, tzinfo=moment.tzinfo)).total_seconds()
    if tag in ("AcquisitionTime", "ContentTime"):
        clock = TM(value)
        return clock.hour * 3600 + clock.minute * 60 + clock.second + clock.microsecond / 1e6
    return float(value)
