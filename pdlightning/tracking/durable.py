"""A Lightning Logger for MLflow that writes to disk first, and so loses nothing in an outage or a kill."""

import os
import sys
import uuid
from argparse import Namespace
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from lightning.fabric.utilities.logger import _add_prefix, _flatten_dict
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.loggers import Logger, MLFlowLogger
from lightning.pytorch.loggers.logger import rank_zero_experiment
from lightning.pytorch.utilities.rank_zero import rank_zero_only, rank_zero_warn
from mlflow import MlflowClient

from pdlightning.storage import local_path
from pdlightning.tracking.connection import with_default_tags
from pdlightning.tracking.names import Names, as_text
from pdlightning.tracking.shared_run import SharedRun
from pdlightning.tracking.store import RunRecord, Store, open_store, status_after

_FINISHED = ("success", "finished")


class DurableLogger(MLFlowLogger):
    """Stands in for MLFlowLogger, with the same arguments. `pdlightning sync` sends what it couldn't.

    The store must answer when a process first uses the logger. Training never waits for it after that,
    unless `synchronous` is true, and then only while it answers.
    """

    def __init__(
        self,
        experiment_name: str = "lightning_logs",
        run_name: str | None = None,
        tracking_uri: str | None = None,
        tags: dict[str, Any] | None = None,
        save_dir: str | Path | None = "./mlruns",
        log_model: Literal[True, False, "all"] = False,
        prefix: str = "",
        artifact_location: str | None = None,
        run_id: str | None = None,
        synchronous: bool | None = None,
    ) -> None:
        Logger.__init__(self)  # MLFlowLogger's own would open the store, on every rank
        uri = str(tracking_uri or os.environ.get("MLFLOW_TRACKING_URI", "")).strip()
        self._tracking_uri = uri or Path(save_dir or "mlruns").absolute().as_uri()
        self._experiment_name, self._artifact_location = experiment_name, artifact_location
        self._run_name, self._run_id, self.tags = run_name, run_id, tags
        self._log_model, self._prefix, self._synchronous = log_model, prefix, bool(synchronous)
        self._experiment_id = self._checkpoint_callback = None
        self._logged_model_time = {}
        self._key = uuid.uuid4().hex  # by which this logger's copies in other processes find one run
        self._shared: SharedRun | None = None

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_shared": None, "_checkpoint_callback": None}

    @property
    @rank_zero_experiment
    def experiment(self) -> MlflowClient:
        """An MlflowClient. What it logs to this run goes through the outbox too."""
        return self._run.client

    @property
    def save_dir(self) -> str | None:
        """The store's folder, under which ModelCheckpoint saves, or None for a server."""
        return str(local_path(self._tracking_uri)) if self._tracking_uri.startswith("file:") else None

    @rank_zero_only
    def log_hyperparams(self, params: dict[str, Any] | Namespace, *args: Any, **kwargs: Any) -> None:
        """Logs hyperparameters of any type as text, with nested ones under `outer/inner`."""
        flat = _flatten_dict({"": dict(params) if isinstance(params, Mapping) else params or {}})
        self._run.log_params({key: str(value) for key, value in flat.items()})

    @rank_zero_only
    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        """Logs the values at a step. One that is no number is left out, with a warning."""
        numbers = {}
        for name, value in _add_prefix(metrics, self._prefix, self.LOGGER_JOIN_CHAR).items():
            try:
                numbers[str(name)] = float(value)
            except (TypeError, ValueError, RuntimeError):
                rank_zero_warn(f"The metric {name} is left out: it is not a single number.")
        self._run.log_metrics(numbers, int(step or 0))

    @rank_zero_only
    def save(self) -> None:
        """Marks the run as RUNNING. A Trainer calls it as it starts to fit, validate or test."""
        self._run.begin()

    @rank_zero_only
    def after_save_checkpoint(self, checkpoint_callback: ModelCheckpoint) -> None:
        """Logs checkpoints as MLFlowLogger does. Those that wait for the end go to `sync` after a kill."""
        run = self._run
        super().after_save_checkpoint(checkpoint_callback)
        if saved := self._checkpoint_callback:
            paths = map(
                Path, filter(None, [saved.last_model_path, saved.best_model_path, *saved.best_k_models])
            )
            run.link_files({f"{path.stem}/{path.name}": path for path in paths})

    @rank_zero_only
    def finalize(self, status: str = "success") -> None:
        """Ends the run, and waits until the store has all of it or has been away for some seconds."""
        if not self._shared:
            return
        if self._checkpoint_callback:
            self._scan_and_log_checkpoints(self._checkpoint_callback)
            self._checkpoint_callback = None  # a weak reference, which may not last until the next stage
        if status.lower() in _FINISHED:
            self._run.end("FINISHED")
        else:  # Lightning says "failed" for Ctrl-C too
            self._run.end("KILLED" if status.lower() == "killed" else status_after(sys.exception()))

    @property
    def _run(self) -> SharedRun:
        if not self._shared or self._shared.process != os.getpid():
            store = open_store(uri=self._tracking_uri)
            found = store.run(self._run_id) if self._run_id else store.with_key(self._key)
            run = found or self._create_run(store)
            self._run_id, self._experiment_id = run.id, run.experiment_id
            self._shared = SharedRun(store, run, self._synchronous)
            if not found:
                self._shared.begin()
        return self._shared

    def _create_run(self, store: Store) -> RunRecord:
        tags = Names().apply({str(key): as_text(str(value)) for key, value in (self.tags or {}).items()})
        name = tags.pop("mlflow.runName", "")
        store.experiment_id(self._experiment_name, self._artifact_location)
        tags = with_default_tags(tags)
        return store.create_run(self._experiment_name, self._run_name or name, tags, None, self._key)
