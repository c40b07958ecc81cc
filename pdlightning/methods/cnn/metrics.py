"""Logs ECE, AUROC and the other metrics each epoch."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.utilities.model_helpers import is_overridden
from torch import Tensor
from torchmetrics import MeanMetric, Metric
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

    def update(self, logits: Tensor, labels: Tensor, rows: Tensor | None = None) -> None:
        """Adds a batch's logits and labels. Without row numbers, every sample counts as another one."""
        self.logits.append(per_class(logits.detach().float()))
        self.labels.append(labels)
        self.rows.append(torch.full((len(labels),), -1, device=labels.device) if rows is None else rows)

    def compute(self) -> dict[str, float]:
        """Returns the metrics, or none if the network has diverged."""
        logits, labels, rows = (dim_zero_cat(state).cpu() for state in (self.logits, self.labels, self.rows))
        if not torch.isfinite(logits).all():
            return {}
        once = np.unique(rows.numpy(), return_index=True)[1] if rows.min() >= 0 else np.arange(len(rows))
        return score(labels.numpy()[once], logits.double().softmax(dim=1).numpy()[once])


def per_class(logits: Tensor) -> Tensor:
    """Returns logits as [n, classes]. A single logit a sample, as for a sigmoid, is the second class's."""
    if logits.ndim == 2 and logits.shape[1] > 1:
        return logits
    positive = logits.reshape(-1, 1)
    return torch.cat([torch.zeros_like(positive), positive], dim=1)


class EpochMetrics(Callback):
    """Logs `train/…`, `val/…` and `test/…` for any module whose batches are `(images, labels)`.

    `latest` holds those of the last epoch, validation or test. It scores the `logits` in the dict that a
    step returns. Without them, it calls `forward` to validate or test, and takes only the training loss.
    """

    def __init__(self) -> None:
        self.latest: dict[str, float] = {}
        self._scores = {part: EpochScores() for part in ("train", "val", "test")}
        self._train_loss = MeanMetric(nan_strategy="disable")  # its check would wait for the device

    def setup(self, trainer: Trainer, module: LightningModule, stage: str) -> None:
        """Gives the module an empty `validation_step` if it has none, so that Lightning validates."""
        if not is_overridden("validation_step", module):
            module.validation_step = _empty_step  # type: ignore[method-assign]

    def on_train_epoch_start(self, trainer: Trainer, module: LightningModule) -> None:
        """Starts the epoch afresh."""
        self.latest = {}
        self._scores["train"].reset()
        self._train_loss.to(module.device).reset()

    def on_train_batch_end(
        self, trainer: Trainer, module: LightningModule, outputs: Any, batch: Any, *_: Any
    ) -> None:
        """Collects the training step's logits, or else its loss."""
        outputs = outputs if isinstance(outputs, Mapping) else {"loss": outputs}
        if "logits" in outputs:
            self._collect("train", trainer, outputs, batch)
        elif outputs.get("loss") is not None:
            # Lightning has divided it by the number of batches that share a step.
            loss = outputs["loss"].detach().mean() * trainer.accumulate_grad_batches
            self._train_loss.update(loss.expand(len(batch[1])))  # without its check, MeanMetric drops weights

    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        """Logs the training metrics."""
        values = self._computed("train")
        if self._train_loss.update_called and math.isfinite(loss := float(self._train_loss.compute())):
            values["train/loss"] = loss
        self.latest = values | self.latest
        self.publish(trainer, module, values)

    def on_validation_epoch_start(self, trainer: Trainer, module: LightningModule) -> None:
        """Forgets any earlier validation, which had other weights."""
        self._scores["val"].reset()

    def on_validation_batch_end(
        self, trainer: Trainer, module: LightningModule, outputs: Any, batch: Any, _: int, loader: int = 0
    ) -> None:
        """Collects the logits of the first validation loader, except in the sanity check."""
        if not trainer.sanity_checking and not loader:
            self._collect("val", trainer, outputs, batch)

    def on_validation_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        """Logs the validation metrics."""
        self.latest = self._computed("val")
        self.publish(trainer, module, self.latest)

    def on_test_epoch_start(self, trainer: Trainer, module: LightningModule) -> None:
        """Forgets any earlier test."""
        self._scores["test"].reset()

    def on_test_batch_end(
        self, trainer: Trainer, module: LightningModule, outputs: Any, batch: Any, _: int, loader: int = 0
    ) -> None:
        """Collects the logits of the first test loader."""
        if not loader:
            self._collect("test", trainer, outputs, batch)

    def on_test_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        """Logs the test metrics."""
        self.latest = self._computed("test")
        self.publish(trainer, module, self.latest)

    def publish(self, trainer: Trainer, module: LightningModule, values: dict[str, float]) -> None:
        """Passes the values to Lightning, for its loggers, monitors and results."""
        # All ranks have the same values, but Lightning warns unless it may compare them.
        device = module.device if trainer.world_size > 1 else "cpu"
        tensors = {name: torch.tensor(v, dtype=torch.float64, device=device) for name, v in values.items()}
        module.log_dict(tensors, sync_dist=True, reduce_fx="max", batch_size=1, add_dataloader_idx=False)

    def _collect(self, part: str, trainer: Trainer, outputs: Any, batch: Any) -> None:
        given = outputs if isinstance(outputs, Mapping) else {}
        if "logits" in given:
            logits = given["logits"]
        else:
            with trainer.precision_plugin.forward_context():
                logits = trainer.lightning_module(batch[0])
        labels = given["labels"] if "labels" in given else batch[1]
        self._scores[part].update(logits, labels, getattr(batch, "rows", None))

    def _computed(self, part: str) -> dict[str, float]:
        scores = self._scores[part]
        values = scores.compute() if scores.update_called else {}
        return {f"{part}/{name}": float(value) for name, value in values.items()}


def _empty_step(*_: Any, **__: Any) -> None:
    pass
