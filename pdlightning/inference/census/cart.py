"""Gini trees on features that are sorted once, for all the trees of an ensemble.

scikit-learn sorts every feature again in every node, which made boosting nine tenths of the whole search.
"""

import numpy as np

from .compiling import compiled

# A tree is a float64 table with a row for each node. A node's right child follows its left one.
_FEATURE, _THRESHOLD, _LEFT, _ANSWER = range(4)


class Grower:
    def __init__(self, features: np.ndarray, labels: np.ndarray, generator: np.random.Generator) -> None:
        self.columns = np.ascontiguousarray(features.T, np.float64)
        self.order = np.argsort(self.columns, axis=1).astype(np.int32)
        self.labels, self.generator = labels, generator

    def grow(self, weights: np.ndarray, splits: int | None = None, tries: int | None = None) -> np.ndarray:
        """The best split first, up to `splits` of them. Each sees `tries` random features (default: all)."""
        width, count = self.columns.shape
        seed = int(self.generator.integers(2**32))
        return _grow(
            self.columns, self.order.copy(), self.labels, weights, splits or count, tries or width, seed
        )


@compiled
def tree_answers(tree: np.ndarray, features: np.ndarray) -> np.ndarray:
    answers = np.empty(len(features), np.int64)
    for row in range(len(features)):
        node = 0
        while tree[node, _LEFT]:
            goes_right = features[row, int(tree[node, _FEATURE])] > tree[node, _THRESHOLD]
            node = int(tree[node, _LEFT]) + goes_right
        answers[row] = tree[node, _ANSWER]
    return answers


@compiled
def _grow(
    columns: np.ndarray,
    order: np.ndarray,
    labels: np.ndarray,
    weights: np.ndarray,
    splits: int,
    tries: int,
    seed: int,
) -> np.ndarray:
    """A node's rows are a span of `order`, which stays sorted for each feature."""
    np.random.seed(seed)
    tree, gains = np.zeros((2 * splits + 1, 4)), np.zeros(2 * splits + 1)
    spans = [(0, _partition(order, 0, len(labels), weights > 0))]
    candidates, classes, judged = np.arange(len(columns)), labels.max() + 1, 0
    while True:
        for node in range(judged, len(spans)):
            start, end = spans[node]
            totals = np.zeros(classes)
            for row in order[0, start:end]:
                totals[labels[row]] += weights[row]
            tree[node, _ANSWER] = totals.argmax()
            if len(spans) < len(tree) and np.count_nonzero(totals) > 1:
                gains[node], tree[node, _FEATURE], tree[node, _THRESHOLD] = _best_split(
                    columns, order[:, start:end], labels, weights, totals, candidates, tries
                )
        judged, node = len(spans), int(gains.argmax())
        if judged == len(tree) or gains[node] <= 0:
            return tree[:judged].copy()
        start, end = spans[node]
        middle = _partition(order, start, end, columns[int(tree[node, _FEATURE])] <= tree[node, _THRESHOLD])
        tree[node, _LEFT], gains[node] = judged, 0
        spans.append((start, middle))
        spans.append((middle, end))


@compiled
def _best_split(
    columns: np.ndarray,
    order: np.ndarray,
    labels: np.ndarray,
    weights: np.ndarray,
    totals: np.ndarray,
    candidates: np.ndarray,
    tries: int,
) -> tuple[float, int, float]:
    """The fall in weighted Gini impurity, the feature and the threshold.

    A side's purity is the sum of its classes' squared weights, divided by its whole weight.
    """
    total, squares = 0.0, 0.0
    for weight in totals:
        total, squares = total + weight, squares + weight**2
    best, best_feature, threshold = 0.0, 0, 0.0
    left = np.empty(len(totals))
    for drawn in range(len(candidates)):
        if drawn >= tries and best > 0:  # a constant feature is no try
            break
        other = np.random.randint(drawn, len(candidates))
        feature = candidates[other]
        candidates[other], candidates[drawn] = candidates[drawn], feature
        left.fill(0)
        on_left, left_squares, right_squares = 0.0, 0.0, squares
        for i in range(order.shape[1] - 1):
            row = order[feature, i]
            label, weight = labels[row], weights[row]
            left_squares += weight * (2 * left[label] + weight)
            right_squares -= weight * (2 * (totals[label] - left[label]) - weight)
            left[label] += weight
            on_left += weight
            on_right = total - on_left
            if left_squares * on_right + right_squares * on_left > best * on_left * on_right:
                low, high = columns[feature, row], columns[feature, order[feature, i + 1]]
                if on_right > 0 and low < (low + high) / 2 < high:
                    best = left_squares / on_left + right_squares / on_right
                    best_feature, threshold = feature, (low + high) / 2
    return best - squares / total, best_feature, threshold


@compiled
def _partition(order: np.ndarray, start: int, end: int, goes_left: np.ndarray) -> int:
    """Moves those rows to the front of the span, keeping their order, and says where the others begin."""
    others, kept = np.empty(end - start, order.dtype), start
    for rows in order:
        kept, moved = start, 0
        for i in range(start, end):
            row = rows[i]
            rows[kept] = others[moved] = row  # written to both, since a branch here can't be predicted
            kept += goes_left[row]
            moved += not goes_left[row]
        for i in range(moved):
            rows[kept + i] = others[i]
    return kept
