"""A spiral or a wave as its centre line. Nothing after this sees the pen, the paper or the resolution."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import linalg

from ..errors import InputError
from .strokes import normals_of, resample_evenly

KINDS = ("spiral", "wave")
SPREAD = 72  # a drawing's standard deviation across its main axis; a spiral is then about 280 wide

Box = tuple[float, float, float, float]  # left, top, right, bottom


@dataclass(frozen=True, eq=False)
class Drawing:
    """The traced strokes of one drawing, with the ink that they were found in."""

    ink: np.ndarray  # float32 [h, w]: 0 on paper, about 1 along a typical stroke
    strokes: list[np.ndarray]  # centre lines in `ink` as [n, (y, x)], a pixel apart, the longest first
    box: Box  # the part of its picture that `ink` shows
    is_over_print: bool = False

    @cached_property
    def points(self) -> np.ndarray:
        """The points of all strokes, [n, (y, x)]."""
        return np.concatenate(self.strokes)

    @cached_property
    def kind(self) -> str:
        """`spiral` or `wave`."""
        return kind_of(self.strokes)

    @cached_property
    def line(self) -> list[np.ndarray]:
        """The strokes at the standard size. A spiral is made round, as screens and cameras stretch it."""
        if self.kind == "spiral":
            return made_round(made_round(self.strokes))  # again, as stretching changed the points' spacing
        return [resample_evenly(stroke * SPREAD / spreads_of(self.points)[0]) for stroke in self.strokes]


def of_kinds(drawings: list[Drawing], kinds: Collection[str]) -> list[Drawing]:
    """Returns the drawings of these kinds, or raises InputError if there are none."""
    if known := [drawing for drawing in drawings if drawing.kind in kinds]:
        return known
    kind = drawings[0].kind
    raise InputError(f"it looks like a {kind}, and this model was not trained on {kind}s")


def spreads_of(points: np.ndarray) -> np.ndarray:
    """Returns the standard deviations of points across and along their main axis."""
    return np.sqrt(np.linalg.eigvalsh(np.cov(points.T, bias=True) + 0.1 * np.eye(2)))


def kind_of(strokes: list[np.ndarray]) -> str:
    """Returns `wave` if the line mostly runs one way and back, and `spiral` if it takes every direction."""
    # Smoothed over more than a swing of tremor, which crosses the line's course.
    normals = np.concatenate([normals_of(stroke, 12) for stroke in made_round(strokes)]) @ [1, 1j]
    return "wave" if abs(np.mean(normals**2)) > 0.3 else "spiral"


def made_round(strokes: list[np.ndarray]) -> list[np.ndarray]:
    """Stretches strokes about their middle to the standard spread in every direction."""
    points = np.concatenate(strokes)
    unstretch = SPREAD * linalg.inv(linalg.sqrtm(np.cov(points.T) + np.eye(2)))
    return [resample_evenly((stroke - points.mean(axis=0)) @ unstretch) for stroke in strokes]
