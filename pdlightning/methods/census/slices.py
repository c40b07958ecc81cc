"""The slices worth a full search: for each count, the best subset of those that mRMR keeps."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from math import comb

import numpy as np
import pandas as pd

from pdlightning.inference.census.stages import Presets
from pdlightning.inference.errors import UserError
from pdlightning.methods.census.config import CensusConfig
from pdlightning.methods.census.features import Features
from pdlightning.methods.census.folds import InnerCV
from pdlightning.methods.census.mrmr import rank_slices
from pdlightning.methods.census.trials import Partition, Trial
from pdlightning.parallel import single_threaded

Count = int | str  # a number of slices, or "kept" for all that are kept
Slices = tuple[int, ...]  # indices from 0, in anatomical order

_COUNTS: tuple[Count, ...] = (1, 2, 4, 8, 16, "kept")
_NEAR_EMPTY = 0.05  # of the tissue in the fullest slice
# Subsets are compared with this one quick preset. Trying all the pairs on each would take hours.
_SCREEN = "linear-discriminant"


@dataclass(frozen=True)
class SliceSearch:
    """Ranks a cohort's slices, and compares subsets of them."""

    features: Features
    labels: np.ndarray
    config: CensusConfig
    seed: int

    def shortlist(self, inner_cv: InnerCV) -> tuple[pd.DataFrame, dict[Count, Slices]]:
        """Returns mRMR's ranking of the slices, and the best subset for each slice count."""
        with single_threaded():
            ranking = self._rank(inner_cv.ranked)
            ranked, kept = list(ranking["slice"] - 1), list(ranking["slice"][ranking["kept"]] - 1)
            subsets = {}
            for count in self._counts(len(ranked)):
                size = count if isinstance(count, int) else len(kept)
                pool = kept if size <= len(kept) else ranked[:size]
                candidates = subsets_of(pool, size, self.config.subsets, self.seed)
                subsets[count] = self._best(candidates, inner_cv)
        return ranking, subsets

    def trial(self, models: Sequence[Presets], slices: Slices, partition: Partition) -> Trial:
        """Returns the work of fitting these models on these slices and rows."""
        return Trial(models, self.features.of_slices(slices), self.labels, partition, self.seed)

    def _rank(self, copied_rows: np.ndarray) -> pd.DataFrame:
        rows, copies = np.unique(copied_rows, return_counts=True)
        slices = self._eligible(rows)
        ranking = rank_slices(self.features.values[np.ix_(rows, slices)], self.labels[rows], copies)
        ranking.insert(0, "slice", slices[ranking.pop("position")] + 1)
        ranking.insert(1, "rank", ranking.index + 1)
        keep = "all" if self.config.slices else self.config.keep
        if keep == "above-mean":
            return ranking.assign(kept=(ranking["score"] > ranking["score"].mean()) | (ranking["rank"] == 1))
        return ranking.assign(kept=ranking["rank"] <= (keep if isinstance(keep, int) else len(ranking)))

    def _eligible(self, rows: np.ndarray) -> np.ndarray:
        fill = self.features.fill[rows].mean(axis=0)
        if self.config.slices:
            return np.sort(self.config.slices) - 1
        return np.flatnonzero(fill >= (0 if self.config.keep == "all" else _NEAR_EMPTY) * fill.max())

    def _counts(self, available: int) -> list[Count]:
        asked = self.config.counts or (("kept",) if self.config.slices else _COUNTS)
        counts = [count for count in asked if isinstance(count, str) or count <= available]
        if self.config.counts and len(counts) < len(asked):
            raise UserError(
                f"census.counts is {list(asked)}, and only {available} slices can be used. Ask for fewer."
            )
        return counts

    def _best(self, subsets: list[Slices], inner_cv: InnerCV) -> Slices:
        scheme, partitions = next(iter(inner_cv.partitions.items()))
        models = [(_SCREEN,) * (2 if scheme == "two-stage" else 1)]

        def score(slices: Slices) -> float:
            predicted = np.hstack([self.trial(models, slices, part).predict() for part in partitions])
            return inner_cv.scores(scheme, self.labels, predicted)[0]

        return max(subsets, key=score) if len(subsets) > 1 else subsets[0]


def subsets_of(ranked: list[int], size: int, most: int, seed: int) -> list[Slices]:
    """Returns all subsets of a size, or a seeded sample of `most`. The best-ranked one is first."""
    if comb(len(ranked), size) <= most:
        return [tuple(sorted(subset)) for subset in combinations(ranked, size)]
    generator = np.random.default_rng([seed, size])
    subsets = {tuple(sorted(ranked[:size])): None}
    while len(subsets) < most:
        subsets[tuple(sorted(generator.permutation(ranked)[:size].tolist()))] = None
    return list(subsets)
