"""A tablet's trace of a spiral, drawn as a pen's line on white. Only the line's shape is kept."""

import codecs
import re
from typing import IO

import numpy as np

from ..errors import InputError
from .limits import MAX_TRACE_BYTES, check_limit

SUFFIXES = (".txt", ".csv", ".tsv")
COLUMNS = "X;Y;Z;pressure;grip angle;time;test"

_SPIRAL_TESTS = (0, 1)  # a printed spiral, and else a blinking one. Test 2 circles a point
_NUMBER = r"[-+]?\d+(?:[.,]\d*)?(?:e[-+]?\d+)?"
_HEADING = re.compile(r"#|\W*(sep=|x\W+y\W)", re.I)
_MOST_TITLE_LINES = 10
_FEWEST_POINTS = 50
_SIDE, _MARGIN, _PEN_RADIUS = 512, 24, 1.5  # of the picture, in pixels
_SMOOTHING = 2.0  # pixels along the line; it removes the steps of whole-numbered coordinates
_LONGEST_LINE = 400 * _SIDE


def is_trace(head: bytes) -> bool:
    """Returns whether a file's first bytes are lines of seven numbers, the last of which names a test."""
    rows = [fields for _, fields in _rows(_text(head))][:-1]  # the last may be cut short
    is_point = [_is_point(fields) and float(fields[6]) in (0, 1, 2) for fields in rows]
    # A table under another heading is a sheet. A bad cell is for the reader to report.
    return 2 * sum(is_point) > len(rows) and bool(re.fullmatch(_NUMBER, rows[0][0], re.I))


def read_trace(file: IO[bytes]) -> np.ndarray:
    """Draws a trace's spiral as grey uint8 [h, w]. The time, the pressure and the aspect ratio are lost."""
    check_limit(file.seek(0, 2), MAX_TRACE_BYTES, "bytes")
    file.seek(0)
    rows = _rows(_text(file.read()))
    for number, fields in rows:
        if not _is_point(fields):
            raise InputError(f"its line {number} is not the seven numbers of a tablet trace ({COLUMNS})")
    table = np.array([fields for _, fields in rows], dtype=float)
    for test in _SPIRAL_TESTS:
        points = table[table[:, 6] == test]
        # A tablet that reports pressure gives 0 while the pen hovers.
        touching = points[:, 3] > 0 if points[:, 3].any() else np.ones(len(points), bool)
        if touching.sum() >= _FEWEST_POINTS and np.ptp(points[touching, :2], axis=0).all():
            return _draw(_strokes(points[touching, :2], np.flatnonzero(touching)))
    raise InputError("it is a tablet trace without a spiral: too few lines end in test number 0 or 1")


def _text(content: bytes) -> str:
    is_wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return content.decode("utf-16" if is_wide else "utf-8-sig", errors="replace")


def _rows(text: str) -> list[tuple[int, list[str]]]:
    """Returns the number and the fields of each line, without titles, headings and empty lines."""
    rows: list[tuple[int, list[str]]] = []
    for number, line in enumerate(text.splitlines(), 1):
        has_decimal_commas = ";" in line or "\t" in line
        fields = re.findall(r'[^\s;,"]+', line.replace(",", ".") if has_decimal_commas else line)
        if _HEADING.match(line):
            rows = [row for row in rows if _is_point(row[1])] if number <= _MOST_TITLE_LINES else rows
        elif fields:
            rows.append((number, fields))
    return rows


def _is_point(fields: list[str]) -> bool:
    return len(fields) == 7 and all(re.fullmatch(_NUMBER, field, re.I) for field in fields)


def _strokes(points: np.ndarray, numbers: np.ndarray) -> list[np.ndarray]:
    """Scales each axis to the picture, and cuts the line where the pen hovered or jumped."""
    if not np.isfinite(points).all():
        raise InputError("it holds values that are infinite or not numbers")
    points = _MARGIN + (points - points.min(axis=0)) / np.ptp(points, axis=0) * (_SIDE - 2 * _MARGIN)
    steps = np.linalg.norm(np.diff(points, axis=0), axis=1)
    if steps.sum() > _LONGEST_LINE:
        raise InputError("it is a tablet trace whose points are scattered, and form no line")
    around = np.pad(steps, 1)
    is_jump = (steps > _SIDE / 50) & (steps > 4 * np.maximum(around[:-2], around[2:]))
    return np.split(points, 1 + np.flatnonzero(is_jump | (np.diff(numbers) > 1)))


def _draw(strokes: list[np.ndarray]) -> np.ndarray:
    """Draws with NumPy alone: a sample is named by its pixels, which another Pillow must not change."""
    points = np.concatenate([_evenly_along(stroke) for stroke in strokes])
    cover = np.zeros((_SIDE, _SIDE))
    for offset in np.ndindex(5, 5):
        pixels = np.rint(points).astype(int) + offset - 2
        nearness = _PEN_RADIUS + 0.5 - np.linalg.norm(pixels - points, axis=1)
        np.maximum.at(cover, (pixels[:, 1], pixels[:, 0]), nearness.clip(0, 1))
    return np.rint(255 - 215 * cover).astype(np.uint8)


def _evenly_along(stroke: np.ndarray, spacing: float = 0.5) -> np.ndarray:
    """Resamples and smooths a stroke by its length, so that the pen's speed and the time step drop out."""
    travelled = np.concatenate([[0], np.cumsum(np.linalg.norm(np.diff(stroke, axis=0), axis=1))])
    reach = round(3 * _SMOOTHING / spacing)
    places = np.arange(-reach, travelled[-1] / spacing + reach + 0.5) * spacing
    weights = np.exp(-0.5 * np.linspace(-3, 3, 2 * reach + 1) ** 2)
    axes = (np.interp(places, travelled, axis) for axis in stroke.T)
    return np.column_stack([np.convolve(axis, weights / weights.sum(), "valid") for axis in axes])
