"""What the presets have in common."""

from abc import ABC, abstractmethod
from typing import Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin


class Estimator(ClassifierMixin, BaseEstimator, ABC):
    """A scikit-learn classifier for standardised features, in which a row of weight w is w copies of it.

    The paper balances classes by copying samples. Counting the copies gives the same model from a third
    of the rows. Fitted attributes hold only arrays and plain scikit-learn objects, so they can be stored.
    """

    def fit(self, X: np.ndarray, y: np.ndarray, sample_weight: np.ndarray | None = None) -> Self:
        self.classes_, labels = np.unique(y, return_inverse=True)
        if len(self.classes_) > 1:
            self._fit(X, labels, np.ones(len(X)) if sample_weight is None else sample_weight.astype(float))
        return self

    def predict(self, X: np.ndarray) -> np.ndarray:
        return self.classes_[self._predict(X)] if len(self.classes_) > 1 else self.classes_.repeat(len(X))

    @abstractmethod
    def _fit(self, features: np.ndarray, labels: np.ndarray, copies: np.ndarray) -> None:
        """The labels count from 0, and every class occurs."""

    @abstractmethod
    def _predict(self, features: np.ndarray) -> np.ndarray: ...

    def _one_hot(self, labels: np.ndarray) -> np.ndarray:
        return np.eye(len(self.classes_))[labels]


def mean_and_variance(features: np.ndarray, copies: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    shares = copies / copies.sum()
    mean = shares @ features
    return mean, shares @ (features - mean) ** 2


def squared_distances(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    lengths = [np.einsum("ij,ij->i", rows, rows) for rows in (first, second)]
    return np.maximum(lengths[0][:, None] + lengths[1] - 2 * (first @ second.T), 0)


def random_halves(width: int, count: int, seed: int) -> np.ndarray:
    """[count, width / 2]: the columns of each member of a subspace ensemble."""
    columns = np.random.default_rng(seed).permuted(np.tile(np.arange(width), (count, 1)), axis=1)
    return np.sort(columns[:, : (width + 1) // 2], axis=1)
