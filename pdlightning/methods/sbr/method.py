"""The binding-ratio method: a logistic model on the worse putamen's ratio, or on all striatal measures."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from pdlightning.config.methods import register_method
from pdlightning.inference.forms import InputForm
from pdlightning.methods.base import Context, Details, FoldResult, Method, TrainingData
from pdlightning.methods.sbr.config import SbrConfig

if TYPE_CHECKING:
    import pandas as pd

    from pdlightning.config.experiment import Experiment
    from pdlightning.data.sample_cache import SampleCache
    from pdlightning.inference.predictor import ModelOutput
    from pdlightning.methods.sbr.fitting import SbrFit


@register_method
class SbrMethod(Method["SbrFit"]):
    """Classifies DaT-SPECT volumes by what clinics read: specific binding ratios and the striatum's shape."""

    name = "sbr"
    sections = {"sbr": SbrConfig}
    inputs = (InputForm.VOLUME,)
    explanation = ""
    heavy_modules = (f"{__package__}.fitting",)
    config: SbrConfig

    @classmethod
    def sample_caches(cls, experiment: Experiment) -> list[SampleCache]:
        """Names the cache of measures."""
        from pdlightning.methods.sbr.features import measures_cache

        return [measures_cache()]

    def prepare(self) -> None:
        """Measures every scan, or loads its measures from the cache."""
        from pdlightning.methods.sbr.features import load_measures

        measures = load_measures(self.cohort.table)
        self.measures = measures[["putamen_worse"]] if self.config.measures == "putamen" else measures

    def fit(self, data: TrainingData, context: Context) -> SbrFit:
        """Fits the logistic model, with the penalty that inner folds choose."""
        from pdlightning.methods.sbr.fitting import fit_sbr

        return fit_sbr(self, data.train_and_val)

    def predict(self, fit: SbrFit, rows: pd.DataFrame) -> ModelOutput:
        """Predicts from the cached measures."""
        return fit.predictor.predict(self.measures.loc[rows["sample"]].to_dict("records"))

    def describe(self, results: Sequence[FoldResult[SbrFit]], final: SbrFit) -> Details:
        """Reports each measure's weight, and its median in each class."""
        count = self.measures.shape[1]
        measures = f"{count} striatal measures" if count > 1 else "the worse putamen's binding ratio"
        return Details(
            f"Logistic regression on {measures}, with C = {final.C:g} chosen by inner folds over subjects, "
            f"and {self.fitted_on(results)}.",
            tables={"sbr_weights": final.weights},
        )
