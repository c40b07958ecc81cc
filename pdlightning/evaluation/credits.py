"""Accuracy, balanced accuracy and the AUROC, taken apart by subject.

Each is a mean of what the rows earn: 1 for a right answer, or for the AUROC the share of the other class
that the row is ranked correctly against (DeLong's placement). A subject's sums give the metric's interval
and the paired test, whatever the repeats and the samples of a subject.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from pdlightning.evaluation.intervals import Interval, beta_interval
from pdlightning.evaluation.predictions import ScoredRows

METRICS = ("accuracy", "balanced_accuracy", "auroc")

_Group = tuple[np.ndarray, np.ndarray]  # rows, and what each earns


@dataclass(frozen=True)
class Credits:
    """One metric of one model. The arrays have an entry for each subject."""

    estimate: float
    weights: np.ndarray  # what the metric would lose if the subject went from all right to all wrong
    earned: np.ndarray  # out of `weights`
    residuals: np.ndarray  # `earned`, less what the average row of the same class earns
    strata: np.ndarray

    @classmethod
    def of(cls, scored: ScoredRows, metric: str) -> Self | None:
        """Takes a metric apart, or returns None where it is undefined."""
        repeats = [groups for rows in scored.repeats if (groups := list(_groups(scored, rows, metric)))]
        if not repeats:
            return None
        # The AUROC counts each pair from both sides, so its weights add up to 2.
        total = 2 if metric == "auroc" else 1
        sums = np.zeros((3, scored.subjects))
        for groups in repeats:
            for rows, earned in groups:
                weight = total / (len(repeats) * len(groups) * len(rows))
                for summed, values in zip(sums, (None, earned, earned - earned.mean()), strict=True):
                    summed += weight * np.bincount(scored.subject[rows], values, scored.subjects)
        strata = np.zeros(scored.subjects, dtype=int)
        if metric != "accuracy":
            np.maximum.at(strata, scored.subject, scored.labels)  # a diagnosis can change between visits
        return cls(float(np.clip(sums[1].sum() / total, 0, 1)), sums[0], sums[1], sums[2], strata)

    @property
    def size(self) -> float:
        """One over the weight of a subject in the smallest class. For the AUROC, that class's size."""
        squares, sums = (np.bincount(self.strata, values) for values in (self.weights**2, self.weights))
        return float((sums[sums > 0] / squares[sums > 0]).min())

    def interval(self) -> Interval:
        """Returns the metric's 95% interval."""
        counts = np.bincount(self.strata)
        variance = np.bincount(self.strata, self.residuals**2) @ (counts / np.maximum(counts - 1, 1))
        return beta_interval(self.estimate, float(variance), self.size)


def placements(scores: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Returns, for each score, the share of the other class's scores below it. A tie counts half."""
    others = np.sort(others)
    first, last = (np.searchsorted(others, scores, side) for side in ("left", "right"))
    return (first + last) / (2 * len(others))


def _groups(scored: ScoredRows, rows: np.ndarray, metric: str) -> Iterator[_Group]:
    """Yields the groups of one repeat's rows. The metric is the mean of the groups' means."""
    labels, probabilities = scored.labels[rows], scored.output.probabilities
    hits, present = (scored.output.predicted[rows] == labels).astype(float), np.unique(labels)
    if metric == "accuracy":
        yield rows, hits
    elif metric == "balanced_accuracy":
        yield from ((rows[labels == label], hits[labels == label]) for label in present)
    elif probabilities is not None and len(present) > 1:
        for label in [1] if scored.classes == 2 else present:
            own, rest = rows[labels == label], rows[labels != label]
            yield own, placements(probabilities[own, label], probabilities[rest, label])
            yield rest, 1 - placements(probabilities[rest, label], probabilities[own, label])
