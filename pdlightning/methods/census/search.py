"""Chooses slices and classifiers by inner cross-validation, and scores them on a test set."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import product
from typing import get_args

import numpy as np
import pandas as pd

from pdlightning.console import progress
from pdlightning.inference.census.stages import Presets
from pdlightning.methods.census.config import MULTICLASS_ONLY, CensusConfig, Preset
from pdlightning.methods.census.folds import InnerCV, OuterFold
from pdlightning.methods.census.slices import Count, Slices, SliceSearch
from pdlightning.methods.census.trials import Partition, predict_trials

Configuration = tuple[Count, str]  # a slice count and a scheme


@dataclass(frozen=True)
class Choice:
    """The best slices and presets of one configuration."""

    slices: Slices
    model: Presets
    score: float
    predicted: np.ndarray  # for the inner CV's scored rows


@dataclass(frozen=True)
class Selection:
    """What the search found in one fold."""

    ranking: pd.DataFrame  # slice (from 1), rank, relevance, score, kept
    choices: dict[Configuration, Choice]

    def best(self, scheme: str) -> Configuration:
        """Returns a scheme's best configuration. A tie goes to the slice count nearest to what mRMR keeps."""
        kept = self.ranking["kept"].sum()
        rivals = {key: choice for key, choice in self.choices.items() if key[1] == scheme}
        return max(rivals, key=lambda key: (rivals[key].score, -abs(len(rivals[key].slices) - kept)))


@cache
def models_of(scheme: str, config: CensusConfig) -> list[Presets]:
    """Returns the 625 pairs, or the 26 single presets."""
    wanted = {*(config.presets or get_args(Preset)), *(config.classifier or ())}
    presets = [name for name in get_args(Preset) if name in wanted]
    if scheme == "multiclass":
        return [(name,) for name in presets]
    return list(product([name for name in presets if name != MULTICLASS_ONLY], repeat=2))


class Search(SliceSearch):
    """Tries the classifiers on each slice count's best subset."""

    def select(self, inner_cv: InnerCV) -> Selection:
        """Returns the best classifier for each slice count and scheme."""
        (ranking, subsets), choices = self.shortlist(inner_cv), {}
        models = {scheme: self._candidates(scheme) for scheme in inner_cv.partitions}
        cases = list(product(subsets, inner_cv.partitions))
        trials = [(models[s], subsets[count], part) for count, s in cases for part in inner_cv.partitions[s]]
        results = iter(list(self._run(trials, "Choosing classifiers")))
        for count, scheme in cases:
            predicted = np.hstack([next(results) for _ in inner_cv.partitions[scheme]])
            scores = inner_cv.scores(scheme, self.labels, predicted)
            best = int(scores.argmax())
            model, score = models[scheme][best], float(scores[best])
            choices[count, scheme] = Choice(subsets[count], model, score, predicted[best].copy())
        return Selection(ranking, choices)

    def test(self, cases: Sequence[tuple[OuterFold, Selection, Configuration]]) -> Iterator[np.ndarray]:
        """Yields every model's predictions, [models, test rows], for each fold and configuration."""
        trials = [
            (models_of(key[1], self.config), selection.choices[key].slices, fold.outer[key[1]])
            for fold, selection, key in cases
        ]
        return self._run(trials, "Scoring")

    def _candidates(self, scheme: str) -> list[Presets]:
        return [self.config.classifier] if self.config.classifier else models_of(scheme, self.config)

    def _run(self, trials: list[tuple[list[Presets], Slices, Partition]], title: str) -> Iterator[np.ndarray]:
        return progress(predict_trials(self.trial(*trial) for trial in trials), title, len(trials))
