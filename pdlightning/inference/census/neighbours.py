"""Nearest neighbours, among which each copy of a sample counts."""

from dataclasses import dataclass

import numpy as np

from .estimator import Estimator, random_halves, squared_distances

_TINY = 1e-12


@dataclass(eq=False, repr=False)
class Neighbours(Estimator):
    k: int = 1
    metric: str = "euclidean"  # or "cosine", or "cubic" for Minkowski 3
    weighted: bool = False  # by 1 / distance²

    def _fit(self, features: np.ndarray, labels: np.ndarray, copies: np.ndarray) -> None:
        self.rows_, self.labels_, self.copies_ = features, labels, copies

    def _predict(self, features: np.ndarray) -> np.ndarray:
        distances = self._distances(features)
        nearest = np.argsort(distances, axis=1, kind="stable")[:, : self.k]
        copies = self.copies_[nearest]
        votes = np.clip(self.k - (copies.cumsum(axis=1) - copies), 0, copies)
        if self.weighted:
            votes /= np.maximum(np.take_along_axis(distances, nearest, axis=1), _TINY)
        return (self._one_hot(self.labels_[nearest]) * votes[..., None]).sum(axis=1).argmax(axis=1)

    def _distances(self, features: np.ndarray) -> np.ndarray:
        """In the order of the metric, without its root."""
        if self.metric == "cosine":
            return -features @ self.rows_.T / np.maximum(np.linalg.norm(self.rows_, axis=1), _TINY)
        if self.metric == "cubic":
            gaps = (np.abs(self.rows_ - row) for row in features)
            return np.stack([np.einsum("ij,ij->i", gap * gap, gap) for gap in gaps])
        return squared_distances(features, self.rows_)


@dataclass(eq=False, repr=False)
class SubspaceNeighbours(Estimator):
    """The vote of the nearest neighbours in random halves of the features."""

    members: int = 30
    random_state: int = 0

    def _fit(self, features: np.ndarray, labels: np.ndarray, copies: np.ndarray) -> None:
        self.rows_, self.labels_ = features, labels
        self.subspaces_ = random_halves(features.shape[1], self.members, self.random_state)

    def _predict(self, features: np.ndarray) -> np.ndarray:
        asked, known = features.T.copy(), self.rows_.T.copy()  # so that a subspace takes whole rows
        nearest = [squared_distances(asked[half].T, known[half].T).argmin(axis=1) for half in self.subspaces_]
        return self._one_hot(self.labels_[nearest]).sum(axis=0).argmax(axis=1)
