"""The centre lines of a drawing's ink, in order along each stroke."""

import numpy as np
from scipy import ndimage, sparse
from scipy.sparse import csgraph

_SHORTEST_STROKE = 16  # pixels; shorter branches come from the roughness of a line's edge
_MAX_STROKES = 80
NEIGHBOURS = np.ones((3, 3))
_RING = [(-1, 0), (-1, 1), (0, 1), (1, 1), (1, 0), (1, -1), (0, -1), (-1, -1)]


def trace(mask: np.ndarray, ink: np.ndarray) -> list[np.ndarray]:
    """Returns the strokes of an ink mask as [n, (y, x)] points a pixel apart, the longest first."""
    strokes = [_centre(path, ink) for path in paths_through(np.argwhere(thin(_fill_pinholes(mask))))]
    return sorted((stroke for stroke in strokes if len(stroke) >= 8), key=len, reverse=True)


def paths_through(skeleton: np.ndarray) -> list[np.ndarray]:
    """Puts the pixels of a skeleton, [n, (y, x)], in order along each of its long branches."""
    return [skeleton[path].astype(float) for path in _long_paths(pixel_graph(skeleton))]


def _fill_pinholes(mask: np.ndarray) -> np.ndarray:
    holes, _ = ndimage.label(~mask)
    return mask | (np.bincount(holes.ravel()) <= 12)[holes]


def _removable(turn: int) -> np.ndarray:
    """Tabulates Guo and Hall's thinning rule for the 256 neighbourhoods, in one of its two passes."""
    ring = np.roll((np.arange(256)[:, None] >> np.arange(8)) & 1, 4 * turn, axis=1)
    sides, corners = ring[:, 0::2], ring[:, 1::2]
    next_sides = np.roll(sides, -1, axis=1)
    pieces = ((1 - sides) & (corners | next_sides)).sum(axis=1)
    neighbours = np.minimum((sides | corners).sum(axis=1), (corners | next_sides).sum(axis=1))
    held = (ring[:, 0] | ring[:, 1] | (1 - ring[:, 3])) & ring[:, 2]
    return (pieces == 1) & (neighbours >= 2) & (neighbours <= 3) & (held == 0)


def thin(mask: np.ndarray) -> np.ndarray:
    """Thins a mask to its skeleton, one pixel wide."""
    line, width = np.pad(mask, 1).ravel(), mask.shape[1] + 2
    pixels, around = np.flatnonzero(line), np.dot(_RING, (width, 1))
    count, rules = -1, [_removable(0), _removable(1)]
    while count != (count := len(pixels)):
        for rule in rules:
            removed = rule[np.packbits(line[pixels[:, None] + around], bitorder="little")]
            line[pixels[removed]] = False
            pixels = pixels[~removed]
    return line.reshape(-1, width)[1:-1, 1:-1]


def pixel_graph(pixels: np.ndarray) -> sparse.csr_array:
    """Returns the graph of pixels that touch, weighted by their distances."""
    number = np.full(pixels.max(axis=0, initial=0) + 3, -1)
    number[*(pixels + 1).T] = np.arange(len(pixels))
    neighbours = np.stack([number[*(pixels + 1 + step).T] for step in _RING], axis=1)
    start, direction = np.nonzero(neighbours >= 0)
    distances = np.linalg.norm(_RING, axis=1)[direction]
    return sparse.csr_array((distances, (start, neighbours[start, direction])), shape=(len(pixels),) * 2)


def _long_paths(graph: sparse.csr_array) -> list[np.ndarray]:
    """Takes the longest route out of the largest piece, again and again, so that spurs are left over."""
    left = np.arange(graph.shape[0])
    paths: list[np.ndarray] = []
    while len(left) and len(paths) < _MAX_STROKES:
        rest = graph[left][:, left]
        pieces = csgraph.connected_components(rest, directed=False)[1]
        sizes = np.bincount(pieces)
        if sizes.max() < _SHORTEST_STROKE:
            break
        path = _route_from(rest, _route_from(rest, int(np.argmax(pieces == sizes.argmax())))[0])
        if len(path) >= _SHORTEST_STROKE:
            paths.append(left[path])
        left = np.delete(left, path)
    return paths


def _route_from(graph: sparse.csr_array, start: int) -> list[int]:
    """Returns the path from the farthest pixel that can be reached back to `start`."""
    distances, previous = csgraph.dijkstra(graph, indices=start, return_predecessors=True)
    route = [int(np.argmax(np.where(np.isfinite(distances), distances, -1)))]
    while route[-1] != start:
        route.append(previous[route[-1]])
    return route


def _centre(path: np.ndarray, ink: np.ndarray) -> np.ndarray:
    """Moves each point onto the middle of the ink. Tremor is often less than a pixel."""
    across = np.linspace(-3, 3, 13)
    for _ in range(2):
        path = resample_evenly(ndimage.gaussian_filter1d(path, 1, axis=0, mode="nearest"))
        normals = normals_of(path, 2)
        weights = profiles(ink, path, normals, across) ** 2 * np.hanning(15)[1:-1] + 1e-9
        path = path + normals * (weights @ across / weights.sum(axis=1))[:, None]
    return resample_evenly(path)


def normals_of(stroke: np.ndarray, smoothing: float) -> np.ndarray:
    """Returns the unit normal at each point of a stroke, smoothed over `smoothing` points."""
    steps = ndimage.gaussian_filter1d(stroke, smoothing, axis=0, order=1, mode="nearest")
    return steps[:, ::-1] * [1, -1] / (np.linalg.norm(steps, axis=1, keepdims=True) + 1e-9)


def profiles(ink: np.ndarray, points: np.ndarray, normals: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Samples the ink across the line at each point, as [points, offsets]."""
    places = points.T[:, :, None] + normals.T[:, :, None] * offsets
    return ndimage.map_coordinates(ink, places, order=1)


def resample_evenly(path: np.ndarray) -> np.ndarray:
    """Returns points along a path, one unit of length apart."""
    travelled = np.concatenate([[0], np.cumsum(np.linalg.norm(np.diff(path, axis=0), axis=1))])
    steps = np.arange(0, travelled[-1] + 1e-6)
    return np.stack([np.interp(steps, travelled, axis) for axis in path.T], axis=1)
