"""Classifiers that model each class's density: discriminants and naive Bayes."""

from abc import abstractmethod
from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack

from .estimator import Estimator, mean_and_variance, random_halves

# Added to the variances of the standardised features. With more features than samples, a covariance
# matrix has no inverse without it.
RIDGE = 0.1
_LEAST_VARIANCE = 1e-3  # for a feature that is constant within a class


@dataclass(eq=False, repr=False)
class LinearDiscriminant(Estimator):
    """With `members`, the mean posterior of that many, each on a random half of the features."""

    members: int | None = None
    random_state: int = 0

    def _fit(self, features: np.ndarray, labels: np.ndarray, copies: np.ndarray) -> None:
        membership = self._one_hot(labels).T * copies
        sizes = membership.sum(axis=1)
        means = membership @ features / sizes[:, None]
        # A row per feature: a subspace then takes whole rows.
        spread = np.ascontiguousarray((features - means[labels]).T * np.sqrt(copies / copies.sum()))
        width = len(spread)
        subspaces = random_halves(width, self.members, self.random_state) if self.members else [slice(None)]
        self.slopes_ = np.zeros((len(subspaces), width, len(sizes)))
        for slopes, columns in zip(self.slopes_, subspaces, strict=True):
            slopes[columns] = _divide_by_covariance(spread[columns], means.T[columns])
        self.offsets_ = np.log(sizes) - (self.slopes_ * means.T).sum(axis=1, keepdims=True) / 2

    def _predict(self, features: np.ndarray) -> np.ndarray:
        scores = features @ self.slopes_ + self.offsets_
        odds = np.exp(scores - scores.max(axis=2, keepdims=True))
        return (odds / odds.sum(axis=2, keepdims=True)).sum(axis=0).argmax(axis=1)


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
        self.log_priors_ = np.log(np.bincount(labels, copies))
        members = [labels == label for label in range(len(self.classes_))]
        self.densities_ = [self._density(features[rows], copies[rows]) for rows in members]

    def _predict(self, features: np.ndarray) -> np.ndarray:
        scores = np.column_stack([self._log_density(features, density) for density in self.densities_])
        return (scores + self.log_priors_).argmax(axis=1)

    @abstractmethod
    def _density(self, features: np.ndarray, copies: np.ndarray) -> list[np.ndarray]: ...

    @abstractmethod
    def _log_density(self, features: np.ndarray, density: list[np.ndarray]) -> np.ndarray:
        """Up to a constant that all classes share."""


class QuadraticDiscriminant(_PerClass):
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


class GaussianBayes(_PerClass):
    def _density(self, features: np.ndarray, copies: np.ndarray) -> list[np.ndarray]:
        mean, variance = mean_and_variance(features, copies)
        return [mean, variance + _LEAST_VARIANCE]

    def _log_density(self, features: np.ndarray, density: list[np.ndarray]) -> np.ndarray:
        mean, variance = density
        return -((features - mean) ** 2 / variance + np.log(variance)).sum(axis=1) / 2


class KernelBayes(_PerClass):
    """A Gaussian kernel density for each feature, with Silverman's bandwidth."""

    def _density(self, features: np.ndarray, copies: np.ndarray) -> list[np.ndarray]:
        variance = mean_and_variance(features, copies)[1] + _LEAST_VARIANCE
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
