"""Fits one fold: searches for its slices and classifiers, and fits the best of them."""

from dataclasses import dataclass

import numpy as np

from pdlightning.config.experiment import Experiment
from pdlightning.data.cohort import Cohort
from pdlightning.data.splits import Fold
from pdlightning.evaluation.predictions import labels_of
from pdlightning.inference.census.predictor import CensusPredictor
from pdlightning.inference.predictor import ModelOutput
from pdlightning.methods.base import Fit, TrainingData
from pdlightning.methods.census.config import CensusConfig
from pdlightning.methods.census.features import extractor_for, load_features
from pdlightning.methods.census.folds import OuterFold, Partitioner
from pdlightning.methods.census.search import Choice, Search, Selection


@dataclass(eq=False)
class CensusFit(Fit):
    """The best model of the first scheme, with what the search found for every slice count and scheme."""

    predictor: CensusPredictor
    outer_fold: OuterFold
    selection: Selection


class CensusFitter:
    """A cohort's features, and the search over them."""

    def __init__(
        self, experiment: Experiment, cohort: Cohort, config: CensusConfig, schemes: tuple[str, ...]
    ) -> None:
        self.cohort, self.scheme, self.as_published = cohort, schemes[0], experiment.split.as_published
        self.extractor = extractor_for(experiment)
        features = load_features(cohort, self.extractor)
        self.search = Search(features, labels_of(cohort.table, cohort.classes), config, experiment.seed)
        self._partitioner = Partitioner(cohort, experiment.split, schemes)

    def search_as_published(self, folds: list[Fold]) -> list[Fold]:
        """Makes the paper's one choice, on all of its test sets. Returns its folds, with their copies."""
        outer_folds, self._whole = self._partitioner.as_published(folds)
        self._published = {(one.repeat, one.fold): one for one in outer_folds}
        self._selection = self.search.select(self._whole.inner_cv)
        copied = []
        for one in outer_folds:
            partition = one.outer[self.scheme]
            train, test = (self.cohort.table.iloc[rows] for rows in (partition.fitted, partition.scored))
            copied.append(Fold(one.repeat, one.fold, train, test, test))
        return copied

    def fit(self, data: TrainingData) -> CensusFit:
        """Fits one fold. Its validation predictions are those that the choice was made by."""
        if self.as_published:
            outer_fold = self._published.get((data.repeat, data.fold), self._whole)
            selection = self._selection
        else:
            outer_fold = self._partitioner.nested(data, self.search.config.inner_folds)
            selection = self.search.select(outer_fold.inner_cv)
        choice = selection.choices[selection.best(self.scheme)]
        val_rows = self.cohort.table.iloc[outer_fold.inner_cv.scored(self.scheme)[outer_fold.val]]
        output = ModelOutput(choice.predicted[outer_fold.val].astype(np.int64))
        return CensusFit(self.predictor(choice, outer_fold), val_rows, output, outer_fold, selection)

    def predictor(self, choice: Choice, outer_fold: OuterFold) -> CensusPredictor:
        """Fits a choice of slices and presets on a fold's whole training side."""
        fitted = self.search.trial([choice.model], choice.slices, outer_fold.outer[self.scheme]).fit()
        features, classes = self.search.features, self.cohort.classes
        return CensusPredictor(
            self.extractor, features.geometry, choice.slices, fitted, classes, features.are_heads
        )
