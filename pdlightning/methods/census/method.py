"""The census method: features of fMRI slices, mRMR, and one or two of the paper's classifiers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from pdlightning.config.methods import register_method
from pdlightning.console import notice
from pdlightning.inference.errors import UserError
from pdlightning.inference.forms import InputForm
from pdlightning.methods.base import Context, Details, FoldResult, Method, TrainingData
from pdlightning.methods.census.config import CensusConfig

if TYPE_CHECKING:
    import pandas as pd

    from pdlightning.config.experiment import Experiment
    from pdlightning.data.sample_cache import SampleCache
    from pdlightning.data.splits import Fold, Splits
    from pdlightning.inference.predictor import ModelOutput
    from pdlightning.methods.census.fitting import CensusFit, CensusFitter


@register_method
class CensusMethod(Method["CensusFit"]):
    """Stages Parkinson's disease from resting-state fMRI."""

    name = "census"
    sections = {"census": CensusConfig}
    inputs = (InputForm.TIME_SERIES,)
    gives_probabilities = False
    explanation = ""
    fits_in_parallel = True
    heavy_modules = (f"{__package__}.fitting",)
    config: CensusConfig
    fitter: CensusFitter

    @classmethod
    def sample_caches(cls, experiment: Experiment) -> list[SampleCache]:
        """Names the cache of features."""
        from pdlightning.methods.census.features import extractor_for, features_cache

        return [features_cache(extractor_for(experiment))]

    def check(self, splits: Splits) -> None:
        """Refuses unlike series, frames and slices that they lack, and two stages without three classes."""
        from pdlightning.data.series import are_heads, common_geometry

        usual = common_geometry(self.cohort, self.config.first_frames)
        for key, asked, unit, limit in (
            ("frames", self.config.frames, "frames", usual.frames),
            ("first_frames", self.config.first_frames, "frames", usual.frames),
            ("slices", max(self.config.slices or [1]), "slices", usual.grid[0]),
        ):
            if isinstance(asked, int) and asked > limit:
                raise UserError(
                    f"census.{key} asks for {asked}, but the series have only {limit} {unit}. Lower it."
                )
        if not are_heads(self.cohort):
            notice(
                "Warning: most series fail the check that they show a head, so this model won't make that "
                "check on new input. To see them, run `inspect` with --contact-sheet FILE.png."
            )
        classes = self.cohort.classes
        if len(self.config.classifier or ()) == 2 and len(classes) != 3:
            raise UserError(
                f"census.classifier names two stages, which need three classes; the data has {classes}. "
                "Name one preset."
            )

    def prepare(self) -> None:
        """Computes or loads every series' features."""
        from pdlightning.methods.census.fitting import CensusFitter

        self.fitter = CensusFitter(self.experiment, self.cohort, self.config, self._schemes())

    def published_folds(self, folds: list[Fold]) -> list[Fold]:
        """Runs the paper's search, and returns its folds of copies."""
        return self.fitter.search_as_published(folds)

    def fit(self, data: TrainingData, context: Context) -> CensusFit:
        """Chooses slices and classifiers for one fold, and fits them."""
        return self.fitter.fit(data)

    def predict(self, fit: CensusFit, rows: pd.DataFrame) -> ModelOutput:
        """Predicts rows of the cohort from their cached features."""
        features = self.fitter.search.features.of_slices(fit.predictor.slices)
        return fit.predictor.predict(list(features[self.cohort.positions(rows)]))

    def describe(self, results: Sequence[FoldResult[CensusFit]], final: CensusFit) -> Details:
        """Returns the search's tables and figures."""
        from pdlightning.methods.census.tables import describe_search

        return describe_search(self.fitter, results, final, self.fitted_on(results))

    def _schemes(self) -> tuple[str, ...]:
        if self.config.classifier:
            return ("two-stage",) if len(self.config.classifier) == 2 else ("multiclass",)
        if (classes := len(self.cohort.classes)) != 3 and "two-stage" in self.config.schemes:
            notice(f"Using a single classifier: two stages need three classes, and the data has {classes}.")
            return ("multiclass",)
        return self.config.schemes
