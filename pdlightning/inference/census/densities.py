"""Discriminants and kernel naive Bayes.

scikit-learn has no kernel naive Bayes. Its discriminants decompose a features × features matrix, where these
need only samples × samples: docs/benchmarks.md has what that would cost.
"""

from abc import abstractmethod
from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack
from scipy.special import softmax

from .estimator import Estimator, mean_and_variance

# Added to the variances of the standardised features. With more features than samples, a covariance
# matrix has no inverse without it.
RIDGE = 0.1
LEAST_VARIANCE = 1e-3  # for a feature that is constant within a class


@dataclass(eq=False, repr=False)
class LinearDiscriminant(Estimator):
    """Linear discriminant analysis, or with `members` the mean of that many on halves of the features."""

    members: int | None = None
    random_state: int = 0

    def _fit(self, features: np.ndarray, labels: np.ndarray, copies: np.ndarray) -> None:
        means = (np.eye(len(self.classes_))[labels].T * copies) @ features / self.class_sizes_[:, None]
        # A row per feature: a subspace then takes whole rows.
        spread = np.ascontiguousarray((features - means[labels]).T * np.sqrt(copies / copies.sum()))
        width = len(spread)
        subspaces = _random_halves(width, self.members, self.random_state) if self.members else [slice(None)]
        self.slopes_ = np.zeros((len(subspaces), width, len(means)))
        for slopes, columns in zip(self.slopes_, subspaces, strict=True):
            slopes[columns] = _divide_by_covariance(spread[columns], means.T[columns])
        self.offsets_ = np.log(self.class_sizes_) - (self.slopes_ * means.T).sum(axis=1, keepdims=True) / 2

    def _predict(self, features: np.ndarray) -> np.ndarray:
        return softmax(features @ self.slopes_ + self.offsets_, axis=2).sum(axis=0).argmax(axis=1)


def _random_halves(width: int, count: int, seed: int) -> np.ndarray:
    columns = np.random.default_rng(seed).permuted(np.tile(np.arange(width), (count, 1)), axis=1)
    return np.sort(columns[:, : (width + 1) // 2], axis=1)


def _divide_by_covariance(spread: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """Solves (spread spreadᵀ + ridge) x = vectors, by Woodbury's identity where that system is smaller."""
    if spread.shape[0] <= spread.shape[1]:
        return _solve_with_ridge(spread @ spread.T, vectors)
    return (vectors - spread @ _solve_with_ridge(spread.T @ spread, spread.T @ vectors)) / RIDGE


def _solve_with_ridge(matrix: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    matrix.flat[:: len(matrix) + 1] += RIDGE
    return lapack.dposv(matrix.T, vectors, lower=True, overwrite_a=True)[1]


class _PerClass(Estimator):
    """Bayes' rule over a density for each class."""

    def _fit(self, features: np.ndarray, labels: np.ndarray, copies: np.ndarray) -> None:
        members = [labels == label for label in range(len(self.classes_))]
        self.densities_ = [self._density(features[rows], copies[rows]) for rows in members]

    def _predict(self, features: np.ndarray) -> np.ndarray:
        scores = np.column_stack([self._log_density(features, density) for density in self.densities_])
        return (scores + np.log(self.class_sizes_)).argmax(axis=1)

    @abstractmethod
    def _density(self, features: np.ndarray, copies: np.ndarray) -> list[np.ndarray]: ...

    @abstractmethod
    def _log_density(self, features: np.ndarray, density: list[np.ndarray]) -> np.ndarray:
        """Up to a constant that all classes share."""


class QuadraticDiscriminant(_PerClass):
    """Quadratic discriminant analysis."""

    def _density(self, features: np.ndarray, copies: np.ndarray) -> list[np.ndarray]:
        mean = np.average(features, axis=0, weights=copies)
        spread = (features - mean) * np.sqrt(copies / copies.sum())[:, None]
        # From the samples' Gram matrix: each axis of the covariance, with its deviation as its length.
        variances, mixtures = np.linalg.eigh(spread @ spread.T)
        return [mean, spread.T @ mixtures, variances + RIDGE]

    def _log_density(self, features: np.ndarray, density: list[np.ndarray]) -> np.ndarray:
        mean, axes, variances = density
        centred = features - mean
        distances = ((centred**2).sum(axis=1) - ((centred @ axes) ** 2 / variances).sum(axis=1)) / RIDGE
        return -(distances + np.log(variances / RIDGE).sum()) / 2


class KernelBayes(_PerClass):
    """Naive Bayes with a Gaussian kernel density for each feature, of Silverman's bandwidth."""

    def _density(self, features: np.ndarray, copies: np.ndarray) -> list[np.ndarray]:
        variance = mean_and_variance(features, copies)[1] + LEAST_VARIANCE
        bandwidths = np.sqrt(variance) * (4 / (3 * copies.sum())) ** 0.2
        return [(features / bandwidths).astype(np.float32), copies / copies.sum(), bandwidths]

    def _log_density(self, features: np.ndarray, density: list[np.ndarray]) -> np.ndarray:
        centres, shares, bandwidths = density
        shares = shares.astype(np.float32)
        scores = np.empty(len(features))
        for index, row in enumerate((features / bandwidths).astype(np.float32)):
            exponents = (centres - row) ** 2 * np.float32(-0.5)
            # The floor keeps one far feature from vetoing a class, and float32 from underflowing.
            heights = shares @ np.exp(np.maximum(exponents, -50, out=exponents), out=exponents)
            scores[index] = np.log(heights / bandwidths).sum()
        return scores
