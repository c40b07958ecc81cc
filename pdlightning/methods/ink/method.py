"""The ink method: linear models on clinical measures and frozen networks' views of a drawing."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from pdlightning.config.methods import register_method
from pdlightning.inference.errors import UserError
from pdlightning.inference.forms import InputForm
from pdlightning.methods.base import Context, Details, FoldResult, Method, TrainingData
from pdlightning.methods.ink.config import InkConfig

if TYPE_CHECKING:
    import pandas as pd

    from pdlightning.data.splits import Splits
    from pdlightning.inference.predictor import ModelOutput
    from pdlightning.methods.ink.fitting import InkFit


@register_method
class InkMethod(Method["InkFit"]):
    """Tells two classes apart by the pen's line in spirals and waves."""

    name = "ink"
    sections = {"ink": InkConfig}
    inputs = (InputForm.IMAGE,)
    heavy_modules = (f"{__package__}.fitting",)
    config: InkConfig

    def check(self, splits: Splits) -> None:
        """Checks that the task has exactly two classes, and that the given files of weights load."""
        from pdlightning.methods.ink.features import PretrainedEncoders

        encoders = PretrainedEncoders(self.config)
        for view, file in encoders.weights.items():
            if file:
                encoders[view]
        if len(classes := self.cohort.classes) != 2:
            raise UserError(
                f"model.method=ink takes two classes, and the data has {len(classes)}: {', '.join(classes)}. "
                "Choose two with data.task."
            )

    def prepare(self) -> None:
        """Computes the features of every drawing, or loads them from the cache."""
        from pdlightning.methods.ink.features import PretrainedEncoders, load_features

        self.encoders = PretrainedEncoders(self.config)
        self.drawings = load_features(self.cohort.table, self.config.views, self.encoders)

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
                f"its training side has only {fit.predictor.kinds[0]}s."
            )
        return known

    def predict(self, fit: InkFit, rows: pd.DataFrame) -> ModelOutput:
        """Predicts from the cached features."""
        from pdlightning.inference.ink.predictor import binary_output

        drawings = self.drawings.among(rows).of_kinds(fit.predictor.kinds)
        return binary_output(drawings.per_sample(drawings.probabilities(fit.predictor.coefficients)))

    def describe(self, results: Sequence[FoldResult[InkFit]], final: InkFit) -> Details:
        """Reports each fold's scores of the candidates, and the medians of the clinical measures."""
        import pandas as pd

        scores = [one.fit.scores.assign(repeat=one.fold.repeat, fold=one.fold.fold) for one in results]
        tables = {"ink_candidates": pd.concat(scores, ignore_index=True)}
        if "measures" in self.config.views:
            tables["ink_measures"] = self.drawings.among(final.val_rows).median_measures()
        return Details(
            f"Logistic regression on the ink ({final.candidate}), chosen among {len(final.scores)} by "
            f"inner folds over subjects, and {self.fitted_on(results)}.",
            metrics={"pictures_left_out": len(self.cohort.table) - len(self.drawings.samples)},
            tags={"ink_candidate": final.candidate},
            tables=tables,
        )
