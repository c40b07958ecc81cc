"""A simulated clinic form: a pen's line in colour, over a printed guide."""

import io
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageDraw
from scipy import ndimage

Colour = tuple[int, int, int]

_OVERSAMPLING = 3


@dataclass(frozen=True)
class Form:
    """How a line is put on paper and scanned. Widths are in thousandths of the sheet's side."""

    side: int = 700  # pixels
    pen: Colour = (45, 55, 160)
    pen_width: float = 4
    guide: Colour = (35, 35, 35)
    guide_width: float = 6  # 0 for none
    paper: Colour = (255, 255, 255)
    opaque: bool = False  # a gel pen covers the print. A ballpoint's ink is lost on it
    fringe: float = 0  # pixels by which the scanner's red and blue miss its green
    quality: int = 85  # of the JPEG

    def scan(self, strokes: Sequence[np.ndarray], seed: int = 0) -> bytes:
        """Returns a JPEG of a spiral's strokes, [n, (y, x)] in any unit, over the guide that fits best."""
        points = np.concatenate(strokes)
        middle, size = (points.min(axis=0) + points.max(axis=0)) / 2, np.ptp(points, axis=0).max()
        strokes = [0.5 + 0.8 * (stroke - middle) / size for stroke in strokes]
        pen = self._cover(strokes, self.pen_width)
        guide = self._cover([_fitted_guide(strokes)] if self.guide_width else [], self.guide_width)
        passed, colour = (
            1 - guide * (1 - np.asarray(self.guide, np.float32) / 255),
            np.asarray(self.pen, np.float32) / 255,
        )
        passed = passed * (1 - pen) + pen * colour * (1 if self.opaque else passed)
        sheet = Image.fromarray((255 * passed).astype(np.uint8)).reduce(_OVERSAMPLING)
        seen = ndimage.gaussian_filter(np.asarray(sheet, np.float32), (0.5, 0.5, 0)) * self.paper / 265
        for channel, shift in ((0, self.fringe), (2, -self.fringe)):
            seen[..., channel] = ndimage.shift(seen[..., channel], (shift, 0), order=1, mode="nearest")
        seen += np.random.default_rng(seed).normal(0, 2, seen.shape)
        file = io.BytesIO()
        Image.fromarray(seen.clip(0, 255).astype(np.uint8)).save(file, "JPEG", quality=self.quality)
        return file.getvalue()

    def _cover(self, strokes: Sequence[np.ndarray], width: float) -> np.ndarray:
        side = self.side * _OVERSAMPLING
        image = Image.new("L", (side, side))
        draw, radius = ImageDraw.Draw(image), width * side / 2000
        for stroke in strokes:
            draw.line((side * stroke[:, ::-1]).ravel().tolist(), 255, round(2 * radius))
            for y, x in side * stroke:
                draw.circle((x, y), radius - 0.5, 255)
        return np.asarray(image, np.float32)[..., None] / 255


def _fitted_guide(strokes: Sequence[np.ndarray]) -> np.ndarray:
    """Fits an Archimedean spiral to the longest stroke, as the guide that it might have followed."""
    line = max(strokes, key=len) @ [1j, 1]
    centre = min(line[[0, -1]], key=lambda end: abs(end - line.mean()))
    for _ in range(20):
        outer = line[abs(line - centre) > 0.05] - centre
        angles = np.unwrap(np.angle(outer))
        terms = np.column_stack([np.ones_like(angles), angles, np.cos(angles), np.sin(angles)])
        start, pitch, x, y = np.linalg.lstsq(terms, abs(outer))[0]
        centre += 0.5 * (x + 1j * y)
    angles = np.linspace(-start / pitch, angles[np.argmax(pitch * angles)], 1500)
    guide = centre + (start + pitch * angles) * np.exp(1j * angles)
    return np.column_stack([guide.imag, guide.real])
