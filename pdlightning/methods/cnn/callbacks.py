"""The callbacks that make a fit a run. Two come before the user's own, and one after them."""

import re
import signal
import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from statistics import mean
from typing import Any

import torch
from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint
from lightning.pytorch.loggers import Logger
from torch import Tensor

from pdlightning import signals
from pdlightning.evaluation.metrics import NAMES
from pdlightning.methods.cnn.history import EpochHistory
from pdlightning.methods.cnn.metrics import EpochMetrics
from pdlightning.methods.cnn.seeds import epoch_seed, seed_generators
from pdlightning.tracking.points import EPOCH_SECONDS, LEARNING_RATE

OnEpoch = Callable[[int, dict[str, float]], None]

_RUNS_OWN = re.compile(
    rf"(train|val)/({'|'.join(NAMES)})|(test|best_val)/.*|best_epoch|temperature|threshold"
    rf"|{EPOCH_SECONDS}|{LEARNING_RATE}"
)


class EpochLogger(Logger):
    """Collects what the module and its callbacks log in an epoch."""

    def __init__(self, run_id: str) -> None:
        super().__init__()
        self._run_id = run_id
        self.values: dict[str, list[float]] = defaultdict(list)

    @property
    def name(self) -> str:
        """The folder in which ModelCheckpoint saves, unless it is given one."""
        return "lightning_logs"

    @property
    def version(self) -> str:
        """The run's id, which gives each run and fold a folder of its own there."""
        return self._run_id

    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        """Adds the values to those of the epoch."""
        for name, value in metrics.items():
            self.values[name].append(float(value))

    def log_hyperparams(self, *_: Any, **__: Any) -> None:
        """Does nothing, since the run has its params already."""


class RunMetrics(EpochMetrics):
    """Scores each epoch, and keeps the best one's weights as they were validated."""

    def __init__(self, history: EpochHistory) -> None:
        super().__init__()
        self.history = history

    def on_validation_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        """Scores the validation, before a callback that averages weights can swap them back."""
        super().on_validation_epoch_end(trainer, module)
        self.history.keep_if_best(self.latest, module)

    def publish(self, trainer: Trainer, module: LightningModule, values: dict[str, float]) -> None:
        """Lets callbacks and schedulers monitor the values. The logger gets only the user's own."""
        _set_callback_metrics(trainer, values)


class EpochStart(Callback):
    """Seeds each epoch, gives each sample an equal weight across ranks, and answers signals."""

    def __init__(self, seed: int, until_saved: ExitStack) -> None:
        self._seed, self._until_saved, self._weight = seed, until_saved, 1.0

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        """Replaces Lightning's signal handlers."""
        if trainer.is_global_zero:
            signals.install()
        else:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)

    def on_train_epoch_start(self, trainer: Trainer, module: LightningModule) -> None:
        """Derives all random draws from the seed and the epoch, so that a resume has no state to lose."""
        seed_generators(epoch_seed(self._seed, module))
        assert isinstance(trainer.logger, EpochLogger)
        trainer.logger.values.clear()
        trainer.logged_metrics.clear()

    def on_train_batch_start(self, trainer: Trainer, module: LightningModule, batch: Any, *_: Any) -> None:
        """Notes this rank's share of the batch."""
        self._weight = getattr(batch, "weight", 1.0)

    def on_before_backward(self, trainer: Trainer, module: LightningModule, loss: Tensor) -> None:
        """Scales the gradient by that share, since DDP averages the ranks equally."""
        if self._weight != 1:
            loss.register_hook(lambda gradient: gradient * self._weight)

    def on_train_batch_end(self, *_: Any) -> None:
        """Stops if a signal has come."""
        signals.check()

    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        """Defers signals until the finished epoch is saved."""
        self._until_saved.enter_context(signals.deferred())


class EpochEnd(Checkpoint):
    """Records and saves each epoch. As a Checkpoint it runs after the module and all other callbacks."""

    def __init__(self, metrics: RunMetrics, until_saved: ExitStack, on_epoch: OnEpoch | None) -> None:
        self._metrics, self._history, self._until_saved = metrics, metrics.history, until_saved
        self._on_epoch = on_epoch or (lambda *_: None)
        self._resumed: dict[str, float] = {}
        self._started, self._rate = 0.0, dict[str, float]()

    def setup(self, trainer: Trainer, module: LightningModule, stage: str) -> None:
        """Moves behind the callbacks that the module's `configure_callbacks` has added."""
        trainer.callbacks = sorted(trainer.callbacks, key=lambda callback: callback is self)  # type: ignore[attr-defined]

    def on_load_checkpoint(self, trainer: Trainer, module: LightningModule, checkpoint: Any) -> None:
        """Takes the values that could be monitored when the checkpoint was saved."""
        self._resumed = checkpoint["pdlightning"]["callback_metrics"]

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        """On a resume, steps the plateau schedulers: Lightning does so only after an epoch's last hook."""
        _set_callback_metrics(trainer, self._resumed)
        for config in trainer.lr_scheduler_configs if module.automatic_optimization else ():
            is_due = config.interval == "epoch" and trainer.current_epoch % config.frequency == 0
            if config.reduce_on_plateau and is_due and config.monitor in self._resumed:
                module.lr_scheduler_step(config.scheduler, trainer.callback_metrics[config.monitor])

    def on_train_epoch_start(self, trainer: Trainer, module: LightningModule) -> None:
        """Notes the time, and the first parameter group's learning rate before a scheduler changes it."""
        group = trainer.optimizers[0].param_groups[0] if trainer.optimizers else {}
        self._rate = {} if group.get("lr") is None else {LEARNING_RATE: float(group["lr"])}
        self._started = time.perf_counter()

    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        """Adds the epoch to the history, saves the checkpoint, and decides whether to go on."""
        history, values = self._history, self._own_values() | self._users_values(trainer)
        history.metrics.append(values)
        history.stopped = trainer.strategy.reduce_boolean_decision(trainer.should_stop, all=False)
        monitored = {name: float(value) for name, value in trainer.callback_metrics.items()}
        state = history.state_dict() | {"callback_metrics": monitored}
        trainer.save_checkpoint("last", weights_only=False, storage_options=state)
        self._on_epoch(trainer.current_epoch, values)
        trainer.should_stop = history.is_done
        self._until_saved.close()

    def on_exception(self, trainer: Trainer, module: LightningModule, exception: BaseException) -> None:
        """Reports a scored epoch at whose end another callback raised, as a sweep's does to prune."""
        if "train/loss" in self._metrics.latest and trainer.current_epoch == len(self._history.metrics):
            self._on_epoch(trainer.current_epoch, self._own_values())

    def _own_values(self) -> dict[str, float]:
        return self._metrics.latest | self._rate | {EPOCH_SECONDS: time.perf_counter() - self._started}

    def _users_values(self, trainer: Trainer) -> dict[str, float]:
        assert isinstance(trainer.logger, EpochLogger)
        # The logger has the steps' values, but gets the training epoch's own only after this hook.
        values = {name: float(value) for name, value in trainer.logged_metrics.items()}
        values |= {name: mean(logged) for name, logged in trainer.logger.values.items()}
        values.pop("epoch", None)  # Lightning adds it
        return {
            mlflow_key(f"module/{name}" if _RUNS_OWN.fullmatch(name) else name): value
            for name, value in values.items()
            if value != self._metrics.latest.get(name)
        }


def mlflow_key(name: str) -> str:
    """Returns the name with `_` for each character that MLflow refuses in the key of a metric or param."""
    parts = re.sub(r"[^\w./ -]|\.\.", "_", name[:200]).split("/")
    return "/".join(part if part.strip(".") else "_" for part in parts)


def _set_callback_metrics(trainer: Trainer, values: Mapping[str, float]) -> None:
    trainer.callback_metrics.update(
        {name: torch.tensor(v, dtype=torch.float64) for name, v in values.items()}
    )
