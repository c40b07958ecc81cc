"""What a clinician looks for in a spiral or a wave, as numbers. Each one rises with impairment.

They come from the centre line at the standard size, so the pen, the scan and the angle don't matter.
"""

from collections.abc import Callable

import numpy as np
from scipy import ndimage, spatial

from .drawing import SPREAD, Drawing, circling
from .strokes import normals_of

_TREMOR_SCALES = {"fine": 2, "medium": 4, "coarse": 8}
MEASURES = (
    *(f"{what}_{scale}" for scale in _TREMOR_SCALES for what in ("tremor", "jerks", "reversals")),
    "shape_error",
    "crowding",
)


def measure(drawing: Drawing) -> np.ndarray:
    """Returns the logarithms of MEASURES: a few severe drawings would otherwise dwarf the mild ones."""
    headings = [np.unwrap(np.arctan2(*normals_of(stroke, 1).T)) for stroke in drawing.line]
    values = [value for scale in _TREMOR_SCALES.values() for value in _unsteadiness(headings, scale)]
    points = np.concatenate(drawing.line)
    shape_error = 1.001 - circling(drawing.strokes) if drawing.kind == "spiral" else _amplitude_error(points)
    return np.log([*values, shape_error, _crowding(points)])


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


def _amplitude_error(points: np.ndarray) -> float:
    """Measures how much the height of the wave changes from one end to the other."""
    across, along = (points @ np.linalg.eigh(np.cov(points.T))[1]).T
    heights = [np.ptp(np.percentile(part, [2, 98])) for part in np.array_split(across[along.argsort()], 4)]
    return float(np.std(heights) / (np.mean(heights) + 1)) + 0.02


def _crowding(points: np.ndarray) -> float:
    """Measures how tightly the turns are packed. A circle holds one diameter of a line that stands alone."""
    radius = SPREAD / 3
    nearby = spatial.KDTree(points).query_ball_point(points[::3], radius, return_length=True)
    return float(np.maximum(nearby / (2 * radius) - 1, 0).mean() + 0.1)
