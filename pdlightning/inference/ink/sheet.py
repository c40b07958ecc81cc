"""From a scan or a photo of a sheet to each drawing on it."""

import io
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import numpy as np
from PIL import Image, ImageOps
from scipy import ndimage, spatial

from ..errors import InputError
from ..io import Decoded, Scan, Source, decode
from ..sharing import shared
from .drawing import SPREAD, Box, Drawing, spreads_of
from .figures import boxes_in, figures_in
from .measures import tremor_of
from .paper import darkness_of, ink_mask, is_light_on_dark, no_drawing
from .pen import Ink, find_ink
from .strokes import NEIGHBOURS, normals_of, paths_through, trace

MAX_FIGURES = 24

_SEARCH_SIDE = 768  # the page's long side while its figures are looked for
_SMALLEST_SIDE = 48
_MARGIN = 40  # around a figure at the standard size
_MACHINE_TREMOR = 0.013  # a steadier line than any hand's
_LONGEST = 12  # a figure's length, in heights

Look = Callable[[np.ndarray, list[np.ndarray]], list[Drawing]]


@shared
def read_picture(source: Source) -> Image.Image:
    """Reads a picture, in colour if it has any, or draws a tablet trace. Refuses a brain scan."""
    return picture_in(decode(source))


def picture_in(decoded: Decoded) -> Image.Image:
    """Returns a decoded file's picture, as grey or RGB."""
    if decoded.image and decoded.image.mode == "RGB" and not decoded.image.has_transparency_data:
        return decoded.image  # a photo takes longer to copy to an array and back than to decode
    if isinstance(content := decoded.in_colour(), Scan):
        raise no_drawing("it is a brain scan")
    return Image.fromarray(content)


@shared
def find_drawings(page: Image.Image) -> list[Drawing]:
    """Finds and traces each drawing in a picture. Raises InputError if it has none."""
    if min(page.size) < _SMALLEST_SIDE:
        raise InputError(
            f"it is under {_SMALLEST_SIDE} pixels a side, too small to show a pen's line; scan it larger"
        )
    if is_light_on_dark(page):
        page = ImageOps.invert(page)
    grey, scale = _crop(page.convert("L"), (0, 0, *page.size), _SEARCH_SIDE / max(page.size))
    mask = ink_mask(darkness_of(grey, 50))[0]
    boxes = boxes_in(mask)
    skeletons = figures_in(mask & ~boxes)
    if len(skeletons) > 1:  # a few ruled lines at a time would pass for a wave
        _check_not_ruled(paths_through(np.concatenate(skeletons)))
    figures = [(skeleton + 0.5) / scale for skeleton in skeletons]
    if len(figures) > MAX_FIGURES:
        raise no_drawing(f"it has over {MAX_FIGURES} separate marks, such as letters, patches or ruled lines")
    drawings = _from_each(figures, [np.argwhere(boxes) / scale], partial(_by_hand, page))
    # On a form that was traced in colour, a figure without colour is a guide that was left unused.
    return [drawing for drawing in drawings if drawing.is_over_print] or drawings


def cut_out(page: Image.Image, drawing: Drawing) -> bytes:
    """Returns a PNG of one drawing of a sheet, on bare paper, for a model that reads whole pictures."""
    part = page.resize(drawing.ink.shape[::-1], Image.Resampling.BICUBIC, box=drawing.box)
    near = ndimage.binary_dilation(drawing.ink > 0.1, NEIGHBOURS, 2)
    pixels = np.array(part)
    pixels[~near] = np.median(pixels, axis=(0, 1))
    (top, left), (bottom, right) = drawing.points.min(axis=0) - 4, drawing.points.max(axis=0) + 5
    Image.fromarray(pixels[max(int(top), 0) : int(bottom), max(int(left), 0) : int(right)]).save(
        file := io.BytesIO(), "PNG"
    )
    return file.getvalue()


def _from_each(figures: list[np.ndarray], others: list[np.ndarray], look: Look) -> list[Drawing]:
    """Returns the drawings of those figures that have any, or raises the first one's error."""
    drawings, errors = [], []
    for figure in figures:
        try:
            drawings += look(figure, [*others, *(other for other in figures if other is not figure)])
        except InputError as error:
            errors.append(error)
    if not drawings:
        raise errors[0]
    return drawings


def _by_hand(page: Image.Image, figure: np.ndarray, others: list[np.ndarray]) -> list[Drawing]:
    """Takes the coloured ink for the pen's, unless it is no drawing, or a guide that is printed in colour."""
    try:
        coloured = _look_at(page, figure, others, pen_is_coloured=True)
    except InputError as error:
        with suppress(InputError):
            return _look_at(page, figure, others, pen_is_coloured=False)
        raise error from None
    if coloured[0].is_over_print and tremor_of(coloured[0]) < _MACHINE_TREMOR:
        with suppress(InputError):
            black = _look_at(page, figure, others, pen_is_coloured=False)
            return max(coloured, black, key=lambda drawings: tremor_of(drawings[0]))
    return coloured


def _look_at(
    page: Image.Image, figure: np.ndarray, others: list[np.ndarray], pen_is_coloured: bool, again: bool = True
) -> list[Drawing]:
    """Traces a figure at the standard size. It and the other marks are given as points of the page."""
    box, scale = _frame(figure, page)
    pixels, scales = _crop(page, box, scale)
    ink, corner = find_ink(pixels, pen_is_coloured), np.array([box[1], box[0]])
    mask = ink.mask.copy()
    nearest = spatial.KDTree(np.concatenate([figure, *others])).query(
        corner + (np.argwhere(mask) + 0.5) / scales
    )
    mask[ink.mask] = nearest[1] < len(figure)
    parts = figures_in(mask)
    if not again or (len(parts) == 1 and abs(np.log(spreads_of(parts[0])[0] / SPREAD)) < 0.1):
        return [_traced(ink, mask, parts[0], box)]
    # Without the print, the figure has turned out to have another size, or to be several.
    figures = [corner + (part + 0.5) / scales for part in parts[:MAX_FIGURES]]
    return _from_each(figures, others, partial(_look_at, page, pen_is_coloured=pen_is_coloured, again=False))


def _frame(figure: np.ndarray, page: Image.Image) -> tuple[Box, float]:
    """Returns a figure's box with a margin, and the scale that brings it to the standard size."""
    across, along = spreads_of(figure)
    if along > _LONGEST * across:
        raise no_drawing("its marks are nearly straight lines, as on ruled paper")
    scale = SPREAD / across
    top, left = np.maximum(figure.min(axis=0) - _MARGIN / scale, 0)
    bottom, right = np.minimum(figure.max(axis=0) + _MARGIN / scale, (page.height, page.width))
    return (left, top, right, bottom), scale


def _crop(page: Image.Image, box: Box, scale: float) -> tuple[np.ndarray, np.ndarray]:
    """Resamples a part of the page. Also returns the exact scales down and across."""
    sides = np.subtract(box[2:], box[:2])
    size = np.maximum(np.round(sides * scale), 1).astype(int)
    part = page.resize(size.tolist(), Image.Resampling.BICUBIC, box=box)
    return np.asarray(part, dtype=np.float32), (size / sides)[::-1]


def _traced(ink: Ink, mask: np.ndarray, figure: np.ndarray, box: Box) -> Drawing:
    marks, _ = ndimage.label(mask, NEIGHBOURS)
    mask = np.isin(marks, marks[*figure.T])
    # Fading out at the edge of the mask keeps the line's own soft outline, and no grain of the paper.
    near = ndimage.gaussian_filter(ndimage.binary_dilation(mask, NEIGHBOURS).astype(np.float32), 0.7)
    amount = (np.clip(ink.amount, 0, 2) * near).astype(np.float32)
    strokes = trace(mask, amount)
    _check_is_line_drawing(strokes, mask)
    return Drawing(amount, strokes, box, ink.is_over_print)


def _check_is_line_drawing(strokes: list[np.ndarray], mask: np.ndarray) -> None:
    """Refuses what is no line drawing. It is lenient: the most impaired are broken and scribbled."""
    lengths = np.array([len(stroke) for stroke in strokes])
    # A circle is 8.9 of its standard deviations long.
    if not strokes or lengths.sum() < 9.5 * np.sqrt(spreads_of(np.concatenate(strokes)).prod()):
        raise no_drawing("its lines are too short for a spiral or a wave")
    typical, width = np.average(lengths, weights=lengths), mask.sum() / lengths.sum()
    if typical < 0.7 * SPREAD or (width > 6 and typical < 26 * width):
        raise no_drawing("its marks are patches or letters, not a pen's line")
    _check_not_ruled(strokes)


def _check_not_ruled(strokes: list[np.ndarray]) -> None:
    if strokes and _ruled_lines(strokes) >= 8:
        raise no_drawing("its paper is ruled or squared")


def _ruled_lines(strokes: list[np.ndarray]) -> int:
    """Counts the straight, parallel lines that cross the whole figure."""
    points = np.concatenate(strokes)
    angles = np.arctan2(*np.concatenate([normals_of(stroke, 4) for stroke in strokes]).T)
    commonest = np.radians(np.bincount(np.degrees(angles).round().astype(int) % 180).argmax())
    across = points @ [np.sin(commonest), np.cos(commonest)]
    along = points @ [np.cos(commonest), -np.sin(commonest)]
    on_line = np.convolve(np.bincount((across - across.min()).astype(int)), np.ones(3))
    return int(ndimage.label(on_line > 0.75 * np.ptp(along))[1])
