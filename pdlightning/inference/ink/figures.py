"""Groups the marks of a sheet into figures, each of which may be a drawing."""

import numpy as np
from scipy import ndimage, spatial
from scipy.cluster.hierarchy import DisjointSet

from .drawing import SPREAD, kind_of, made_round, spreads_of
from .paper import no_drawing
from .strokes import NEIGHBOURS, paths_through, thin

_MOST_POINTS = 6000  # of a sheet's lines, when they are compared
_LEAST_SHARE = 0.25  # of the longest figure's line; less is a name, a date or a stray mark
_WINDING = 3.0  # a whole drawing's length, in sides of a square as large as its box; a circle has 2.5


def figures_in(mask: np.ndarray) -> list[np.ndarray]:
    """Returns the skeleton of each figure as [n, (y, x)], the longest first."""
    points, marks, _, spans = _marks(mask)
    if (span := spans.max()) < 20:
        raise no_drawing("it has only specks, boxes or ruled squares")
    is_line = (spans >= max(0.06 * span, 4))[marks]
    points, marks = points[is_line], marks[is_line]
    groups, tried = DisjointSet(np.unique(marks)), set()

    def points_of(mark: int) -> np.ndarray:
        return points[np.isin(marks, list(groups.subset(mark)))]

    # Twice, since a ring of fragments encloses what is inside it only once they are joined.
    for gap, first, second in 2 * _neighbours(points, marks):
        pair = frozenset(frozenset(groups.subset(mark)) for mark in (first, second))
        if len(pair) == 2 and pair not in tried:
            tried.add(pair)
            small, large = sorted((points_of(first), points_of(second)), key=len)
            if _belong_together(small, large, gap / span):
                groups.merge(first, second)
    figures = sorted((points_of(min(group)) for group in groups.subsets()), key=len, reverse=True)
    return [figure for figure in figures if len(figure) >= _LEAST_SHARE * len(figures[0])]


def _belong_together(small: np.ndarray, large: np.ndarray, gap: float) -> bool:
    """Returns whether two groups of marks are parts of one drawing. `gap` is a share of the largest mark."""
    if _encloses(large, small) or _encloses(small, large):
        return True
    if len(small) < 0.1 * len(large):
        return gap < 1 / 12
    if gap > 1 / 2 or not (_is_whole(small) and _is_whole(large)):
        return gap < 1 / 4
    # Half of a wave looks like a whole one. It shows by a loose end that faces the other half's.
    strokes = [paths_through(points) for points in (small, large)]
    if not all(strokes):
        return False
    ends = [np.concatenate([stroke[[0, -1]] for stroke in own]) for own in strokes]
    apart = spatial.distance.cdist(*ends).min() / spreads_of(np.concatenate([small, large]))[0]
    are_long = len(small) > len(large) / 2 and min(map(_round_length, strokes)) > 17  # over two periods each
    return bool(apart < (0.2 if are_long or any(map(_is_whole_spiral, strokes)) else 1.2))


def boxes_in(mask: np.ndarray) -> np.ndarray:
    """Masks the marks that are printed boxes or tables, in which a form may have its drawings."""
    points, marks, parts, spans = _marks(mask)
    largest = [mark for mark in np.argsort(-spans)[:30] if spans[mark] > 100]
    return np.isin(parts, [mark for mark in largest if _is_box(points[marks == mark], spans[mark])])


def _marks(mask: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Returns the skeleton's points, the mark of each, the mark of each pixel, and each mark's span."""
    parts, _ = ndimage.label(mask, NEIGHBOURS)
    spans = np.array([0] + [max(y.stop - y.start, x.stop - x.start) for y, x in ndimage.find_objects(parts)])
    points = np.argwhere(thin(mask))
    return points, parts[*points.T], parts, spans


def _is_box(points: np.ndarray, span: int) -> bool:
    """Returns whether nearly all of a mark is long straight lines at right angles."""
    step = len(points) // 1000 + 1
    angles = np.radians(np.arange(0, 180, 0.5))[:, None]
    across = np.sin(angles) * points[::step, 0] + np.cos(angles) * points[::step, 1]
    bins = ((across - across.min()) / (2 + span / 200)).astype(int)
    width = bins.max() + 1
    counts = np.stack([np.bincount(row, minlength=width) for row in bins])
    usual = np.nanmedian(np.where(counts, counts, np.nan), axis=1, keepdims=True)
    on_lines = (counts * (counts > np.maximum(span / 5 / step, 4 * usual))).sum(axis=1)
    shares = on_lines.reshape(2, -1) / bins.shape[1]  # a column holds two directions at right angles
    return bool(((shares.sum(axis=0) > 0.9) & (shares.min(axis=0) > 0.2)).any())


def _neighbours(points: np.ndarray, marks: np.ndarray) -> list[tuple[float, int, int]]:
    """Returns the gap between each two marks that face each other, the smallest first."""
    if np.ptp(marks) == 0 or len(points) < 4:
        return []
    step = len(points) // _MOST_POINTS + 1
    corners = step * spatial.Delaunay(points[::step], qhull_options="QJ").simplices
    edges = np.concatenate([corners[:, :2], corners[:, 1:], corners[:, ::2]])
    gaps = np.linalg.norm(points[edges[:, 0]] - points[edges[:, 1]], axis=1)
    order = np.argsort(gaps, kind="stable")
    pairs = np.sort(marks[edges[order]], axis=1)
    nearest = np.sort(np.unique(pairs @ [int(marks.max()) + 1, 1], return_index=True)[1])
    return [(gaps[order[row]], *pairs[row]) for row in nearest]


def _is_whole(points: np.ndarray) -> bool:
    across, along = spreads_of(points)
    return len(points) > _WINDING * np.sqrt(12 * max(across, along / 6) * along)


def _is_whole_spiral(strokes: list[np.ndarray]) -> bool:
    """Tells a spiral from one arch of a wave, which also turns about its middle, but only once."""
    return kind_of(strokes) == "spiral" and _round_length(strokes) > 14


def _round_length(strokes: list[np.ndarray]) -> float:
    """Returns the line's length in standard deviations. It counts turns, whatever the proportions."""
    return sum(map(len, made_round(strokes))) / SPREAD


def _encloses(outer: np.ndarray, inner: np.ndarray) -> bool:
    """Returns whether much of one mark lies within the outline of another, as a spiral's inner turns do."""
    if len(outer) < 4:
        return False
    sides = spatial.ConvexHull(outer, qhull_options="QJ").equations
    return bool(np.mean((inner @ sides[:, :2].T + sides[:, 2] < 0).all(axis=1)) > 0.4)
