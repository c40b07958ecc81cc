"""Separates a pen's line from the print that it was drawn over, where one has colour and the other none."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage, sparse
from scipy.cluster.hierarchy import DisjointSet
from scipy.sparse import csgraph

from .filters import maximum_filter
from .paper import darkness_of, ink_mask
from .strokes import NEIGHBOURS, pixel_graph, thin

_LUMA = np.array([0.299, 0.587, 0.114], dtype=np.float32)
_WIDEST_STROKE = 25
# The colour's strength, times the difference in saturation between pen and print. Scanned pencil, whose
# faint parts lose their tint, has up to 0.006. A black print is no pencil, and may hide nearly all colour.
_LEAST_COLOUR, _LEAST_COLOUR_ON_BLACK = 0.007, 0.001
_LEAST_PRINT = 0.05  # as a share of the ink


@dataclass(frozen=True)
class Ink:
    """The pen's line in a picture."""

    amount: np.ndarray  # 0 on paper, about 1 along a typical stroke
    mask: np.ndarray
    is_over_print: bool = False


def find_ink(pixels: np.ndarray, pen_is_coloured: bool) -> Ink:
    """Finds the pen's line in a grey or RGB picture. Where all marks have one colour, all are the pen's."""
    darkness = darkness_of(pixels @ _LUMA if pixels.ndim == 3 else pixels, _WIDEST_STROKE)
    mask, strength = ink_mask(darkness)
    # Beside a black print, a pen may be fainter than a stray mark is beside a pen.
    marks = mask | ink_mask(darkness, faintest=0.05)[0]
    share = _coloured_share(pixels, darkness, marks) if pixels.ndim == 3 else None
    if share is None:
        return Ink(darkness / strength, mask)
    share = share if pen_is_coloured else 1 - share
    pen, printed = darkness * share, darkness * (1 - share)
    pen_mask, pen_strength = ink_mask(pen, faintest=0.3)
    on_print = ndimage.binary_dilation(marks & ((share < 0.6) | ~pen_mask), NEIGHBOURS)
    hidden = _hidden_stretches(pen_mask, on_print)
    beside = ndimage.gaussian_filter(ndimage.binary_dilation(hidden, NEIGHBOURS, 3).astype(np.float32), 1)
    amount = pen / pen_strength + 0.3 * beside * printed / strength
    return Ink(amount, pen_mask | hidden, is_over_print=True)


def _coloured_share(pixels: np.ndarray, darkness: np.ndarray, mask: np.ndarray) -> np.ndarray | None:
    """Returns the coloured ink's share of each pixel's darkness, or None unless there is black ink too."""
    near = ndimage.binary_dilation(mask, NEIGHBOURS, 3)
    if near.all():
        return None
    darkness = ndimage.gaussian_filter(darkness, 0.6)
    chroma = _chroma(pixels, darkness, mask, near)
    saturation = chroma / np.maximum(darkness, min(0.08, 0.5 * np.quantile(darkness[mask], 0.1)))
    # A line's middle is darkest. JPEG smears its colour out to the edges.
    middles = mask & (darkness > 0.8 * maximum_filter(darkness, 3))
    lowest = np.quantile(saturation[middles], _LEAST_PRINT)
    # The pen's own saturation shows only where it runs clear of the print, which may be seldom.
    strength = np.quantile(chroma[near], 0.97)
    highest = np.median(saturation[near & (chroma >= strength)])

    is_black = np.median(darkness[middles & (saturation <= lowest)]) > 0.55
    if (
        strength * (highest - lowest) < (_LEAST_COLOUR_ON_BLACK if is_black else _LEAST_COLOUR)
        or strength < 6 * np.median(np.abs(chroma[~near]))  # the paper's noise
        or _is_one_ink(chroma, darkness, middles, near)
    ):
        return None
    return np.clip(1.3 * (saturation - lowest) / (highest - lowest) - 0.1, 0, 1)


def _chroma(pixels: np.ndarray, darkness: np.ndarray, mask: np.ndarray, near: np.ndarray) -> np.ndarray:
    """Returns how much each pixel has of the marks' main hue. Against its paper, black has none."""
    reach = (2 * _WIDEST_STROKE, 2 * _WIDEST_STROKE, 0)
    weights = ~near[..., None] + np.float32(1e-3)
    paper = ndimage.uniform_filter(pixels * weights, reach) / ndimage.uniform_filter(weights, reach)
    passed = ndimage.gaussian_filter(pixels / (paper + 1), (1, 1, 0))
    colour = passed - (passed @ _LUMA)[..., None]
    # A scanner's channels are slightly out of line, which gives black a red edge and a blue one.
    slopes = np.stack(np.gradient(darkness), axis=-1)
    colour -= slopes @ np.linalg.lstsq(slopes[near], colour[near])[0]
    chroma = colour @ np.linalg.eigh(colour[mask].T @ colour[mask])[1][:, -1]
    return chroma * np.sign(np.sum(chroma[mask] ** 3))


def _is_one_ink(chroma: np.ndarray, darkness: np.ndarray, middles: np.ndarray, near: np.ndarray) -> bool:
    """Detects JPEG's halo around a single ink: summed across the line, colour cancels or never changes."""
    net_chroma, net_darkness = (ndimage.gaussian_filter(values, 2.5) for values in (chroma, darkness))
    low, high = np.quantile(net_chroma[middles] / net_darkness[middles].clip(1e-3), [0.02, 0.95])
    cancels = np.quantile(net_chroma[near], 0.97) < 0.43 * np.quantile(chroma[near], 0.97)
    return bool(cancels or low > 0.4 * high)


def _hidden_stretches(pen: np.ndarray, printed: np.ndarray) -> np.ndarray:
    """Masks where the pen ran unseen along the print: the shortest ways on it between loose ends."""
    line, hidden = thin(pen), np.zeros_like(pen)
    loose = line & (ndimage.convolve(line.astype(int), NEIGHBOURS, mode="constant") <= 2)
    if not loose.any():
        return hidden
    # A skeleton stops short of its line's end.
    printed = printed | ndimage.binary_dilation(loose, NEIGHBOURS, 5, mask=pen)
    pixels = np.argwhere(printed)
    graph = pixel_graph(pixels)
    distances, previous, origins = csgraph.dijkstra(
        graph, indices=np.flatnonzero(loose[printed]), return_predecessors=True, min_only=True
    )
    pieces = ndimage.label(pen, NEIGHBOURS)[0][printed]
    first, second = sparse.triu(graph).nonzero()
    meets = origins[first] != origins[second]
    meetings = np.column_stack([first, second])[meets]

    joined = DisjointSet(np.unique(pieces))
    for meeting in meetings[distances[meetings].sum(axis=1).argsort()]:
        if joined.merge(*pieces[origins[meeting]]):
            for pixel in meeting:
                while pixel >= 0:
                    hidden[*pixels[pixel]] = True
                    pixel = previous[pixel]
    return ndimage.binary_dilation(hidden)
