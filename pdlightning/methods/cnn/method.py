"""The network method: any timm backbone, trained with Lightning under a protocol."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from pdlightning.config.experiment import Experiment, ModelConfig, TrainerConfig
from pdlightning.config.methods import register_method
from pdlightning.config.protocol import ProtocolConfig
from pdlightning.inference.errors import UserError
from pdlightning.methods.base import Context, Details, FoldResult, Method, ModuleFactory, TrainingData

if TYPE_CHECKING:
    import pandas as pd
    from lightning import Callback

    from pdlightning.data.sample_cache import SampleCache
    from pdlightning.data.splits import Splits
    from pdlightning.inference.predictor import ModelOutput
    from pdlightning.methods.cnn.fitting import NetworkFit


@register_method
class NetworkMethod(Method["NetworkFit"]):
    """Trains a network, and keeps its best epoch."""

    name = "cnn"
    sections = {"model": ModelConfig, "protocol": ProtocolConfig, "trainer": TrainerConfig}
    trains_by_epochs = True
    explanation = "Grad-CAM"
    heavy_modules = (f"{__package__}.fitting",)

    @property
    def title(self) -> str:
        """The backbone and the protocol, or the user's module and any backbone that it has."""
        backbone, module = self.experiment.model.backbone, self.module
        if module is None:
            return f"{backbone} {self.experiment.protocol.base}"
        return module.name if "model.backbone" in module.unused_settings else f"{module.name} {backbone}"

    def choices(self) -> dict[str, str]:
        """Chooses the precision."""
        from pdlightning.distributed import RankInfo
        from pdlightning.methods.cnn.devices import device_for
        from pdlightning.methods.cnn.precision import PRECISION_TAG, precision_for

        device = device_for(self.experiment, RankInfo())
        return {PRECISION_TAG: precision_for(self.experiment, device, is_own_module=bool(self.module))}

    @classmethod
    def check_config(cls, experiment: Experiment) -> None:
        """Checks that timm has the backbone, and that the file of weights exists."""
        from pdlightning.inference.cnn.pretrained import backbone_config

        backbone_config(experiment.model.backbone)
        if isinstance(weights := experiment.model.weights, Path) and not weights.is_file():
            raise UserError(
                f"model.weights: {weights} is no file. Give a file of weights, or a model in the store as "
                "NAME@ALIAS, NAME/VERSION or a run id."
            )

    @classmethod
    def sample_caches(cls, experiment: Experiment) -> list[SampleCache]:
        """Names the cache of preprocessed images."""
        from pdlightning.data.cache import ImageCache

        return [ImageCache.expected(experiment)]

    def use_code(self, module: ModuleFactory | None, callbacks: Sequence[Callback], splits: Splits) -> None:
        """Checks that the module takes the images, and that it and the callbacks can reach every rank."""
        from pdlightning.methods.cnn import user_code
        from pdlightning.methods.cnn.module import Classifier

        self.callbacks = user_code.check_callbacks(callbacks, len(splits.folds))
        if module is not None and module is not Classifier:
            self.module = user_code.inspect_module(module, self.experiment, splits)
        if self._ranks() > 1:
            user_code.check_reaches_ranks(module, callbacks)

    def check(self, splits: Splits) -> None:
        """Checks that the devices can share a batch, and that the network and every file will work."""
        from pdlightning.data.cache import load_images, preprocessing_for
        from pdlightning.methods.cnn.weights import check_network

        ranks = self._ranks()
        batch = min(self.experiment.protocol.batch_size, *(len(fold.train) for fold in splits.folds))
        if ranks > batch:
            raise UserError(
                f"{ranks} devices can't share a batch of {batch}. Raise protocol.batch_size, or use fewer."
            )
        spec = preprocessing_for(self.experiment, self.cohort)
        if not (self.module and "model.backbone" in self.module.unused_settings):
            check_network(self.experiment, spec, self.cohort.classes)
        # A file that can't be preprocessed is found here, before there is a run for it to fail.
        load_images(self.cohort.table, spec)

    def fit(self, data: TrainingData, context: Context) -> NetworkFit:
        """Trains or resumes one network, and returns it at its best epoch."""
        from pdlightning.methods.cnn.fitting import fit_network

        return fit_network(
            self.experiment, self.cohort, data, context, self.module.build if self.module else None
        )

    def predict(self, fit: NetworkFit, rows: pd.DataFrame) -> ModelOutput:
        """Predicts from the cached images, and keeps their features for UMAP."""
        return fit.predict(rows)

    def describe(self, results: Sequence[FoldResult[NetworkFit]], final: NetworkFit) -> Details:
        """Reports the chosen epoch, with the learning curves, heat maps and UMAP."""
        from pdlightning.methods.cnn.figures import network_figures

        experiment, protocol = self.experiment, self.experiment.protocol
        as_published = experiment.split.as_published
        chosen_on = "the test set, as in the paper" if as_published else "the validation subjects"
        source = experiment.starting_model
        start = f" It was fine-tuned from {source.partition('#')[0]}." if source else ""
        trained = f"trained {len(final.history)} epochs"
        if self.module:
            procedure = f"The LightningModule {self.module.name}, {trained}."
        else:
            procedure = f"{experiment.model.backbone}, {trained} under the {protocol.base} protocol."
        return Details(
            f"{procedure} Epoch {final.best_epoch}, counted from 0, was chosen by its "
            f"{protocol.select_by.replace('_', ' ')} on {chosen_on}.{start}",
            metrics={"best_epoch": final.best_epoch},
            figures=network_figures(experiment, results[0]) if experiment.outputs.figures else {},
        )

    def _ranks(self) -> int:
        from pdlightning.distributed import launcher_rank
        from pdlightning.methods.cnn.devices import device_count

        launched = launcher_rank()
        return launched.world_size if launched else device_count(self.experiment)
