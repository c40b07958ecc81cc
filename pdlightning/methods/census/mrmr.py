"""Ranks slices by minimum redundancy and maximum relevance (mRMR)."""

import numpy as np
import pandas as pd
from scipy.linalg import eigh
from scipy.special import entr

from pdlightning.inference.census.stages import Scaler

_BINS = 4


def rank_slices(values: np.ndarray, labels: np.ndarray, copies: np.ndarray) -> pd.DataFrame:
    """Returns the slices, best first: their `position` in `values`, and `relevance` and `score` in bits.

    `values` is [samples, slices, features]. Each step takes the slice with the highest score: its mutual
    information with the label, less its mean mutual information with the slices already taken.
    """
    bins = np.stack([_binned_component(one, copies) for one in values.swapaxes(0, 1)])
    relevance = mutual_information(bins, labels, copies)
    redundancy = np.zeros(len(bins))
    scores: dict[int, float] = {}
    while len(scores) < len(bins):
        offers = relevance - redundancy / max(len(scores), 1)
        offers[list(scores)] = -np.inf
        best = int(offers.argmax())
        scores[best] = offers[best]
        redundancy += mutual_information(bins, bins[best], copies)
    order = list(scores)
    return pd.DataFrame({"position": order, "relevance": relevance[order], "score": scores.values()})


def mutual_information(variables: np.ndarray, other: np.ndarray, copies: np.ndarray) -> np.ndarray:
    """Returns the bits that each row of `variables` shares with `other`. Their values count from 0."""
    shares = np.eye(other.max() + 1)[other] * (copies / copies.sum())[:, None]
    joint = np.eye(variables.max() + 1)[variables].swapaxes(1, 2) @ shares
    apart = entr(joint.sum(axis=1)).sum(axis=1) + entr(joint.sum(axis=2)).sum(axis=1)
    return (apart - entr(joint).sum(axis=(1, 2))) / np.log(2)


def _binned_component(features: np.ndarray, copies: np.ndarray) -> np.ndarray:
    """The quartile in which each sample lies along the first principal component."""
    scaled = Scaler.fit(features, copies)(features)
    last = scaled.shape[1] - 1
    component = scaled @ eigh((scaled.T * copies) @ scaled, subset_by_index=(last, last))[1][:, 0]
    edges = np.quantile(np.repeat(component, copies), np.arange(1, _BINS) / _BINS)
    return np.searchsorted(edges, component)
