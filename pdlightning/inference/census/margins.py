"""Support vector machines and logistic regression."""

import warnings
from dataclasses import dataclass

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.svm import SVC

from ..classical import logistic_regression
from .estimator import Estimator, squared_distances


class _SVM(Estimator):
    """C = 1. The kernel matrix comes from one matrix product, several times faster than libsvm's own."""

    def _fit(self, features: np.ndarray, labels: np.ndarray, copies: np.ndarray) -> None:
        self.rows_ = features
        self.svm_ = SVC(kernel="precomputed", random_state=0).fit(self._kernel(features), labels, copies)

    def _predict(self, features: np.ndarray) -> np.ndarray:
        return self.svm_.predict(self._kernel(features))

    def _kernel(self, features: np.ndarray) -> np.ndarray:
        raise NotImplementedError


@dataclass(eq=False, repr=False)
class PolynomialSVM(_SVM):
    degree: int = 1

    def _kernel(self, features: np.ndarray) -> np.ndarray:
        return (1 + features @ self.rows_.T / features.shape[1]) ** self.degree


@dataclass(eq=False, repr=False)
class GaussianSVM(_SVM):
    sharpness: float = 1  # gamma, times the number of features

    def _kernel(self, features: np.ndarray) -> np.ndarray:
        return np.exp(squared_distances(features, self.rows_) * (-self.sharpness / features.shape[1]))


@dataclass(eq=False, repr=False)
class FourierSVM(_SVM):
    """A linear SVM on random Fourier features, which approximate the medium Gaussian kernel."""

    waves: int = 512
    random_state: int = 0

    def _fit(self, features: np.ndarray, labels: np.ndarray, copies: np.ndarray) -> None:
        width = features.shape[1]
        generator = np.random.default_rng(self.random_state)
        self.frequencies_ = generator.normal(0, np.sqrt(2 / width), (width, self.waves))
        super()._fit(self._expand(features), labels, copies)

    def _predict(self, features: np.ndarray) -> np.ndarray:
        return super()._predict(self._expand(features))

    def _expand(self, features: np.ndarray) -> np.ndarray:
        phases = features @ self.frequencies_
        return np.hstack([np.cos(phases), np.sin(phases)])

    def _kernel(self, features: np.ndarray) -> np.ndarray:
        return features @ self.rows_.T / self.waves


class Logistic(Estimator):
    """Unpenalised. Where the classes can be separated there is no optimum, and the solver just stops."""

    def _fit(self, features: np.ndarray, labels: np.ndarray, copies: np.ndarray) -> None:
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            self.model_ = logistic_regression(C=np.inf).fit(features, labels, copies)

    def _predict(self, features: np.ndarray) -> np.ndarray:
        return self.model_.predict(features)
