"""Rank 0's part in training one network: resume, log, and turn the best epoch into a Predictor."""

from collections.abc import Callable

import pandas as pd
import torch

from pdlightning import signals
from pdlightning.config.experiment import Experiment
from pdlightning.console import counted, notice, progress_bar
from pdlightning.data.cache import common_background
from pdlightning.data.datamodule import ImageDataModule
from pdlightning.data.splits import Splits
from pdlightning.distributed import RankInfo, broadcast, launcher_rank, ranks_for, translate_lost_rank
from pdlightning.inference.cnn.networks import backbone_config
from pdlightning.inference.cnn.predictor import NetworkPredictor
from pdlightning.inference.errors import UserError
from pdlightning.methods.cnn.checkpoints import Checkpoint, Checkpoints, read_checkpoint
from pdlightning.methods.cnn.module import Classifier
from pdlightning.methods.cnn.outcome import network_outcome
from pdlightning.methods.cnn.selection import Selection
from pdlightning.methods.cnn.trainer import Job, OnEpoch, device_count, device_for, run_trainer
from pdlightning.methods.outcome import Outcome
from pdlightning.models.registry import load_run_predictor
from pdlightning.tracking.delivery import MODEL_ID
from pdlightning.tracking.logger import RunLogger


def check_network(experiment: Experiment, splits: Splits) -> None:
    """Finds the usual mistakes before there is a run for them to fail."""
    backbone_config(experiment.model.backbone)
    place = launcher_rank()
    ranks = place.ranks if place else device_count(experiment)
    batch = min(experiment.protocol.batch_size, *(len(fold.train) for fold in splits.folds))
    if ranks > batch:
        raise UserError(
            f"{ranks} devices can't share a batch of {batch}. Raise protocol.batch_size, or use fewer."
        )
    ImageDataModule(experiment, splits)


def fit_network(
    experiment: Experiment, splits: Splits, logger: RunLogger, on_epoch: OnEpoch | None
) -> Outcome:
    data = ImageDataModule(experiment, splits)
    file = None if logger.is_new else logger.fetch_checkpoint()
    if file is None and MODEL_ID in logger.tags:
        predictor, history, best_epoch = _from_logged_model(logger)
    else:
        checkpoint = read_checkpoint(file) if file else None
        if not logger.is_new:
            done = len(checkpoint["pdlightning"]["history"]) if checkpoint else 0
            notice(
                f"Resuming after {counted(done, 'epoch')}."
                if done
                else "No checkpoint was saved yet: starting anew."
            )
        module, selection = _train(experiment, splits, data, checkpoint, logger, on_epoch)
        if selection.best_epoch is None:
            raise UserError(
                "Training diverged at once: the network's outputs aren't numbers. Lower protocol.lr."
            )
        if selection.has_diverged:
            notice(f"Training diverged after {len(selection.history)} epochs. The best one is kept.")
            logger.set_tags({"diverged": True})
        module.load_state_dict(selection.best_weights)
        module.zero_grad()
        background = common_background(data.table, data.preprocessing)
        predictor = NetworkPredictor(module.network, data.preprocessing, data.classes, background)
        history, best_epoch = pd.DataFrame(selection.history), selection.best_epoch
    predictor.network.to(device_for(experiment, RankInfo()))
    return network_outcome(experiment, data, predictor, history, best_epoch)


def _train(
    experiment: Experiment,
    splits: Splits,
    data: ImageDataModule,
    checkpoint: Checkpoint | None,
    logger: RunLogger,
    on_epoch: OnEpoch | None,
) -> tuple[Classifier, Selection]:
    selection = Selection.restore(experiment.protocol, checkpoint)
    # The checkpoint may have reached the store before these did.
    for epoch, metrics in enumerate(selection.history):
        logger.log_metrics(metrics, epoch)
    if selection.is_done:
        return Classifier(experiment, data, selection.best_weights or None), selection

    checkpoints = Checkpoints(checkpoint, logger.checkpoint, experiment.tracking.upload_seconds)
    epochs, done = experiment.protocol.epochs, len(selection.history)
    keep_last = True
    try:
        with (
            translate_lost_rank(),
            ranks_for(device_count(experiment), experiment.trainer.num_nodes) as place,
            progress_bar("Training", epochs, done) as advance,
        ):
            if place.ranks > 1:
                broadcast(Job(experiment.settings(), splits.table, splits.cohort.digest, checkpoint))
            report = _epoch_reporter(logger, advance, on_epoch)
            trained = run_trainer(experiment, data, checkpoint, place, checkpoints, report)
        keep_last = experiment.tracking.keep_checkpoint
        return trained
    except torch.OutOfMemoryError:
        raise UserError(
            "The GPU ran out of memory. Free it, use more devices, or choose a smaller model."
        ) from None
    finally:
        with signals.held():
            checkpoints.finish(keep_last)


def _epoch_reporter(logger: RunLogger, advance: Callable[[str], None], on_epoch: OnEpoch | None) -> OnEpoch:
    def report(epoch: int, metrics: dict[str, float]) -> None:
        logger.log_metrics(metrics, epoch)
        shown = [name for name in ("train/loss", "val/loss", "val/accuracy") if name in metrics]
        advance("  ".join(f"{name} {metrics[name]:.3f}" for name in shown))
        if on_epoch:
            on_epoch(epoch, metrics)

    return report


def _from_logged_model(logger: RunLogger) -> tuple[NetworkPredictor, pd.DataFrame, int]:
    """For a finished run that kept only its best weights."""
    store, run_id = logger.store, logger.run_id
    predictor = load_run_predictor(store, run_id)
    assert isinstance(predictor, NetworkPredictor)
    curves = {key: store.history(run_id, key) for key in logger.metrics if key.startswith(("train/", "val/"))}
    return predictor, pd.DataFrame(curves), int(logger.metrics["best_epoch"])
