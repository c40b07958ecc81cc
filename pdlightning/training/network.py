"""Rank 0's part in training one network: resume, log, and turn the best epoch into a Predictor."""

from collections.abc import Callable

import pandas as pd
import torch

from pdlightning.config.experiment import Experiment
from pdlightning.console import counted, notice, progress_bar
from pdlightning.data.datamodule import ImageDataModule
from pdlightning.data.image_cache import common_background
from pdlightning.data.plan import Plan
from pdlightning.inference.errors import UserError
from pdlightning.inference.network_predictor import NetworkPredictor
from pdlightning.inference.networks import backbone_config
from pdlightning.methods.cnn.module import Classifier
from pdlightning.methods.cnn.outcome import network_outcome
from pdlightning.methods.outcome import Outcome
from pdlightning.tracking.delivery import MODEL_ID
from pdlightning.tracking.models import load_run_predictor
from pdlightning.tracking.recorder import Recorder
from pdlightning.training import signals
from pdlightning.training.checkpoints import Checkpoint, Checkpoints, read_checkpoint
from pdlightning.training.ranks import Place, broadcast, launcher_place, lost_rank_as_error, ranks_for
from pdlightning.training.selection import Selection
from pdlightning.training.trainer import Job, OnEpoch, device_count, device_for, run_trainer


def check_network(experiment: Experiment, plan: Plan) -> None:
    """Finds the usual mistakes before there is a run for them to fail."""
    backbone_config(experiment.model.backbone)
    place = launcher_place()
    ranks = place.ranks if place else device_count(experiment)
    batch = min(experiment.protocol.batch_size, *(len(fold.train) for fold in plan.folds))
    if ranks > batch:
        raise UserError(
            f"{ranks} devices can't share a batch of {batch}. Raise protocol.batch_size, or use fewer."
        )
    ImageDataModule(experiment, plan)


def fit_network(experiment: Experiment, plan: Plan, recorder: Recorder, on_epoch: OnEpoch | None) -> Outcome:
    data = ImageDataModule(experiment, plan)
    file = None if recorder.is_new else recorder.fetch_checkpoint()
    if file is None and MODEL_ID in recorder.tags:
        predictor, history, best_epoch = _from_logged_model(recorder)
    else:
        checkpoint = read_checkpoint(file) if file else None
        if not recorder.is_new:
            done = len(checkpoint["pdlightning"]["history"]) if checkpoint else 0
            notice(
                f"Resuming after {counted(done, 'epoch')}."
                if done
                else "No checkpoint was saved yet: starting anew."
            )
        module, selection = _train(experiment, plan, data, checkpoint, recorder, on_epoch)
        if selection.best_epoch is None:
            raise UserError(
                "Training diverged at once: the network's outputs aren't numbers. Lower protocol.lr."
            )
        if selection.has_diverged:
            notice(f"Training diverged after {len(selection.history)} epochs. The best one is kept.")
            recorder.set_tags({"diverged": True})
        module.load_state_dict(selection.best_weights)
        module.zero_grad()
        background = common_background(data.table, data.preprocessing)
        predictor = NetworkPredictor(module.network, data.preprocessing, data.classes, background)
        history, best_epoch = pd.DataFrame(selection.history), selection.best_epoch
    predictor.network.to(device_for(experiment, Place()))
    return network_outcome(experiment, data, predictor, history, best_epoch)


def _train(
    experiment: Experiment,
    plan: Plan,
    data: ImageDataModule,
    checkpoint: Checkpoint | None,
    recorder: Recorder,
    on_epoch: OnEpoch | None,
) -> tuple[Classifier, Selection]:
    selection = Selection.restore(experiment.protocol, checkpoint)
    # The checkpoint may have reached the store before these did.
    for epoch, metrics in enumerate(selection.history):
        recorder.log_metrics(metrics, epoch)
    if selection.is_done:
        return Classifier(experiment, data, selection.best_weights or None), selection

    checkpoints = Checkpoints(checkpoint, recorder.checkpoint, experiment.tracking.upload_seconds)
    epochs, done = experiment.protocol.epochs, len(selection.history)
    keep_last = True
    try:
        with (
            lost_rank_as_error(),
            ranks_for(device_count(experiment), experiment.trainer.num_nodes) as place,
            progress_bar("Training", epochs, done) as advance,
        ):
            if place.ranks > 1:
                broadcast(Job(experiment.settings(), plan.table, plan.cohort.digest, checkpoint))
            report = _epoch_reporter(recorder, advance, on_epoch)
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


def _epoch_reporter(recorder: Recorder, advance: Callable[[str], None], on_epoch: OnEpoch | None) -> OnEpoch:
    def report(epoch: int, metrics: dict[str, float]) -> None:
        recorder.log_metrics(metrics, epoch)
        shown = [name for name in ("train/loss", "val/loss", "val/accuracy") if name in metrics]
        advance("  ".join(f"{name} {metrics[name]:.3f}" for name in shown))
        if on_epoch:
            on_epoch(epoch, metrics)

    return report


def _from_logged_model(recorder: Recorder) -> tuple[NetworkPredictor, pd.DataFrame, int]:
    """For a finished run that kept only its best weights."""
    store, run_id = recorder.store, recorder.run_id
    predictor = load_run_predictor(store, run_id)
    assert isinstance(predictor, NetworkPredictor)
    curves = {
        key: store.history(run_id, key) for key in recorder.metrics if key.startswith(("train/", "val/"))
    }
    return predictor, pd.DataFrame(curves), int(recorder.metrics["best_epoch"])
