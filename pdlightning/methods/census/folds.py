"""Which rows are fitted, which are scored, and which a choice may see.

This is the one place where the default procedure and the paper's differ.
"""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from pdlightning.config.data import SplitConfig
from pdlightning.data.cohort import Cohort
from pdlightning.data.splits import Fold
from pdlightning.data.stratify import subject_folds
from pdlightning.evaluation.predictions import labels_of
from pdlightning.methods.base import TrainingData
from pdlightning.methods.census.trials import Partition

_NOBODY = np.empty(0, int)


@dataclass(frozen=True, eq=False)
class InnerCV:
    """All that the choice of slices and classifiers may see."""

    ranked: np.ndarray  # the rows for mRMR, with their copies
    partitions: dict[str, list[Partition]]  # by scheme
    balanced: bool  # whether balanced accuracy decides, or else accuracy

    def scored(self, scheme: str) -> np.ndarray:
        """Returns the scored rows of all partitions, one after the other."""
        return np.concatenate([partition.scored for partition in self.partitions[scheme]])

    def scores(self, scheme: str, labels: np.ndarray, predicted: np.ndarray) -> np.ndarray:
        """Returns a score for each model, from its predictions for the scored rows of all partitions."""
        truth = labels[self.scored(scheme)]
        hits = predicted == truth
        groups = [truth == label for label in np.unique(truth)] if self.balanced else [slice(None)]
        return np.mean([hits[:, group].mean(axis=1) for group in groups], axis=0)


@dataclass(frozen=True, eq=False)
class OuterFold:
    """One fold's training side, and the inner cross-validation that chooses its model."""

    repeat: int
    fold: int
    outer: dict[str, Partition]  # by scheme
    inner_cv: InnerCV
    val: np.ndarray  # its validation rows, as positions among the inner CV's scored rows of the first scheme

    def with_test(self, rows: np.ndarray) -> "OuterFold":
        """Returns the fold with these test rows. As published, it has its own already, with their copies."""
        outer = {
            name: own if len(own.scored) else replace(own, scored=rows) for name, own in self.outer.items()
        }
        return replace(self, outer=outer)


def copy_factors(labels: np.ndarray, scheme: str) -> np.ndarray:
    """Returns the number of copies that balances each class.

    The paper's 18, 60 and 227 samples get 13, 4 and 1, or for two stages 26, 4 and 1.
    """
    sizes = np.bincount(labels)
    first = int(scheme == "two-stage")
    factors = np.maximum(np.round(sizes[first:].max(initial=0) / np.maximum(sizes, 1)), 1)
    if first:  # the first stage sets class 0 against the copies of both others
        factors[0] = max(round(sizes[1:] @ factors[1:] / max(sizes[0], 1)), 1)
    return factors.astype(int)


class Partitioner:
    """Turns folds of a cohort into row numbers with copies, for each scheme."""

    def __init__(self, cohort: Cohort, split: SplitConfig, schemes: tuple[str, ...]) -> None:
        self.table, self.split, self.schemes = cohort.table, split, schemes
        self.labels = labels_of(self.table, cohort.classes)
        self.everyone = np.arange(len(self.table))

    def _numbers(self, rows: pd.DataFrame) -> np.ndarray:
        return np.flatnonzero(self.table["sample"].isin(rows["sample"]))

    def _copied(self, rows: np.ndarray, scheme: str) -> np.ndarray:
        """`rows`, with the copies that balance their classes."""
        return np.repeat(rows, copy_factors(self.labels[rows], scheme)[self.labels[rows]])

    def nested(self, data: TrainingData, inner_folds: int) -> OuterFold:
        """Returns the default procedure's fold. Copies, ranking and choice stay inside the training side."""
        side, val = self._numbers(data.train_and_val), self._numbers(data.val)
        table = self.table.iloc[side]
        inner = subject_folds(table, min(inner_folds, table["subject"].nunique()), self.split.seed)
        partitions = {
            scheme: [
                Partition(self._copied(side[inner != k], scheme), side[inner == k]) for k in np.unique(inner)
            ]
            for scheme in self.schemes
        }
        outer = {scheme: Partition(self._copied(side, scheme), _NOBODY) for scheme in self.schemes}
        inner_cv = InnerCV(self._copied(side, "multiclass"), partitions, balanced=True)
        positions = np.flatnonzero(np.isin(inner_cv.scored(self.schemes[0]), val))
        return OuterFold(data.repeat, data.fold, outer, inner_cv, positions)

    def as_published(self, folds: list[Fold]) -> tuple[list[OuterFold], OuterFold]:
        """Returns the paper's folds, and one for the refit on all subjects.

        It copies first, ranks slices on everything, and chooses by the very test sets that it reports.
        """
        outers = [{scheme: self._copy_then_split(fold, scheme) for scheme in self.schemes} for fold in folds]
        partitions = {scheme: [outer[scheme] for outer in outers] for scheme in self.schemes}
        inner_cv = InnerCV(self._copied(self.everyone, "multiclass"), partitions, balanced=False)
        sizes = [len(partition.scored) for partition in partitions[self.schemes[0]]]
        own_tests = np.split(np.arange(sum(sizes)), np.cumsum(sizes)[:-1])
        outer_folds = [
            OuterFold(fold.repeat, fold.fold, outer, inner_cv, val)
            for fold, outer, val in zip(folds, outers, own_tests, strict=True)
        ]
        whole = {scheme: Partition(self._copied(self.everyone, scheme), _NOBODY) for scheme in self.schemes}
        return outer_folds, OuterFold(0, 0, whole, inner_cv, _NOBODY)

    def _copy_then_split(self, fold: Fold, scheme: str) -> Partition:
        copies = self._copied(self.everyone, scheme)
        if self.split.folds:  # the paper's leave-one-subject-out, which is scored on copies too
            held_out = np.isin(copies, self._numbers(fold.test))
        else:
            generator = np.random.default_rng([self.split.seed, fold.repeat])
            held_out = np.zeros(len(copies), bool)
            for label in np.unique(self.labels):
                members = generator.permutation(np.flatnonzero(self.labels[copies] == label))
                count = np.clip(round(self.split.test * len(members)), 1, len(members) - 1)
                held_out[members[:count]] = True
        return Partition(copies[~held_out], copies[held_out])
