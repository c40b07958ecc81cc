"""Sets up Lightning for one network and runs it. Every rank does the same here."""

import io
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, redirect_stderr
from dataclasses import dataclass
from typing import Any, Self, cast

import pandas as pd
import torch
from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import ProgressBar

from pdlightning.config.experiment import Experiment
from pdlightning.config.loading import load_experiment
from pdlightning.console import notice
from pdlightning.data.datamodule import ImageDataModule, fits_on_gpu
from pdlightning.data.splits import Fold, Splits
from pdlightning.data.stored_splits import restore_cohort
from pdlightning.distributed import RankInfo, broadcast
from pdlightning.inference.cnn.networks import Network
from pdlightning.inference.errors import UserError
from pdlightning.methods.base import ModuleFactory
from pdlightning.methods.cnn.callbacks import EpochEnd, EpochLogger, EpochStart, OnEpoch, RunMetrics
from pdlightning.methods.cnn.checkpoints import BackgroundCheckpointIO, Checkpoint
from pdlightning.methods.cnn.devices import device_for, trainer_arguments
from pdlightning.methods.cnn.features import frozen_features
from pdlightning.methods.cnn.history import EpochHistory
from pdlightning.methods.cnn.memory import collecting_garbage
from pdlightning.methods.cnn.module import Classifier
from pdlightning.methods.cnn.pickling import Pickled
from pdlightning.methods.cnn.precision import precision_for
from pdlightning.methods.cnn.seeds import restored_generators
from pdlightning.methods.cnn.user_code import build_module, for_all_ranks
from pdlightning.process import quiet_loggers, restored_environment


@dataclass
class RankJob:
    """What rank 0 sends the other ranks. They call it to train alongside."""

    settings: dict[str, Any]
    rows: pd.DataFrame  # the cohort's samples, with the subjects and labels that the run gives them
    train: list[str]  # samples
    val: list[str]
    checkpoint: Checkpoint | None
    code: Pickled  # the user's callbacks and module

    @classmethod
    def of(
        cls,
        experiment: Experiment,
        data: ImageDataModule,
        checkpoint: Checkpoint | None,
        callbacks: Sequence[Callback],
        factory: ModuleFactory | None,
    ) -> Self:
        """Describes rank 0's training without its pixels or paths."""
        train, val = (list(rows["sample"]) for rows in (data.fold.train, data.fold.val))
        code = Pickled.of((for_all_ranks(callbacks), factory))
        return cls(
            # A resumed run of version 0.1.0 goes on without alignment, whatever the default.
            load_experiment(experiment, {"data.align": data.preprocessing.align}).settings(),
            data.cohort.table[["sample", "subject", "label"]],
            train,
            val,
            checkpoint,
            code,
        )

    def __call__(self, rank_info: RankInfo) -> None:
        """Loads the same data as rank 0, and trains on this rank."""
        experiment = load_experiment(self.settings)
        with redirect_stderr(io.StringIO()):  # rank 0 has given these notices
            cohort = restore_cohort(experiment, self.rows)
            if len(cohort.table) < len(self.rows):
                raise UserError(
                    f"Rank {rank_info.rank} finds other data in {experiment.data.root} than rank 0 does."
                )
            parts = (cohort.table[cohort.table["sample"].isin(part)] for part in (self.train, self.val, []))
            data = ImageDataModule(experiment, Splits(cohort, [Fold(0, 0, *parts)]))
        callbacks, factory = self.code.load()
        with collecting_garbage():
            run_trainer(experiment, data, self.checkpoint, rank_info, callbacks=callbacks, factory=factory)


def run_trainer(
    experiment: Experiment,
    data: ImageDataModule,
    checkpoint: Checkpoint | None,
    rank_info: RankInfo,
    checkpoints: BackgroundCheckpointIO | None = None,
    on_epoch: OnEpoch | None = None,
    callbacks: Sequence[Callback] = (),
    factory: ModuleFactory | None = None,
    run_id: str = "",
) -> tuple[LightningModule, EpochHistory]:
    """Trains the Classifier, or the user's module, on this rank: from the start or from a checkpoint."""
    settings, history = experiment.trainer, EpochHistory.restore(experiment.protocol, checkpoint)
    with _contained_lightning(), ExitStack() as until_saved:
        module = _prepared_module(experiment, data, checkpoint, rank_info, factory)
        metrics = RunMetrics(history)
        first, last = EpochStart(experiment.seed, until_saved), EpochEnd(metrics, until_saved, on_epoch)
        trainer = Trainer(
            **trainer_arguments(experiment, rank_info, checkpoints or BackgroundCheckpointIO(checkpoint)),
            max_epochs=len(history.metrics) if history.is_done else experiment.protocol.epochs,
            accumulate_grad_batches=settings.accumulate_grad_batches,
            gradient_clip_val=settings.gradient_clip_val,
            gradient_clip_algorithm=settings.gradient_clip_algorithm,
            callbacks=[first, metrics, *callbacks, last],
            logger=EpochLogger(run_id),
            log_every_n_steps=1,
            enable_progress_bar=any(isinstance(callback, ProgressBar) for callback in callbacks),
            enable_model_summary=False,
            num_sanity_val_steps=0,
            use_distributed_sampler=False,
        )
        try:
            resumed = "resumed" if checkpoint else None
            trainer.fit(module, datamodule=data, ckpt_path=resumed, weights_only=True)
        finally:
            _detach(module, data, callbacks)
    return module, history


def _prepared_module(
    experiment: Experiment,
    data: ImageDataModule,
    checkpoint: Checkpoint | None,
    rank_info: RankInfo,
    factory: ModuleFactory | None,
) -> LightningModule:
    device = device_for(experiment, rank_info)
    if experiment.trainer.cuda_graph and _can_use_graph(experiment, data, rank_info, factory):
        from pdlightning.methods.cnn.graph import GraphedClassifier

        factory = GraphedClassifier
    # Rank 0 alone reads the store, the hub or the file. DDP copies its weights to the others.
    pretrained = checkpoint is None and rank_info.rank == 0
    module = build_module(factory or Classifier, experiment, data, pretrained)
    # The user's own steps are promised images, and not features.
    if not factory and experiment.model.frozen and experiment.protocol.copies:
        if checkpoint:
            module.load_state_dict(checkpoint["state_dict"])
        elif rank_info.world_size > 1:
            module.load_state_dict(broadcast(module.state_dict()))
        data.features = frozen_features(cast(Network, module.network), data, device)
    if experiment.trainer.compile:
        network = module.network if isinstance(module, Classifier) else module
        network.compile(dynamic=False)  # in place, which keeps the weights' names
    return module


def _can_use_graph(
    experiment: Experiment, data: ImageDataModule, rank_info: RankInfo, factory: ModuleFactory | None
) -> bool:
    device = device_for(experiment, rank_info)
    on_device = device.type == "cpu" or (fits_on_gpu(data.images, device) and not experiment.model.frozen)
    needs = {
        "one device that holds the images": rank_info.world_size == 1 and on_device,
        "another precision than 16-mixed": precision_for(experiment, device) != "16-mixed",
        "the built-in module": factory is None,
        "gradients that are neither accumulated nor clipped": experiment.trainer.steps_plainly,
    }
    if missing := [need for need, is_met in needs.items() if not is_met]:
        notice(f"trainer.cuda_graph needs {' and '.join(missing)}. Training without.")
    return not missing


def _detach(module: LightningModule, data: ImageDataModule, callbacks: Sequence[Callback]) -> None:
    """Removes what Lightning has attached to the objects that outlive the fit. It would keep all alive."""
    module.trainer = data.trainer = None
    for callback in callbacks:
        for name in ("log", "log_dict"):
            vars(callback).pop(name, None)


@contextmanager
def _contained_lightning() -> Iterator[None]:
    """Silences its tips, and undoes the switches and seeds that a fit sets for the whole process."""
    deterministic, benchmark = torch.are_deterministic_algorithms_enabled(), torch.backends.cudnn.benchmark
    try:
        with (
            quiet_loggers("lightning.pytorch", "lightning.fabric"),
            restored_environment("CUBLAS_WORKSPACE_CONFIG", "CUDA_DEVICE_ORDER"),
            warnings.catch_warnings(),
            restored_generators(),
        ):
            warnings.filterwarnings("ignore", module="lightning")
            warnings.filterwarnings("ignore", "Grad strides do not match bucket view strides")
            yield
    finally:
        if torch.are_deterministic_algorithms_enabled() != deterministic:
            torch.use_deterministic_algorithms(deterministic)
        torch.backends.cudnn.benchmark = benchmark
