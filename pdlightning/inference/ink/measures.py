"""What a clinician looks for in a spiral or a wave, as numbers. Each one rises with impairment.

Lengths are pixels of the standard frame, so they are relative to the size of the drawing.
"""

from collections.abc import Callable

import numpy as np
from scipy import ndimage, spatial

from .drawing import SIZE, Drawing
from .strokes import normals_of, profiles

_TREMOR_SCALES = {"fine": 2, "medium": 4, "coarse": 8}
MEASURES = (
    *(f"{what}_{scale}" for scale in _TREMOR_SCALES for what in ("tremor", "jerks", "reversals")),
    "shape_error",
    "uneven_spacing",
    "crowding",
    "stroke_width",
    "uneven_pressure",
)


def measure(drawing: Drawing) -> np.ndarray:
    """Returns the logarithms of MEASURES: a few severe drawings would otherwise dwarf the mild ones."""
    headings = [np.unwrap(np.arctan2(*normals_of(stroke, 1).T)) for stroke in drawing.strokes]
    values = [value for scale in _TREMOR_SCALES.values() for value in _unsteadiness(headings, scale)]
    shape_error = _radial_error(drawing) if drawing.kind == "spiral" else _amplitude_error(drawing)
    return np.log([*values, shape_error, *_spacing(drawing), *_line_quality(drawing)])


def _smooth(values: np.ndarray, scale: float) -> np.ndarray:
    return ndimage.gaussian_filter1d(values, scale, mode="nearest")


def _along(strokes: list[np.ndarray], function: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """Applies a function to each stroke, dropping the ends, where a filter has only one side to go by."""
    return np.concatenate([function(stroke)[3:-3] for stroke in strokes])


def _unsteadiness(headings: list[np.ndarray], scale: float) -> list[float]:
    """Measures the line's typical and large swings about its course, and how much turning it reverses.

    An even curve scores 0 on all three, however tight it is.
    """

    def reversals(heading: np.ndarray) -> np.ndarray:
        turning = np.gradient(_smooth(heading, scale))
        return scale * (_smooth(np.abs(turning), 2 * scale) - np.abs(_smooth(turning, 2 * scale)))

    swings = np.abs(_along(headings, lambda heading: _smooth(heading, scale) - _smooth(heading, 2 * scale)))
    typical, large = np.percentile(swings, [50, 85])
    return [typical + 1e-3, large + 1e-3, _along(headings, reversals).mean() + 1e-3]


def _radial_error(drawing: Drawing) -> float:
    """Measures how far the line heads inwards or outwards where it should go round."""
    return float(np.mean(1 - drawing.circling() ** 2)) + 1e-3


def _amplitude_error(drawing: Drawing) -> float:
    """Measures how much the height of the wave changes from one end to the other."""
    points = drawing.points - drawing.points.mean(axis=0)
    if np.abs(drawing.normals).mean(axis=0).argmax() == 0:  # its flanks lie flat: the page is on its side
        points = points[:, ::-1]
    slope = np.polyfit(points[:, 1], points[:, 0], 1)[0]
    level = (points[:, 0] - slope * points[:, 1])[np.argsort(points[:, 1])]
    heights = [np.ptp(np.percentile(part, [2, 98])) for part in np.array_split(level, 4)]
    return float(np.std(heights) / (np.mean(heights) + 1)) + 0.02


def _spacing(drawing: Drawing) -> list[float]:
    """Measures the spread of the gaps between neighbouring turns, and how tightly the turns are packed."""
    points, normals = drawing.points[::3], drawing.normals[::3]
    offsets = np.arange(4, SIZE // 2, 2)
    line = np.zeros(drawing.ink.shape, dtype=np.float32)
    line[drawing.pixels] = 1
    line = ndimage.maximum_filter(line, 3)
    hits = np.concatenate([profiles(line, points, side * normals, offsets) > 0.5 for side in (1, -1)])
    gaps = np.log(offsets[hits.argmax(axis=1)[hits.any(axis=1)]] + 4) if hits.any() else np.zeros(1)
    # On a line that stands alone, a circle holds one diameter of it. More means other turns close by.
    radius = SIZE / 10
    nearby = spatial.KDTree(drawing.points).query_ball_point(points, radius, return_length=True)
    return [gaps.std() + 0.05, np.maximum(nearby / (2 * radius) - 1, 0).mean() + 0.1]


def _line_quality(drawing: Drawing) -> list[float]:
    """Measures the pen's width, large against a small drawing (micrographia), and changes in its darkness."""
    across = profiles(drawing.ink, drawing.points, drawing.normals, np.arange(-7.0, 8))
    amount, peak = _smooth(across.sum(axis=1), 2) + 0.1, _smooth(across.max(axis=1), 2) + 0.1
    flicker = np.abs(np.log(amount / _smooth(amount, 12)))
    return [np.median(amount / peak), np.median(flicker) + 1e-2]
