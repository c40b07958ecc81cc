"""The ink method: a linear model on how unsteady a drawing's line is."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from pdlightning.config.methods import register_method
from pdlightning.inference.errors import UserError
from pdlightning.inference.forms import InputForm
from pdlightning.methods.base import Context, Details, FoldResult, Method, TrainingData
from pdlightning.methods.ink.config import VIEWS, InkConfig

if TYPE_CHECKING:
    import pandas as pd

    from pdlightning.config.experiment import Experiment
    from pdlightning.data.sample_cache import SampleCache
    from pdlightning.data.splits import Splits
    from pdlightning.inference.ink.encoders import Encoder
    from pdlightning.inference.predictor import ModelOutput
    from pdlightning.methods.ink.fitting import InkFit

_FEATURES = {"measures": "the unsteadiness of the pen's line", "baseline": "ResNet18's view of the picture"}


@register_method
class InkMethod(Method["InkFit"]):
    """Tells two classes apart by the pen's line in spirals and waves."""

    name = "ink"
    sections = {"ink": InkConfig}
    inputs = (InputForm.IMAGE,)
    heavy_modules = (f"{__package__}.fitting",)
    config: InkConfig

    @cached_property
    def encoder(self) -> Encoder | None:
        """The baseline's network, if it is a candidate or its weights are given."""
        if "baseline" not in self.config.views and not self.config.resnet_weights:
            return None
        from pdlightning.inference.ink.encoders import Encoder

        return Encoder.pretrained(self.config.resnet_weights)

    @classmethod
    def sample_caches(cls, experiment: Experiment) -> list[SampleCache]:
        """Names the caches of measures and of the baseline's pictures."""
        from pdlightning.methods.ink.features import sample_caches

        return [*sample_caches(experiment.section(InkConfig))]

    def check(self, splits: Splits) -> None:
        """Checks the candidates, that the task has two classes, and that the baseline's weights load."""
        if removed := [view for view in self.config.views if view not in VIEWS]:
            raise UserError(
                f"ink.candidates has {removed[0]}, which was removed because it did no better than "
                "`measures` on a new source. Start a new run without ink.candidates."
            )
        _ = self.encoder
        if len(classes := self.cohort.classes) != 2:
            raise UserError(
                f"model.method=ink takes two classes, and the data has {len(classes)}: {', '.join(classes)}. "
                "Choose two with data.task."
            )

    def prepare(self) -> None:
        """Computes the features of every drawing, or loads them from the cache."""
        from pdlightning.methods.ink.features import load_features

        self.drawings = load_features(self.cohort.table, self.config, self.encoder)

    def fit(self, data: TrainingData, context: Context) -> InkFit:
        """Fits the candidate that inner folds over the training and validation subjects choose."""
        from pdlightning.methods.ink.fitting import fit_ink

        return fit_ink(self, self.drawings.among(data.train_and_val))

    def usable(self, fit: InkFit, rows: pd.DataFrame) -> pd.DataFrame:
        """Leaves out what the fold's model refuses: no drawing, or only a kind that it was not trained on."""
        from pdlightning.console import counted, notice

        drawings = self.drawings.among(rows)
        known = drawings.of_kinds(fit.predictor.kinds).samples
        if unknown := len(drawings.samples) - len(known):
            notice(
                f"Left out {counted(unknown, 'drawing')} from a fold's scores: "
                f"that fold was trained only on {fit.predictor.kinds[0]}s."
            )
        return known

    def predict(self, fit: InkFit, rows: pd.DataFrame) -> ModelOutput:
        """Predicts from the cached features."""
        from pdlightning.inference.ink.predictor import binary_output

        drawings = self.drawings.among(rows).of_kinds(fit.predictor.kinds)
        each = drawings.probabilities(fit.candidate, fit.predictor.coefficients)
        return binary_output(drawings.per_sample(each))

    def describe(self, results: Sequence[FoldResult[InkFit]], final: InkFit) -> Details:
        """Reports each fold's scores of the candidates, and the medians of the clinical measures."""
        import pandas as pd

        scores = [one.fit.scores.assign(repeat=one.fold.repeat, fold=one.fold.fold) for one in results]
        tables = {"ink_candidates": pd.concat(scores, ignore_index=True)}
        if "measures" in self.config.views:
            tables["ink_measures"] = self.drawings.among(final.val_rows).median_measures()
        choice = ", chosen by inner folds over subjects" * (len(final.scores) > 1)
        return Details(
            f"Logistic regression on {_FEATURES[final.candidate]}{choice}, {self.fitted_on(results)}.",
            metrics={"pictures_left_out": len(self.cohort.table) - len(self.drawings.samples)},
            tags={"ink_candidate": final.candidate},
            tables=tables,
        )
