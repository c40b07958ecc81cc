"""Follows the validation metrics: the history, the best epoch and its weights, and when to stop."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from torch import nn

from pdlightning.config.protocol import ProtocolConfig
from pdlightning.console import counted
from pdlightning.methods.cnn.snapshots import snapshot

_FOR_UNEQUAL_CLASSES = ("balanced_accuracy", "auroc")


@dataclass
class EpochHistory:
    """Each epoch's metrics, with the best epoch so far and a snapshot of its weights."""

    protocol: ProtocolConfig
    metrics: list[dict[str, float]] = field(default_factory=list)
    best_epoch: int | None = None
    best_weights: dict[str, Any] = field(default_factory=dict)
    stopped: bool = False  # by a callback or the module

    @classmethod
    def restore(cls, protocol: ProtocolConfig, checkpoint: Mapping[str, Any] | None) -> "EpochHistory":
        """Returns the history in a checkpoint, or an empty one."""
        if checkpoint is None:
            return cls(protocol)
        saved = checkpoint["pdlightning"]
        best = saved["best_epoch"], saved["best_weights"]
        return cls(protocol, list(saved["history"]), *best, saved["stopped"])

    def state_dict(self) -> dict[str, Any]:
        """Returns what a checkpoint must hold for `restore`."""
        return {
            "history": list(self.metrics),
            "best_epoch": self.best_epoch,
            "best_weights": self.best_weights,
            "stopped": self.stopped,
        }

    def keep_if_best(self, validation: Mapping[str, float], module: nn.Module) -> None:
        """Copies the weights if the epoch that `metrics` will get next has validated best so far."""
        if self._selection_key(validation) > self._selection_key(self._best):
            self.best_epoch = len(self.metrics)
            self.best_weights = snapshot(module.state_dict(), "The module's state_dict")

    @property
    def has_diverged(self) -> bool:
        """Whether the last epoch's outputs were not all finite, in training and in validation."""
        # Not by validation alone: batch-norm statistics can overflow there for an epoch, and recover.
        return bool(self.metrics) and not {"train/loss", "val/loss"} & self.metrics[-1].keys()

    @property
    def is_out_of_patience(self) -> bool:
        """Whether `protocol.patience` epochs have passed since the best one."""
        since_best = self.metrics[(self.best_epoch or 0) + 1 :]
        if self.protocol.select_by in _FOR_UNEQUAL_CLASSES:
            # A young network answers one class for everyone, often for longer than the patience.
            since_best = list(filter(_beats_chance, since_best))
        return self.protocol.patience is not None and len(since_best) >= self.protocol.patience

    @property
    def is_done(self) -> bool:
        """Whether training has reached its last epoch, stopped early or diverged."""
        is_last = len(self.metrics) >= self.protocol.epochs
        return is_last or self.stopped or self.is_out_of_patience or self.has_diverged

    @property
    def early_stop(self) -> str:
        """Why training has ended before its last epoch, unless it diverged."""
        if len(self.metrics) >= self.protocol.epochs or self.has_diverged:
            return ""
        if self.is_out_of_patience:
            by, wait = (
                self.protocol.select_by.replace("_", " "),
                counted(self.protocol.patience or 0, "epoch"),
            )
            return f"the validation {by} got no better for {wait}"
        return "a callback or the module asked for it" if self.stopped else ""

    @property
    def _best(self) -> Mapping[str, float]:
        return {} if self.best_epoch is None else self.metrics[self.best_epoch]

    def _selection_key(self, metrics: Mapping[str, float]) -> tuple[float, ...]:
        by, loss = self.protocol.select_by, metrics.get("val/loss", math.inf)
        if by == "loss":
            return (-loss,)
        value = metrics.get(f"val/{by}", math.nan)
        key = -math.inf if math.isnan(value) else value, -loss
        return (_beats_chance(metrics), *key) if by in _FOR_UNEQUAL_CLASSES else key


def _beats_chance(metrics: Mapping[str, float]) -> bool:
    """Kappa is 0, up to rounding, where the answer is the same for everyone."""
    return metrics.get("val/kappa", 0) > 1e-9
