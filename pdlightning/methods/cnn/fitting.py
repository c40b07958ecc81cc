"""Rank 0's part in training one network: resume, log, and turn the best epoch into a Predictor."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import cast

import numpy as np
import pandas as pd
import torch
from lightning import LightningModule

from pdlightning import signals
from pdlightning.config.experiment import Experiment
from pdlightning.console import counted, notice, progress_bar
from pdlightning.data.cache import common_background, with_limits
from pdlightning.data.cohort import Cohort
from pdlightning.data.datamodule import ImageDataModule
from pdlightning.data.splits import Fold, Splits
from pdlightning.distributed import RankInfo, broadcast, start_ranks, translate_lost_rank
from pdlightning.inference.cnn.images import ImagePredictor
from pdlightning.inference.cnn.networks import Network
from pdlightning.inference.cnn.predictor import NetworkPredictor
from pdlightning.inference.errors import UserError
from pdlightning.inference.predictor import ModelOutput
from pdlightning.methods.base import Context, Fit, ModuleFactory, TrainingData
from pdlightning.methods.cnn.checkpoints import BackgroundCheckpointIO, Checkpoint, read_checkpoint
from pdlightning.methods.cnn.devices import announce_hardware, device_count, device_for
from pdlightning.methods.cnn.export import ExportError, ModulePredictor, export
from pdlightning.methods.cnn.history import EpochHistory
from pdlightning.methods.cnn.memory import collecting_garbage
from pdlightning.methods.cnn.module import Classifier
from pdlightning.methods.cnn.precision import PRECISION_TAG, with_precision
from pdlightning.methods.cnn.seeds import restored_generators
from pdlightning.methods.cnn.snapshots import restore
from pdlightning.methods.cnn.trainer import RankJob, run_trainer
from pdlightning.methods.cnn.user_code import build_module
from pdlightning.models.registry import load_run_predictor
from pdlightning.tracking.causes import FinalError
from pdlightning.tracking.logger import RunLogger
from pdlightning.tracking.states import PROGRESS, STOPPED_EARLY
from pdlightning.tracking.store import MODEL_ID

_EXPORT_EXAMPLES = 9


@dataclass(eq=False)
class NetworkFit(Fit):
    """The network at its best epoch, with what its figures need."""

    predictor: ImagePredictor
    val_output: ModelOutput = field(init=False)
    data: ImageDataModule
    history: pd.DataFrame  # a row of metrics for each epoch
    best_epoch: int
    embeddings: dict[str, np.ndarray] = field(default_factory=dict)  # of the samples predicted so far

    def __post_init__(self) -> None:
        if isinstance(self.predictor, ModulePredictor):
            self.why_no_model = self.predictor.export_failure
        self.val_output = self.predict(self.val_rows)

    def images(self, rows: pd.DataFrame) -> list[np.ndarray]:
        """Returns the preprocessed images of rows of the cohort."""
        return [self.data.images[position] for position in self.data.cohort.positions(rows)]

    def predict(self, rows: pd.DataFrame) -> ModelOutput:
        """Predicts rows of the cohort, and keeps their pooled features if the network has any."""
        if not isinstance(self.predictor, NetworkPredictor):
            return self.predictor.predict(self.images(rows))
        output, features = self.predictor.predict_and_embed(self.images(rows))
        self.embeddings.update(zip(rows["sample"], features, strict=True))
        return output


def fit_network(
    experiment: Experiment,
    cohort: Cohort,
    rows: TrainingData,
    context: Context,
    factory: ModuleFactory | None,
) -> NetworkFit:
    """Trains from the start or from the run's checkpoint. A run that kept only its model isn't trained."""
    logger = context.logger
    assert logger
    fold = Fold(rows.repeat, rows.fold, rows.train, rows.val, test=rows.val.iloc[:0])
    data = ImageDataModule(experiment, Splits(cohort, [fold]))
    if context.checkpoint is None and MODEL_ID in logger.tags:
        predictor, history, best_epoch = _from_logged_model(logger)
    else:
        with collecting_garbage(), restored_generators():
            predictor, history, best_epoch = _from_training(experiment, data, context, logger, factory)
    if isinstance(predictor, NetworkPredictor):
        predictor.network.to(device_for(experiment, RankInfo()))
    return NetworkFit(predictor, rows.val, data, history, best_epoch)


def _from_training(
    experiment: Experiment,
    data: ImageDataModule,
    context: Context,
    logger: RunLogger,
    factory: ModuleFactory | None,
) -> tuple[ImagePredictor, pd.DataFrame, int]:
    checkpoint = read_checkpoint(context.checkpoint, experiment.protocol) if context.checkpoint else None
    history = EpochHistory.restore(experiment.protocol, checkpoint)
    if not logger.is_new:
        done = len(history.metrics)
        resuming = f"Resuming after {counted(done, 'epoch')}."
        notice(resuming if done else "No checkpoint was saved yet: starting anew.")
    # The checkpoint may have reached the store before these did.
    for epoch, metrics in enumerate(history.metrics):
        logger.log_metrics(metrics, epoch)
    logger.log_progress(len(history.metrics), experiment.protocol.epochs, "epoch")

    # The user's module may build its layers only under a Trainer, which then has no epoch to run.
    if history.is_done and not factory:
        module = build_module(Classifier, experiment, data, pretrained=False)
    else:
        module, history = _train(experiment, data, checkpoint, len(history.metrics), context, logger, factory)
    if history.best_epoch is None:
        rate = "its learning rate" if factory else "protocol.lr"
        raise FinalError(f"Training diverged at once: the network's outputs aren't numbers. Lower {rate}.")
    if history.has_diverged:
        notice(f"Training diverged after {len(history.metrics)} epochs. The best one is kept.")
        logger.set_tags({"diverged": True})
    if reason := history.early_stop:
        sentence = (
            f"Stopped early after {logger.tags[PROGRESS]}: {reason}. Epoch {history.best_epoch} is kept."
        )
        notice(f"Run {logger.run_id[:8]}: {sentence}")
        logger.set_tags({STOPPED_EARLY: sentence})

    module.load_state_dict(restore(history.best_weights))
    module.zero_grad()
    preprocessing = with_limits(data.table, data.preprocessing)
    shared = preprocessing, data.classes, common_background(data.table, data.preprocessing)
    if factory:
        predictor = _exported(ModulePredictor(module, *shared), data)
    else:
        predictor = NetworkPredictor(cast(Network, module.network), *shared)
    return predictor, pd.DataFrame(history.metrics), history.best_epoch


def _exported(source: ModulePredictor, data: ImageDataModule) -> ImagePredictor:
    """Returns the module in a form that can be stored. If it has none, it still scores the run."""
    try:
        return export(source, list(data.images[data.cohort.positions(data.fold.val)[:_EXPORT_EXAMPLES]]))
    except ExportError as error:
        reason = f"{type(source.module).__name__} can't be stored without its code: {error}."
    notice(f"{reason} The run keeps its results and its checkpoint, but has no model to register.")
    return replace(source, export_failure=reason)


def _train(
    experiment: Experiment,
    data: ImageDataModule,
    checkpoint: Checkpoint | None,
    epochs_done: int,
    context: Context,
    logger: RunLogger,
    factory: ModuleFactory | None,
) -> tuple[LightningModule, EpochHistory]:
    checkpoints = BackgroundCheckpointIO(checkpoint, logger.checkpoint, experiment.tracking.upload_seconds)
    keep_last = True
    try:
        with (
            start_ranks(device_count(experiment), experiment.trainer.num_nodes) as rank_info,
            translate_lost_rank(),
        ):
            chosen = logger.tags.get(PRECISION_TAG)
            experiment = with_precision(experiment, device_for(experiment, rank_info), chosen)
            logger.set_tags(announce_hardware(experiment, rank_info))
            try:
                if rank_info.world_size > 1:
                    broadcast(RankJob.of(experiment, data, checkpoint, context.callbacks, factory))
                with progress_bar("Training", experiment.protocol.epochs, epochs_done) as advance:
                    report = partial(_report_epoch, logger, advance, experiment.protocol.epochs)
                    trained = run_trainer(
                        experiment,
                        data,
                        checkpoint,
                        rank_info,
                        checkpoints,
                        report,
                        context.callbacks,
                        factory,
                        logger.run_id,
                    )
                # The user's module may fail to export, and then its weights are in the checkpoint alone.
                keep_last = experiment.tracking.keep_checkpoint or factory is not None
            finally:  # before the ranks part, which can hang
                with signals.deferred():
                    checkpoints.finish(keep_last)
        return trained
    except torch.OutOfMemoryError:
        raise UserError(
            "The GPU ran out of memory. Free it, use more devices, or choose a smaller model."
        ) from None


def _report_epoch(
    logger: RunLogger, advance: Callable[[str], None], epochs: int, epoch: int, metrics: dict[str, float]
) -> None:
    logger.log_metrics(metrics, epoch)
    logger.log_progress(epoch + 1, epochs, "epoch")
    shown = [name for name in ("train/loss", "val/loss", "val/accuracy") if name in metrics]
    advance("  ".join(f"{name} {metrics[name]:.3f}" for name in shown))


def _from_logged_model(logger: RunLogger) -> tuple[ImagePredictor, pd.DataFrame, int]:
    store, run_id = logger.store, logger.run_id
    predictor = load_run_predictor(store, run_id)
    assert isinstance(predictor, ImagePredictor)
    curves = {key: store.history(run_id, key) for key in logger.metrics if key.startswith(("train/", "val/"))}
    return predictor, pd.DataFrame(curves), int(logger.metrics["best_epoch"])
