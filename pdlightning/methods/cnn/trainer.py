"""Sets up Lightning for one network and runs it. Every rank does the same here."""

import io
import signal
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, redirect_stderr
from dataclasses import dataclass
from typing import Any, Self

import pandas as pd
import torch
from lightning import Callback, LightningModule, Trainer

from pdlightning import signals
from pdlightning.config.experiment import Experiment
from pdlightning.config.loading import load_experiment
from pdlightning.console import notice
from pdlightning.data.datamodule import ImageDataModule, fits_on_gpu
from pdlightning.data.splits import Fold, Splits
from pdlightning.data.stored_splits import restore_cohort
from pdlightning.distributed import RankInfo
from pdlightning.inference.errors import UserError
from pdlightning.methods.cnn.checkpoints import BackgroundCheckpointIO, Checkpoint
from pdlightning.methods.cnn.devices import device_for, precision_for, trainer_arguments
from pdlightning.methods.cnn.features import frozen_features
from pdlightning.methods.cnn.history import EpochHistory
from pdlightning.methods.cnn.metrics import EpochMetrics
from pdlightning.methods.cnn.module import Classifier
from pdlightning.process import quiet_loggers, restored_environment

OnEpoch = Callable[[int, dict[str, float]], None]


@dataclass
class RankJob:
    """What rank 0 sends the other ranks. They call it to train alongside."""

    settings: dict[str, Any]
    rows: pd.DataFrame  # the cohort's samples, with the subjects and labels that the run gives them
    train: list[str]  # samples
    val: list[str]
    checkpoint: Checkpoint | None

    @classmethod
    def of(cls, experiment: Experiment, data: ImageDataModule, checkpoint: Checkpoint | None) -> Self:
        """Describes rank 0's training without its pixels or paths."""
        train, val = (list(rows["sample"]) for rows in (data.fold.train, data.fold.val))
        return cls(
            experiment.settings(), data.cohort.table[["sample", "subject", "label"]], train, val, checkpoint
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
        run_trainer(experiment, data, self.checkpoint, rank_info)


def run_trainer(
    experiment: Experiment,
    data: ImageDataModule,
    checkpoint: Checkpoint | None,
    rank_info: RankInfo,
    checkpoints: BackgroundCheckpointIO | None = None,
    on_epoch: OnEpoch | None = None,
    callbacks: Sequence[Callback] = (),
) -> tuple[Classifier, EpochHistory]:
    """Trains the network on this rank, from the start or from a checkpoint."""
    settings, device = experiment.trainer, device_for(experiment, rank_info)
    precision = precision_for(experiment, device)
    module_class = _classifier_class(experiment, data, device, rank_info, precision)
    module = module_class(experiment, data, checkpoint["state_dict"] if checkpoint else None)
    if experiment.model.frozen and experiment.protocol.copies:
        data.features = frozen_features(module.network, data, device)
    if settings.compile:
        module.network.compile(dynamic=False)  # in place, which keeps the weights' names
    metrics, history = EpochMetrics(), EpochHistory.restore(experiment.protocol, checkpoint)
    with _contained_lightning():
        trainer = Trainer(
            **trainer_arguments(experiment, rank_info, checkpoints or BackgroundCheckpointIO(checkpoint)),
            max_epochs=experiment.protocol.epochs,
            callbacks=[metrics, _EpochEnd(metrics, history, on_epoch), *callbacks],
            logger=False,
            enable_checkpointing=False,
            enable_progress_bar=False,
            enable_model_summary=False,
            num_sanity_val_steps=0,
            use_distributed_sampler=False,
        )
        trainer.fit(module, datamodule=data, ckpt_path="resumed" if checkpoint else None, weights_only=True)
    return module, history


class _EpochEnd(Callback):
    def __init__(self, metrics: EpochMetrics, history: EpochHistory, on_epoch: OnEpoch | None) -> None:
        self._metrics, self._history, self._on_epoch = metrics, history, on_epoch

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        if trainer.is_global_zero:
            signals.install()
        else:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)

    def on_train_batch_end(self, *_: Any) -> None:
        signals.check()

    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        self._history.add(self._metrics.latest, module)
        trainer.save_checkpoint("last", weights_only=False, storage_options=self._history.state_dict())
        if self._on_epoch:
            self._on_epoch(trainer.current_epoch, self._metrics.latest)
        trainer.should_stop = self._history.is_done


def _classifier_class(
    experiment: Experiment, data: ImageDataModule, device: torch.device, rank_info: RankInfo, precision: str
) -> type[Classifier]:
    if not experiment.trainer.cuda_graph:
        return Classifier
    on_device = device.type == "cpu" or (fits_on_gpu(data.images, device) and not experiment.model.frozen)
    if rank_info.world_size > 1 or precision == "16-mixed" or not on_device:
        notice(
            "trainer.cuda_graph needs one device that holds the images, and no 16-mixed. Training without."
        )
        return Classifier
    from pdlightning.methods.cnn.graph import GraphedClassifier

    return GraphedClassifier


@contextmanager
def _contained_lightning() -> Iterator[None]:
    """Silences its tips, and undoes the switches that it sets for the whole process."""
    deterministic, benchmark = torch.are_deterministic_algorithms_enabled(), torch.backends.cudnn.benchmark
    try:
        with (
            quiet_loggers("lightning.pytorch", "lightning.fabric"),
            restored_environment("CUBLAS_WORKSPACE_CONFIG", "CUDA_DEVICE_ORDER"),
            warnings.catch_warnings(),
        ):
            warnings.filterwarnings("ignore", module="lightning")
            warnings.filterwarnings("ignore", "Grad strides do not match bucket view strides")
            yield
    finally:
        if torch.are_deterministic_algorithms_enabled() != deterministic:
            torch.use_deterministic_algorithms(deterministic)
        torch.backends.cudnn.benchmark = benchmark
