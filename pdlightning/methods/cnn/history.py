"""Follows the validation metrics: the history, the best epoch and its weights, and when to stop."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor, nn

from pdlightning.config.protocol import ProtocolConfig


@dataclass
class EpochHistory:
    """Each epoch's metrics, with the best epoch so far and its weights."""

    protocol: ProtocolConfig
    metrics: list[dict[str, float]] = field(default_factory=list)
    best_epoch: int | None = None
    best_weights: dict[str, Tensor] = field(default_factory=dict)

    @classmethod
    def restore(cls, protocol: ProtocolConfig, checkpoint: Mapping[str, Any] | None) -> "EpochHistory":
        """Returns the history in a checkpoint, or an empty one."""
        if checkpoint is None:
            return cls(protocol)
        saved = checkpoint["pdlightning"]
        return cls(protocol, list(saved["history"]), saved["best_epoch"], saved["best_weights"])

    def state_dict(self) -> dict[str, Any]:
        """Returns what a checkpoint must hold for `restore`."""
        return {
            "history": list(self.metrics),
            "best_epoch": self.best_epoch,
            "best_weights": self.best_weights,
        }

    def add(self, latest: dict[str, float], module: nn.Module) -> None:
        """Records an epoch's metrics, and copies the weights if it is the best so far."""
        self.metrics.append(latest)
        best = {} if self.best_epoch is None else self.metrics[self.best_epoch]
        if self._selection_key(latest) > self._selection_key(best):
            self.best_epoch = len(self.metrics) - 1
            self.best_weights = {name: value.clone() for name, value in module.state_dict().items()}

    @property
    def has_diverged(self) -> bool:
        """Whether the last epoch's training outputs were not all finite."""
        # Not by validation: batch-norm statistics can overflow there for an epoch, and recover.
        return bool(self.metrics) and "train/loss" not in self.metrics[-1]

    @property
    def is_out_of_patience(self) -> bool:
        """Whether `protocol.patience` epochs have passed since the best one."""
        since_best = len(self.metrics) - 1 - (self.best_epoch or 0)
        return self.protocol.patience is not None and since_best >= self.protocol.patience

    @property
    def is_done(self) -> bool:
        """Whether training has reached its last epoch, stopped early or diverged."""
        return len(self.metrics) >= self.protocol.epochs or self.is_out_of_patience or self.has_diverged

    def _selection_key(self, latest: Mapping[str, float]) -> tuple[float, ...]:
        loss = latest.get("val/loss", math.inf)
        return (
            (-loss,) if self.protocol.select_by == "loss" else (latest.get("val/accuracy", -math.inf), -loss)
        )
