"""Finds samples that are the same picture or scan, resized or saved again."""

from collections.abc import Iterable, Iterator

import numpy as np

from pdlightning.data.index import Facts
from pdlightning.data.pixels import vectors_of
from pdlightning.inference.forms import InputForm

# Different people's scans are nearer to each other than a drawing is to its own JPEG, so no fixed distance
# will do. Two images are copies if they are this much nearer to each other than to their other neighbours.
_RATIO = 1 / 3
# Up to each distance, the rank of that other neighbour. Very close copies may come in larger families.
_RANKS = {0.1: 16, 0.3: 4}
_NEIGHBOURS = max(_RANKS.values())
_FARTHEST_SCAN = 0.1
_LEAST_SCAN_VALUES = 8
_ROUNDING = 0.0005  # of a fingerprint's numbers
_TREES, _LEAF_SIZE = 6, 128


def near_copies(facts: Iterable[Facts]) -> list[tuple[str, str]]:
    """Returns the pairs of samples that are copies of each other, though their pixels differ."""
    distinct = sorted({own.sample: own for own in facts if own.fingerprint}.items())
    groups: dict[tuple[int, ...], list[Facts]] = {}
    for _, own in distinct:
        groups.setdefault(() if own.form is InputForm.IMAGE else tuple(own.shape), []).append(own)
    pairs = []
    for shape, group in groups.items():
        vectors = vectors_of([own.fingerprint for own in group])
        found = _same_scans(vectors) if shape else _same_images(vectors)
        pairs += [(group[first].sample, group[second].sample) for first, second in sorted(found)]
    return pairs


def _same_images(vectors: np.ndarray) -> set[tuple[int, int]]:
    others, distances = _nearest(vectors)
    own = np.broadcast_to(np.arange(len(vectors))[:, None], others.shape)
    is_copy = np.zeros(others.shape, bool)
    for limit, rank in _RANKS.items():
        # A group that makes up much of the cohort is a class or a site with a look of its own.
        usual = distances[:, min(rank, max(3, len(vectors) // 4)) - 1]
        is_copy |= distances < np.minimum(limit, _RATIO * np.minimum(usual[own], usual[others]))
    return _pairs(own[is_copy], others[is_copy])


def _same_scans(vectors: np.ndarray) -> set[tuple[int, int]]:
    """Another scale or number type keeps the order of voxels, which another scan's noise upsets."""
    others, distances = _nearest(vectors)
    own, rank = np.nonzero(distances < _FARTHEST_SCAN)

    def keeps_order(first: np.ndarray, second: np.ndarray) -> bool:
        ordered = second[np.lexsort((second, first))]
        is_sorted = (np.maximum.accumulate(ordered) - ordered).max() <= _ROUNDING
        return is_sorted and min(len(np.unique(first)), len(np.unique(second))) >= _LEAST_SCAN_VALUES

    return {(a, b) for a, b in _pairs(own, others[own, rank]) if keeps_order(vectors[a], vectors[b])}


def _pairs(first: np.ndarray, second: np.ndarray) -> set[tuple[int, int]]:
    return set(zip(np.minimum(first, second).tolist(), np.maximum(first, second).tolist(), strict=True))


def _nearest(vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns each vector's nearest neighbours and their distances, nearest first.

    Only vectors in one leaf of a random projection tree are compared, so the time grows about as their count.
    A vector with too few neighbours gets itself, at the distance of 1.
    """
    count, generator = len(vectors), np.random.default_rng(0)
    trees = _TREES if count > _LEAF_SIZE else 1
    others = np.tile(np.arange(count)[:, None], (1, trees * _NEIGHBOURS))
    squares = np.ones(others.shape, np.float32)
    for tree in range(trees):
        directions = generator.standard_normal((vectors.shape[1], count.bit_length()), np.float32)
        for leaf in _leaves(np.arange(count), vectors @ directions):
            centred = vectors[leaf] - vectors[leaf].mean(axis=0)
            lengths = (centred**2).sum(axis=1)
            within = lengths[:, None] + lengths - 2 * centred @ centred.T
            np.fill_diagonal(within, np.inf)
            if kept := min(_NEIGHBOURS, len(leaf) - 1):
                nearest = np.argpartition(within, kept - 1, axis=1)[:, :kept]
                columns = slice(tree * _NEIGHBOURS, tree * _NEIGHBOURS + kept)
                others[leaf, columns] = leaf[nearest]
                squares[leaf, columns] = np.take_along_axis(within, nearest, axis=1)
    others, squares = _sorted_by(others, others, squares)
    squares[:, 1:][others[:, 1:] == others[:, :-1]] = 1  # found in several trees
    others, squares = _sorted_by(squares, others, squares)
    return others[:, :_NEIGHBOURS], np.sqrt(squares[:, :_NEIGHBOURS].clip(0, 1))


def _leaves(rows: np.ndarray, projections: np.ndarray, depth: int = 0) -> Iterator[np.ndarray]:
    """Halves the rows by one projection after another, until they are few."""
    if len(rows) <= _LEAF_SIZE:
        yield rows
        return
    for half in np.array_split(rows[np.argsort(projections[rows, depth])], 2):
        yield from _leaves(half, projections, depth + 1)


def _sorted_by(keys: np.ndarray, *arrays: np.ndarray) -> list[np.ndarray]:
    order = np.argsort(keys, axis=1)
    return [np.take_along_axis(array, order, axis=1) for array in arrays]
