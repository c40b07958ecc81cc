"""Chooses slices and classifiers from each round's evidence, and scores them on its test set."""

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
from pdlightning.methods.cores import map_in_processes

Configuration = tuple[Count, str]  # a slice count and a scheme


@dataclass(frozen=True)
class Choice:
    slices: Slices
    model: Presets
    score: float
    answers: np.ndarray  # the model's own, for the evidence's scored rows


@dataclass(frozen=True)
class Selection:
    shortlist: Shortlist
    choices: dict[Configuration, Choice]

    def best(self, scheme: str) -> Configuration:
        """Of equal scores, that whose number of slices is nearest to the number that mRMR keeps."""
        kept = self.shortlist.ranking["kept"].sum()
        rivals = {key: choice for key, choice in self.choices.items() if key[1] == scheme}
        return max(rivals, key=lambda key: (rivals[key].score, -abs(len(rivals[key].slices) - kept)))


@cache
def models_of(scheme: str, settings: CensusConfig) -> list[Presets]:
    """The 625 pairs, or the 26 single presets."""
    wanted = {*(settings.presets or get_args(Preset)), *(settings.classifier or ())}
    presets = [name for name in get_args(Preset) if name in wanted]
    if scheme == "multiclass":
        return [(name,) for name in presets]
    return list(product([name for name in presets if name != MULTICLASS_ONLY], repeat=2))


class Search(SliceSearch):
    def select(self, inner_cvs: Sequence[InnerCV]) -> dict[InnerCV, Selection]:
        distinct = list(dict.fromkeys(inner_cvs))  # as published, all rounds share one
        shortlists = list(
            progress(map_in_processes(self.shortlist, distinct), "Choosing slices", len(distinct))
        )
        counts = [count for count in shortlists[0].subsets if all(count in one.subsets for one in shortlists)]
        selections = {
            one: Selection(shortlist, {}) for one, shortlist in zip(distinct, shortlists, strict=True)
        }
        cases = [
            (inner_cv, count, scheme, selections[inner_cv].shortlist.subsets[count])
            for inner_cv in distinct
            for count, scheme in product(counts, inner_cv.partitions)
        ]
        trials = [
            (self._candidates(scheme), slices, partition)
            for inner_cv, _, scheme, slices in cases
            for partition in inner_cv.partitions[scheme]
        ]
        results = self._run(trials, "Choosing classifiers")
        for inner_cv, count, scheme, slices in cases:
            answers = np.hstack([next(results) for _ in inner_cv.partitions[scheme]])
            scores = inner_cv.scores(scheme, self.labels, answers)
            best = int(scores.argmax())
            choice = Choice(slices, self._candidates(scheme)[best], float(scores[best]), answers[best].copy())
            selections[inner_cv].choices[count, scheme] = choice
        next(results, None)  # lets the workers and the progress bar finish
        return selections

    def test(
        self, outer_folds: Sequence[OuterFold], selections: dict[InnerCV, Selection]
    ) -> Iterator[tuple[OuterFold, Configuration, np.ndarray]]:
        """Every model's answers, [models, scored rows], for each round and configuration."""
        cases, trials = [], []
        for one in outer_folds:
            for (count, scheme), choice in selections[one.inner_cv].choices.items():
                cases.append((one, (count, scheme)))
                trials.append((models_of(scheme, self.settings), choice.slices, one.outer[scheme]))
        for case, answers in zip(cases, self._run(trials, "Scoring"), strict=True):
            yield *case, answers

    def trial(self, models: Sequence[Presets], slices: Slices, partition: Partition) -> Trial:
        return Trial(models, self.features.of_slices(slices), self.labels, partition, self.seed)

    def _candidates(self, scheme: str) -> list[Presets]:
        return [self.settings.classifier] if self.settings.classifier else models_of(scheme, self.settings)

    def _run(
        self, trials: list[tuple[list[Presets], Slices, Partition]], description: str
    ) -> Iterator[np.ndarray]:
        return progress(predict_trials(self.trial(*trial) for trial in trials), description, len(trials))
