"""Ends a sweep's trial that is doing worse than the others."""

from lightning import Callback, LightningModule, Trainer

from pdlightning.signals import Pruned
from pdlightning.studies.search import OptunaStudy


class PruningCallback(Callback):
    """Reports each epoch's objective to Optuna, and raises Pruned when Optuna says so."""

    rank_zero_only = True

    def __init__(self, search: OptunaStudy, trial: int) -> None:
        self._search, self._trial = search, trial

    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        """Reports the epoch, and prunes."""
        value = trainer.callback_metrics.get(f"val/{self._search.sweep.objective}")
        if value is not None:
            trial = self._search.report(self._trial, trainer.current_epoch, float(value))
            # After the last epoch, pruning would save nothing.
            if trial.should_prune() and trainer.current_epoch + 1 != trainer.max_epochs:
                raise Pruned
