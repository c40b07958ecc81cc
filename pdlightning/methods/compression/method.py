"""The compression method: an encoder, then a classifier whose settings inner folds choose."""

from __future__ import annotations

from collections.abc import Sequence
from importlib.util import find_spec
from typing import TYPE_CHECKING

from pdlightning.config.methods import register_method
from pdlightning.inference.errors import UserError
from pdlightning.methods.base import Context, Details, FoldResult, Method, TrainingData
from pdlightning.methods.compression.config import CompressionConfig

if TYPE_CHECKING:
    import numpy as np
    import pandas as pd

    from pdlightning.config.experiment import Experiment
    from pdlightning.data.sample_cache import SampleCache
    from pdlightning.inference.predictor import ModelOutput
    from pdlightning.methods.compression.fitting import CompressionFit


@register_method
class CompressionMethod(Method["CompressionFit"]):
    """The baseline of the DaT-SPECT paper's Table 6."""

    name = "compression"
    sections = {"compression": CompressionConfig}
    explanation = ""
    fits_in_parallel = True
    heavy_modules = (f"{__package__}.fitting",)
    config: CompressionConfig

    @classmethod
    def check_config(cls, experiment: Experiment) -> None:
        """Checks that XGBoost is installed, if it is the classifier."""
        if experiment.section(CompressionConfig).classifier == "xgboost" and not find_spec("xgboost"):
            raise UserError(
                "compression.classifier=xgboost needs XGBoost, which is not installed. "
                "Run `pip install xgboost`, or choose another classifier."
            )

    @classmethod
    def sample_caches(cls, experiment: Experiment) -> list[SampleCache]:
        """Names the cache of preprocessed images."""
        from pdlightning.data.cache import ImageCache

        return [
            ImageCache.expected(_with_own_geometry(experiment), experiment.section(CompressionConfig).size)
        ]

    def prepare(self) -> None:
        """Preprocesses every sample at the encoder's size and geometry."""
        from pdlightning.data.cache import load_images, preprocessing_for

        experiment = _with_own_geometry(self.experiment)
        self.preprocessing = preprocessing_for(experiment, self.cohort, self.config.size)
        load_images(self.cohort.table, self.preprocessing)  # fills the cache that the workers read

    def fit(self, data: TrainingData, context: Context) -> CompressionFit:
        """Fits the encoder, then the classifier with the settings that inner folds choose."""
        from pdlightning.methods.compression.fitting import fit_compression

        return fit_compression(self, data)

    def predict(self, fit: CompressionFit, rows: pd.DataFrame) -> ModelOutput:
        """Predicts from the cached images."""
        return fit.predictor.predict(list(self.images(rows)))

    def describe(self, results: Sequence[FoldResult[CompressionFit]], final: CompressionFit) -> Details:
        """Reports the classifier's settings that each fold chose."""
        import pandas as pd

        config = self.config
        encoder = "pixels" if config.encoder == "none" else f"{config.latent} values from {config.encoder}"
        options = ", ".join(f"{name} {value}" for name, value in final.options.items())
        choices = [{"repeat": one.fold.repeat, "fold": one.fold.fold} | one.fit.options for one in results]
        return Details(
            f"{config.classifier} on {encoder}, with {options} chosen by inner cross-validation over "
            f"subjects, and {self.fitted_on(results)}.",
            tables={"compression_choices": pd.DataFrame(choices)},
        )

    def images(self, rows: pd.DataFrame) -> np.ndarray:
        """Returns the preprocessed images of rows of the cohort."""
        from pdlightning.data.cache import load_images

        return load_images(self.cohort.table, self.preprocessing)[self.cohort.positions(rows)]


def _with_own_geometry(experiment: Experiment) -> Experiment:
    """Puts `compression.geometry` where the image cache looks for it."""
    protocol = experiment.protocol.model_copy(
        update={"geometry": experiment.section(CompressionConfig).geometry}
    )
    return experiment.model_copy(update={"protocol": protocol})
