"""A picture of an aligned scan with the measured regions drawn on it, to check them by eye."""

from collections.abc import Mapping

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from scipy.ndimage import binary_erosion, map_coordinates

from pdlightning.inference.dat.align import AlignedScan
from pdlightning.inference.dat.measures import GRID, regions
from pdlightning.inference.dat.template import SIDES

_PIXELS_PER_MM = 2
_COLOURS = {"caudate": (86, 180, 233), "putamen": (230, 159, 0), "posterior_putamen": (240, 228, 66)}
# Each view's title, its axes (down, right) among up, back and left, and where it cuts the third, in mm.
_VIEWS = (("Axial", 1, 2, 0), ("Coronal", 0, 2, -6), ("Sagittal, left", 0, 1, 25))
_EXTENTS = ((100, -124), (-92, 132), (-92, 92))
_MARGIN = 28


def draw_regions(aligned: AlignedScan, ratios: Mapping[str, float]) -> Image.Image:
    """Returns three views through the striatum. The patient's left is on the right, as in radiology."""
    planes = [_plane(down, right, cut) for _, down, right, cut in _VIEWS]
    values = [aligned.at(plane * aligned.size[:, None, None], outside="constant") for plane in planes]
    # By the striatum, since a gland may be far brighter. The brain stays dark where nothing binds.
    white = aligned.reference * max(1.25 * (1 + max(ratios[name] for name in regions())), 2.5)
    views = [_outlined((each / white).clip(0, 1), plane) for each, plane in zip(values, planes, strict=True)]
    picture = Image.fromarray(np.pad(np.hstack(views), ((_MARGIN, _MARGIN), (0, 0), (0, 0))))

    draw, font, x = ImageDraw.Draw(picture), ImageFont.load_default(15), 8
    for (title, *_), view in zip(_VIEWS, views, strict=True):
        draw.text((x, 6), title, "white", font)
        if title != "Sagittal, left":
            draw.text((x, picture.height // 2), "R", "white", font)
            draw.text((x + view.shape[1] - 28, picture.height // 2), "L", "white", font)
        x += view.shape[1]
    for index, (name, colour) in enumerate(_COLOURS.items()):
        text = f"{name.replace('_', ' ')}: R {ratios[f'{name}_right']:.2f}, L {ratios[f'{name}_left']:.2f}"
        draw.text((8 + index * views[0].shape[1], picture.height - _MARGIN + 4), text, colour, font)
    return picture


def _plane(down: int, right: int, cut: float) -> np.ndarray:
    """Returns the template's points [3, rows, columns] in one view."""
    rows, columns = (
        np.linspace(first, last, abs(last - first) * _PIXELS_PER_MM)
        for first, last in (_EXTENTS[down], _EXTENTS[right])
    )
    points = np.full((3, len(rows), len(columns)), float(cut))
    points[down], points[right] = rows[:, None], columns
    return points


def _outlined(grey: np.ndarray, plane: np.ndarray) -> np.ndarray:
    """Returns a view as RGB, with each region's outline in its colour."""
    view = np.repeat(255 * grey[..., None], 3, axis=2).astype(np.uint8)
    indices = [
        (mm - axis.flat[0]) / (axis.flat[1] - axis.flat[0]) for mm, axis in zip(plane, GRID, strict=True)
    ]
    for name, colour in _COLOURS.items():
        mask = sum(regions()[f"{name}_{side}"].astype(np.float32) for side in SIDES)
        inside = map_coordinates(mask, indices, order=1) > 0.5
        view[inside & ~binary_erosion(inside)] = colour
    return view
