"""The Modified Census Transform, and the classical one."""

from functools import lru_cache

import numpy as np

from .compiling import compiled

WINDOWS = ((3, 3), (3, 5), (5, 5), (5, 7), (7, 7), (7, 9), (9, 9))  # rows × columns
_MARGIN = 4  # half of the largest window


class Frames:
    """The frames of one slice, [t, y, x], padded once for all windows.

    With a `unit`, the tolerance counts in that, and not in the frames' own.
    """

    def __init__(self, frames: np.ndarray, unit: float | None = None) -> None:
        # Integers of up to 16 bits are exact in float32, of which a vector register holds twice as many.
        small = frames.dtype.kind in "iu" and frames.dtype.itemsize <= 2
        if unit:
            frames, small = frames.astype(np.float64) / unit + _dither(frames.shape), True
        values = np.ascontiguousarray(frames, np.float32 if small else np.float64)
        self._padded = np.pad(values, [(0, 0), (_MARGIN, _MARGIN), (_MARGIN, _MARGIN)], mode="edge")
        self._shape = frames.shape

    def codes(self, window: tuple[int, int], transform: str = "modified") -> np.ndarray:
        """Returns a float64 code per pixel: the exact sum of the neighbours' digits, rounded once.

        Neighbour k of the window, in row-major order, has the weight 2 ** (rows * columns // 2 - k).
        """
        rows, columns = window
        tolerance, darker_digit = (rows + columns, -1) if transform == "modified" else (0, 0)
        number = self._padded.dtype.type
        codes = np.empty(self._shape)
        _encode(self._padded, rows, columns, number(tolerance), np.float32(darker_digit), codes)
        return codes


@lru_cache(1)
def _dither(shape: tuple[int, ...]) -> np.ndarray:
    """Returns a fixed pattern of offsets that stay below the smallest tolerance.

    Scanners store integers. Without it, all the differences of one size would cross the tolerance together,
    and the codes would tell how coarse those integers were.
    """
    return (np.random.RandomState(0).randint(8, size=shape) / 2).astype(np.float32)  # NumPy keeps this stream


@compiled
def _encode(
    padded: np.ndarray, rows: int, columns: int, tolerance: float, darker_digit: np.float32, codes: np.ndarray
) -> None:
    """Each frame is one flat run of pixels, in which a neighbour is a fixed offset: so loops vectorise."""
    frames, height, width = codes.shape
    stride = padded.shape[2]
    first, length = _MARGIN * stride + _MARGIN, (height - 1) * stride + width
    row_code = np.empty(length, np.float32)
    # A 9 × 9 code needs 81 bits. Each half of the window fits a float64, so only their sum is rounded.
    halves = np.empty((2, length))
    for frame in range(frames):
        pixels = padded[frame].ravel()
        halves.fill(0)
        for row in range(rows):
            start = first + (row - rows // 2) * stride - columns // 2
            row_code.fill(0)
            for column in range(columns):
                _append_digit(row_code, pixels[start + column :], pixels[first:], tolerance, darker_digit)
            half = halves[int(row > rows // 2)]
            weight = 2.0 ** (rows * columns // 2 - (row + 1) * columns + 1)
            for i in range(length):
                half[i] += weight * row_code[i]
        for y in range(height):
            upper, lower, line = halves[0, y * stride :], halves[1, y * stride :], codes[frame, y]
            for x in range(width):
                line[x] = upper[x] + lower[x]


@compiled
def _append_digit(
    code: np.ndarray, neighbours: np.ndarray, centres: np.ndarray, tolerance: float, darker_digit: np.float32
) -> None:
    for i in range(len(code)):
        brighter = np.float32(neighbours[i] > centres[i] + tolerance)
        darker = np.float32(neighbours[i] < centres[i] - tolerance)
        code[i] += code[i] + brighter + darker * darker_digit
