"""From a scan or a photo to its ink alone, at a standard size and strength.

Nothing after this step sees the paper, the light, the margins or the resolution of the file.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from PIL import Image
from scipy import ndimage

from ..errors import InputError
from ..io import Source, read
from .strokes import normals_of, thin, trace

KINDS = ("spiral", "wave")
SIZE = 256  # the box around a drawing is scaled to SIZE × SIZE pixels of area, in its own proportions
_MARGIN = 14
_SEARCH_SIDE = 768  # the page's long side while the drawing is looked for
_SMALLEST_SIDE = 48
_WIDEST_STROKE = 25  # anything broader is shade, not ink
_FAINTEST_INK = 0.02  # the share of the paper's light that a stroke must absorb
_LONGEST_BOX = 12  # times its width
_NEIGHBOURS = np.ones((3, 3))

Box = tuple[float, float, float, float]  # left, top, right, bottom


@dataclass(frozen=True)
class Drawing:
    """The ink of a spiral or a wave in the standard frame, with its traced strokes."""

    ink: np.ndarray  # float32 [h, w]: 0 on paper, about 1 along a typical stroke
    strokes: list[np.ndarray]  # centre lines as [n, (y, x)], a pixel apart, the longest first

    @cached_property
    def points(self) -> np.ndarray:
        """The points of all strokes, [n, (y, x)]."""
        return np.concatenate(self.strokes)

    @cached_property
    def pixels(self) -> tuple[np.ndarray, ...]:
        """The points, as an index into `ink`."""
        return tuple(np.clip(self.points.round().astype(int), 0, np.subtract(self.ink.shape, 1)).T)

    @cached_property
    def normals(self) -> np.ndarray:
        """The unit normal of the line at each point."""
        return np.concatenate([normals_of(stroke, 4) for stroke in self.strokes])

    @cached_property
    def kind(self) -> str:
        """`spiral` if the line keeps circling the middle of the drawing, and otherwise `wave`."""
        return "spiral" if np.mean(self.circling() ** 2) > 0.7 else "wave"

    def circling(self) -> np.ndarray:
        """Returns each point's sine between line and ray from the middle, with the drawing made round."""
        points = self.points
        unstretch = np.linalg.inv(np.linalg.cholesky(np.cov(points.T) + np.eye(2))).T
        rays = (points - points.mean(axis=0)) @ unstretch
        steps = (self.normals[:, ::-1] * [1, -1]) @ unstretch
        return np.sin(np.arctan2(*steps.T) - np.arctan2(*rays.T))


def read_picture(source: Source) -> np.ndarray:
    """Reads a file as a grey image, and refuses a brain scan."""
    content = read(source)
    if not isinstance(content, np.ndarray):
        raise _no_drawing("it is a brain scan")
    return content


def find_drawing(grey: np.ndarray) -> Drawing:
    """Finds, rescales and traces the drawing in a grey image, or raises InputError if it has none."""
    if min(grey.shape) < _SMALLEST_SIDE:
        raise InputError(f"it is too small to show a pen's line: under {_SMALLEST_SIDE} pixels a side")
    page = Image.fromarray(255 - grey if _is_light_on_dark(grey) else grey).convert("F")
    # The first look finds the drawing on the page; the second settles its box at the final scale.
    box = _locate(page, (0, 0, *page.size), _SEARCH_SIDE / max(page.size), 2 * _WIDEST_STROKE)
    box = _locate(page, *_frame(box, 3 * _MARGIN), _WIDEST_STROKE)
    darkness = _darkness(_crop(page, *_frame(box, _MARGIN)), _WIDEST_STROKE)
    mask, strength = _ink_mask(darkness)
    mask = _main_figure(mask)
    # Fading out at the edge of the mask keeps the line's own soft outline, and no grain of the paper.
    near = ndimage.gaussian_filter(ndimage.binary_dilation(mask, _NEIGHBOURS).astype(np.float32), 0.7)
    ink = np.clip(darkness / strength, 0, 2) * near
    drawing = Drawing(ink.astype(np.float32), trace(mask, ink))
    _check_is_line_drawing(drawing)
    return drawing


def _is_light_on_dark(grey: np.ndarray) -> bool:
    """Detects a tablet's dark canvas. On paper, however dim, ink is darker than its surroundings."""
    small = np.asarray(Image.fromarray(grey).reduce(max(1, max(grey.shape) // 256)), dtype=np.float32)
    return bool(np.median(small) < 100 and np.mean((small - ndimage.median_filter(small, 9)) ** 3) > 0)


def _frame(box: Box, margin: int) -> tuple[Box, float]:
    """Returns the box with a margin (in final pixels), and the scale that brings it to the standard size."""
    left, top, right, bottom = box
    sides = right - left, bottom - top
    if max(sides) > _LONGEST_BOX * min(sides):
        raise _no_drawing("its only mark is a nearly straight line")
    scale = SIZE / float(np.sqrt(sides[0] * sides[1]))
    extra = margin / scale
    return (left - extra, top - extra, right + extra, bottom + extra), scale


def _crop(page: Image.Image, box: Box, scale: float) -> np.ndarray:
    """Crops and resamples a part of the page. It is NaN beyond the page's edge."""
    corner = np.array(box[:2])
    size = np.maximum(np.round((box[2:] - corner) * scale), 1).astype(int)
    start = np.ceil(np.maximum(-corner * scale, 0)).astype(int)
    end = np.maximum(np.minimum(size, (page.size - corner) * scale).astype(int), start + 1)
    inside = np.clip([corner + start / scale, corner + end / scale], 0, page.size).ravel().tolist()
    part = np.full(size[::-1], np.nan, dtype=np.float32)
    part[start[1] : end[1], start[0] : end[0]] = page.resize(
        (end - start).tolist(), Image.Resampling.BICUBIC, box=inside
    )
    return part


def _locate(page: Image.Image, box: Box, scale: float, widest: int) -> Box:
    rows, columns = np.nonzero(_main_figure(_ink_mask(_darkness(_crop(page, box, scale), widest))[0]))
    return (
        box[0] + columns.min() / scale,
        box[1] + rows.min() / scale,
        box[0] + (columns.max() + 1) / scale,
        box[1] + (rows.max() + 1) / scale,
    )


def _darkness(grey: np.ndarray, widest: int) -> np.ndarray:
    """Returns the share of the paper's light that each pixel absorbs. Tint and shade cancel in the ratio."""
    on_page = ~np.isnan(grey)
    seen = grey[on_page].reshape(on_page.any(axis=1).sum(), -1)
    seen = ndimage.gaussian_filter(np.maximum(seen, 0) + 1, 0.8)
    paper = _bare_paper(seen, widest | 1)
    absorbed, on_sheet = 1 - seen / paper, _sheet(paper, widest // 8)
    darkness = np.zeros_like(grey)
    darkness[on_page] = np.where(on_sheet, absorbed - np.median(absorbed[on_sheet]), 0).ravel()
    return darkness


def _bare_paper(seen: np.ndarray, widest: int) -> np.ndarray:
    """Removes the ink by a closing, which fills thin dark lines but follows a shadow's or sheet's edge."""
    # A dark strip along much of the border is the table or the scanner's lid, however thin. Carrying it on
    # outwards makes it too wide to be filled in. A stroke that only touches the border is not carried on.
    for _ in range(2):
        run = seen.shape[1] // 3 | 1
        borders = np.pad(seen[[0, -1]], ((0, 0), (run, run)), mode="edge")
        borders = ndimage.grey_closing(borders, size=(1, run))[:, run:-run]
        seen = np.concatenate([borders[[0] * widest], seen, borders[[1] * widest]]).T
    return ndimage.grey_closing(seen, size=widest)[widest:-widest, widest:-widest]


def _sheet(paper: np.ndarray, reach: int) -> np.ndarray:
    """Masks the sheet: the large bright area within sharp edges. The table's grain around it is no ink."""
    areas, count = ndimage.label(
        ndimage.minimum_filter(paper, reach) > 0.7 * ndimage.maximum_filter(paper, reach)
    )
    if not count:
        return np.ones_like(paper, dtype=bool)
    return areas == 1 + np.bincount(areas.ravel(), weights=paper.ravel() ** 2)[1:].argmax()


def _ink_mask(darkness: np.ndarray) -> tuple[np.ndarray, float]:
    """Returns the mask of the ink, and how dark a typical stroke is."""
    smooth = ndimage.gaussian_filter(darkness, 0.6)
    # Ink only darkens, so the lighter half of the pixels shows the paper's grain alone.
    grain = -1.48 * float(np.median(smooth[smooth < 0])) if (smooth < 0).any() else 0.0
    clear = smooth > max(5 * grain, _FAINTEST_INK)
    if clear.sum() < SIZE // 2:
        raise _no_drawing("no pen line stands out from its background")
    # Weighted by darkness, so that many faint specks count for less than one line.
    strength = float(np.quantile(smooth[clear], 0.7, weights=smooth[clear], method="inverted_cdf"))
    # A line's edge is at half of its own darkness, so a light stroke is as wide as a heavy one.
    floor = max(2.5 * grain, 0.12 * strength)
    parts, _ = ndimage.label(smooth > np.maximum(0.5 * ndimage.maximum_filter(smooth, 5), floor), _NEIGHBOURS)
    sure = np.bincount(parts[clear & (smooth > 0.2 * strength)], minlength=parts.max() + 1) >= 4
    sure[0] = False
    return sure[parts], strength


def _main_figure(mask: np.ndarray) -> np.ndarray:
    """Drops specks, and small marks that stand apart, such as a name or a date."""
    parts, _ = ndimage.label(mask, _NEIGHBOURS)
    spans = np.array([0] + [max(y.stop - y.start, x.stop - x.start) for y, x in ndimage.find_objects(parts)])
    if spans.max() < 20:
        raise _no_drawing("it has specks but no pen line")
    lines = (spans >= 0.06 * spans.max())[parts]
    groups, _ = ndimage.label(ndimage.maximum_filter(lines, max(3, spans.max() // 12)))
    amounts = np.bincount(groups[thin(lines)], minlength=groups.max() + 1)
    return lines & (amounts >= 0.15 * amounts.max())[groups]


def _check_is_line_drawing(drawing: Drawing) -> None:
    """Refuses what is no line drawing. It is lenient: the most impaired are broken and scribbled."""
    lengths = np.array([len(stroke) for stroke in drawing.strokes])
    if lengths.sum() < 1.8 * SIZE:
        raise _no_drawing("its lines are too short for a spiral or a wave")
    typical, width = np.average(lengths, weights=lengths), (drawing.ink > 0.3).sum() / lengths.sum()
    if typical < SIZE / 6 or (width > 6 and typical < 26 * width):
        raise _no_drawing("its marks are patches or letters, not a pen's line")
    if _ruled_lines(drawing) >= 8:
        raise _no_drawing("its paper is ruled or squared")


def _ruled_lines(drawing: Drawing) -> int:
    """Counts the straight, parallel lines that cross the whole figure."""
    angles = np.arctan2(*drawing.normals.T)
    commonest = np.radians(np.bincount(np.degrees(angles).round().astype(int) % 180).argmax())
    across = drawing.points @ [np.sin(commonest), np.cos(commonest)]
    along = drawing.points @ [np.cos(commonest), -np.sin(commonest)]
    on_line = np.convolve(np.bincount((across - across.min()).astype(int)), np.ones(3))
    return int(ndimage.label(on_line > 0.75 * np.ptp(along))[1])


def _no_drawing(cause: str) -> InputError:
    return InputError(f"no drawing was found: {cause}; give a picture of one spiral or wave on plain paper")
