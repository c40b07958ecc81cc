"""How unsteady a drawing's line is, as numbers that rise with impairment.

They come from the centre line at the standard size, so the pen, the scan and the angle don't matter. Finer
swings than these would show the device, and broader ones whether there was a guide to follow.
"""

import numpy as np
from scipy import ndimage

from .drawing import Drawing
from .strokes import normals_of

_SCALES = {"fine": 5, "coarse": 10}  # along the line; a spiral is about 280 wide
MEASURES = tuple(f"{what}_{scale}" for scale in _SCALES for what in ("tremor", "jerks", "reversals"))


def measure(drawing: Drawing) -> np.ndarray:
    """Returns the logarithms of MEASURES: a few severe drawings would otherwise dwarf the mild ones."""
    headings = [np.unwrap(np.arctan2(*normals_of(stroke, 1).T))[2:-2] for stroke in drawing.line]
    values = []
    for scale in _SCALES.values():
        swings, reversals = np.hstack([_unsteadiness(one, scale) for one in headings if len(one) > scale])
        values += [*(np.percentile(swings, [50, 85]) + 1e-3), reversals.mean() + 3e-3]
    return np.log(values)


def tremor_of(drawing: Drawing) -> float:
    """Returns the line's typical swing about its course, in radians."""
    return float(np.exp(measure(drawing)[MEASURES.index("tremor_coarse")]))


def _unsteadiness(heading: np.ndarray, scale: int) -> np.ndarray:
    """Returns, along a stroke, how far it swings about its course, and how much turning it takes back.

    An even curve scores 0 on both, however tight it is.
    """
    # Carrying the curve on beyond its ends keeps a break in the line from counting as a jerk.
    reach = 8 * scale
    heading = np.pad(heading, reach, "reflect", reflect_type="odd")
    near, course = _smooth(heading, scale), _smooth(heading, 2 * scale)
    turning = scale * np.gradient(near)
    reversals = _smooth(np.abs(turning), 2 * scale) - np.abs(_smooth(turning, 2 * scale))
    ends = reach + scale // 2
    return np.stack([np.abs(near - course), reversals])[:, ends:-ends]


def _smooth(values: np.ndarray, scale: float) -> np.ndarray:
    return ndimage.gaussian_filter1d(values, scale, mode="nearest")
