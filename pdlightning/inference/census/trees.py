"""Decision trees: alone, bagged and boosted."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from math import isqrt

import numpy as np

from .cart import Grower, tree_answers
from .estimator import Estimator

Voters = Iterator[tuple[np.ndarray, float]]  # each tree, with its say in the vote


class _Trees(Estimator):
    random_state: int

    def _fit(self, features: np.ndarray, labels: np.ndarray, copies: np.ndarray) -> None:
        grower = Grower(features, labels, np.random.default_rng(self.random_state))
        self.trees_, self.says_ = zip(*self._grow(grower, copies), strict=True)

    @abstractmethod
    def _grow(self, grower: Grower, copies: np.ndarray) -> Voters: ...

    def _predict(self, features: np.ndarray) -> np.ndarray:
        features = np.ascontiguousarray(features, np.float64)
        votes = self._one_hot(np.array([tree_answers(tree, features) for tree in self.trees_]))
        return (np.reshape(self.says_, (-1, 1, 1)) * votes).sum(axis=0).argmax(axis=1)


@dataclass(eq=False, repr=False)
class Tree(_Trees):
    splits: int = 100
    random_state: int = 0

    def _grow(self, grower: Grower, copies: np.ndarray) -> Voters:
        yield grower.grow(copies, self.splits), 1.0


@dataclass(eq=False, repr=False)
class BaggedTrees(_Trees):
    """Full trees on bootstrap samples of the copies; a split sees the square root of the features."""

    members: int = 30
    random_state: int = 0

    def _grow(self, grower: Grower, copies: np.ndarray) -> Voters:
        for drawn in grower.generator.multinomial(round(copies.sum()), copies / copies.sum(), self.members):
            yield grower.grow(drawn.astype(float), tries=isqrt(len(grower.columns))), 1.0


@dataclass(eq=False, repr=False)
class BoostedTrees(_Trees):
    """AdaBoost (SAMME). With `undersample`, RUSBoost: each tree sees equally many copies of each class."""

    undersample: bool = False
    members: int = 30
    splits: int = 20
    rate: float = 0.1
    random_state: int = 0

    def _grow(self, grower: Grower, copies: np.ndarray) -> Voters:
        features, labels, classes = grower.columns.T.copy(), grower.labels, len(self.classes_)
        weights = copies / copies.sum()
        for member in range(self.members):
            seen = weights * _undersample(labels, copies, grower.generator) if self.undersample else weights
            tree = grower.grow(seen, self.splits)
            wrong = tree_answers(tree, features) != labels
            error = weights[wrong].sum()
            if not 0 < error < 1 - 1 / classes:  # nothing is left to learn, or nothing was learnt
                if error == 0 or member == 0:
                    yield tree, 1.0
                return
            say = float(self.rate * np.log((1 - error) / error * (classes - 1)))
            yield tree, say
            weights = weights * np.exp(say * wrong)
            weights /= weights.sum()


def _undersample(labels: np.ndarray, copies: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    """The share of each row's copies that stays when every class is cut to the size of the smallest."""
    whole = np.ceil(copies).astype(int)
    rows = np.repeat(np.arange(len(labels)), whole)
    sizes = np.bincount(labels[rows])
    kept = [generator.permutation(rows[labels[rows] == label])[: sizes.min()] for label in range(len(sizes))]
    return np.bincount(np.concatenate(kept), minlength=len(labels)) / np.maximum(whole, 1)
