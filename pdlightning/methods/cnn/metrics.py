"""Logs ECE, AUROC and the other metrics each epoch."""

from typing import Any

import numpy as np
import torch
from lightning import Callback, LightningModule, Trainer
from torch import Tensor
from torchmetrics import Metric
from torchmetrics.utilities import dim_zero_cat

from pdlightning.evaluation.metrics import score


class EpochScores(Metric):
    """Collects an epoch's logits from all ranks, and scores each sample once.

    The stock metrics count DDP's padding, guess batch by batch whether they were given logits, and put
    a confidence of 1.0 in a bin of its own.
    """

    full_state_update = False
    logits: list[Tensor]
    labels: list[Tensor]
    rows: list[Tensor]

    def __init__(self) -> None:
        super().__init__(compute_with_cache=False)
        for name in ("logits", "labels", "rows"):
            self.add_state(name, [], dist_reduce_fx="cat")

    def update(self, logits: Tensor, labels: Tensor, rows: Tensor) -> None:
        """Adds a batch's logits, with its labels and row numbers."""
        self.logits.append(logits.float())
        self.labels.append(labels)
        self.rows.append(rows)

    def compute(self) -> dict[str, float]:
        """Returns the metrics, or none if the network has diverged."""
        logits, labels, rows = (dim_zero_cat(state).cpu() for state in (self.logits, self.labels, self.rows))
        if not torch.isfinite(logits).all():
            return {}
        _, once = np.unique(rows.numpy(), return_index=True)
        return score(labels.numpy()[once], logits.double().softmax(dim=1).numpy()[once])


class EpochMetrics(Callback):
    """Fills `latest` with `train/…` and `val/…` (or `test/…`), and passes them to the trainer's logger."""

    def __init__(self) -> None:
        self.latest: dict[str, float] = {}
        self._scores = {part: EpochScores() for part in ("train", "val", "test")}

    def on_train_batch_end(self, trainer: Trainer, module: LightningModule, outputs: Any, *_: Any) -> None:
        """Collects the training step's logits."""
        self._collect("train", outputs)

    def on_validation_batch_end(
        self, trainer: Trainer, module: LightningModule, outputs: Any, *_: Any
    ) -> None:
        """Collects the validation step's logits, except in the sanity check."""
        if not trainer.sanity_checking:
            self._collect("val", outputs)

    def on_test_batch_end(self, trainer: Trainer, module: LightningModule, outputs: Any, *_: Any) -> None:
        """Collects the test step's logits."""
        self._collect("test", outputs)

    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        """Logs the epoch's training and validation metrics."""
        self._log(trainer, "train", "val")

    def on_test_end(self, trainer: Trainer, module: LightningModule) -> None:
        """Logs the test metrics."""
        self._log(trainer, "test")

    def _collect(self, part: str, outputs: dict[str, Tensor]) -> None:
        self._scores[part].update(outputs["logits"], outputs["labels"], outputs["rows"])

    def _log(self, trainer: Trainer, *parts: str) -> None:
        self.latest = {}
        for part in parts:
            if self._scores[part].update_called:
                self.latest |= {
                    f"{part}/{name}": float(v) for name, v in self._scores[part].compute().items()
                }
                self._scores[part].reset()
        # Not `module.log`, which would round to float32. Stock callbacks can still monitor these.
        trainer.callback_metrics.update(
            {name: torch.tensor(value, dtype=torch.float64) for name, value in self.latest.items()}
        )
        for logger in trainer.loggers:
            logger.log_metrics(self.latest, step=trainer.current_epoch)
