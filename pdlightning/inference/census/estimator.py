"""The base class of the presets."""

from abc import ABC, abstractmethod
from typing import Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin


class Estimator(ClassifierMixin, BaseEstimator, ABC):
    """A scikit-learn classifier for standardised features, in which a row of weight w is w copies of it.

    Its attributes hold only arrays and scikit-learn's own objects, so that they can be stored.
    """

    def fit(self, X: np.ndarray, y: np.ndarray, sample_weight: np.ndarray | None = None) -> Self:
        """Fits the classifier. With one class, or only constant features, it learns the commonest class."""
        X, copies = np.asarray(X), np.ones(len(X)) if sample_weight is None else np.asarray(sample_weight)
        self.classes_, labels = np.unique(y, return_inverse=True)
        self.class_sizes_ = np.bincount(labels, copies)
        self.is_constant_ = bool(len(self.classes_) == 1 or (X[0] == X).all())
        if not self.is_constant_:
            self._fit(X, labels, copies)
        return self

    def predict(self, X: np.ndarray) -> np.ndarray:
        """Returns a class for each row."""
        if self.is_constant_:
            return np.repeat(self.classes_[self.class_sizes_.argmax()], len(X))
        return self.classes_[self._predict(np.asarray(X))]

    @abstractmethod
    def _fit(self, features: np.ndarray, labels: np.ndarray, copies: np.ndarray) -> None:
        """The labels count from 0, and every class occurs."""

    @abstractmethod
    def _predict(self, features: np.ndarray) -> np.ndarray: ...


def mean_and_variance(features: np.ndarray, copies: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns each feature's weighted mean and variance."""
    shares = copies / copies.sum()
    mean = shares @ features
    return mean, shares @ (features - mean) ** 2
