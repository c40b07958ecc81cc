"""Chooses slices and classifiers by inner cross-validation, and scores them on a test set."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import product
from typing import get_args

import numpy as np

from pdlightning.console import progress
from pdlightning.inference.census.hierarchy import Presets
from pdlightning.methods.census.config import MULTICLASS_ONLY, CensusConfig, Preset
from pdlightning.methods.census.folds import InnerCV, OuterFold
from pdlightning.methods.census.slices import Count, Shortlist, Slices, SliceSearch
from pdlightning.methods.census.trials import Partition, Trial, predict_trials

Configuration = tuple[Count, str]  # a slice count and a scheme


@dataclass(frozen=True)
class Choice:
    """The best slices and presets of one configuration."""

    slices: Slices
    model: Presets
    score: float
    answers: np.ndarray  # the model's own, for the inner CV's scored rows


@dataclass(frozen=True)
class Selection:
    """What the search found in one fold."""

    shortlist: Shortlist
    choices: dict[Configuration, Choice]

    def best(self, scheme: str) -> Configuration:
        """Returns a scheme's best configuration. A tie goes to the slice count nearest to what mRMR keeps."""
        kept = self.shortlist.ranking["kept"].sum()
        rivals = {key: choice for key, choice in self.choices.items() if key[1] == scheme}
        return max(rivals, key=lambda key: (rivals[key].score, -abs(len(rivals[key].slices) - kept)))


@cache
def models_of(scheme: str, settings: CensusConfig) -> list[Presets]:
    """Returns the 625 pairs, or the 26 single presets."""
    wanted = {*(settings.presets or get_args(Preset)), *(settings.classifier or ())}
    presets = [name for name in get_args(Preset) if name in wanted]
    if scheme == "multiclass":
        return [(name,) for name in presets]
    return list(product([name for name in presets if name != MULTICLASS_ONLY], repeat=2))


class Search(SliceSearch):
    """Tries the classifiers on each slice count's best subset."""

    def select(self, inner_cv: InnerCV) -> Selection:
        """Returns the best classifier for each slice count and scheme."""
        shortlist, choices = self.shortlist(inner_cv), {}
        cases = list(product(shortlist.subsets, inner_cv.partitions))
        trials = [
            (self._candidates(scheme), shortlist.subsets[count], partition)
            for count, scheme in cases
            for partition in inner_cv.partitions[scheme]
        ]
        results = self._run(trials, "Choosing classifiers")
        for count, scheme in cases:
            answers = np.hstack([next(results) for _ in inner_cv.partitions[scheme]])
            scores = inner_cv.scores(scheme, self.labels, answers)
            best = int(scores.argmax())
            model = self._candidates(scheme)[best]
            choices[count, scheme] = Choice(
                shortlist.subsets[count], model, float(scores[best]), answers[best].copy()
            )
        next(results, None)  # lets the workers and the progress bar finish
        return Selection(shortlist, choices)

    def test(self, cases: Sequence[tuple[OuterFold, Selection, Configuration]]) -> Iterator[np.ndarray]:
        """Yields every model's answers, [models, test rows], for each fold and configuration."""
        trials = [
            (models_of(key[1], self.settings), selection.choices[key].slices, fold.outer[key[1]])
            for fold, selection, key in cases
        ]
        return self._run(trials, "Scoring")

    def trial(self, models: Sequence[Presets], slices: Slices, partition: Partition) -> Trial:
        """Returns the work of fitting these models on these slices and rows."""
        return Trial(models, self.features.of_slices(slices), self.labels, partition, self.seed)

    def _candidates(self, scheme: str) -> list[Presets]:
        return [self.settings.classifier] if self.settings.classifier else models_of(scheme, self.settings)

    def _run(
        self, trials: list[tuple[list[Presets], Slices, Partition]], description: str
    ) -> Iterator[np.ndarray]:
        return progress(predict_trials(self.trial(*trial) for trial in trials), description, len(trials))
