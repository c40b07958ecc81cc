"""Writes to a run: to disk first, and from there to the store in the background."""

import json
import math
import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import pandas as pd

from pdlightning.console import notice
from pdlightning.inference.errors import UserError
from pdlightning.inference.spreadsheet import to_csv
from pdlightning.signals import Pruned
from pdlightning.storage import local_path
from pdlightning.tracking import heartbeat
from pdlightning.tracking.connection import mlflow_settings
from pdlightning.tracking.outbox import Outbox
from pdlightning.tracking.provenance import provenance
from pdlightning.tracking.store import CHECKPOINT, RunRecord, Store
from pdlightning.tracking.uploader import TakenOverError, Uploader, send_outbox

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_LONGEST_VALUE = 6000  # MLflow's limit for a param; config.yaml is the whole record


class RunLogger:
    """Logs to a run within `with logger:`, which sets the run's status. Only its end waits for the store."""

    def __init__(self, store: Store, run: RunRecord, params: Mapping[str, Any] | None = None) -> None:
        self.store, self.run, self.run_id = store, run, run.id
        self.tags = dict(run.tags)
        self.is_new = not run.params  # nothing has been logged to it, so there is nothing to fetch
        self.upload_seconds = 60.0
        self.previous_owner = ""  # from whom this process took the run over
        self.outbox = Outbox(store.work_folder, run.id)
        # The embedded store is on disk already, so its checkpoint is written in place.
        self.checkpoint = (
            local_path(run.artifact_uri) / CHECKPOINT if store.embedded else self.outbox.checkpoint
        )
        self._params, self._first_params = dict(run.params), params or {}
        self._points: dict[str, dict[int, tuple[float, int]]] = defaultdict(dict)
        for key in run.metrics:
            history = store.client.get_metric_history(run.id, key)
            self._points[key] = {point.step: (point.value, point.timestamp) for point in history}

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            self.outbox.acquire()
            stack.callback(self.outbox.lock.release)
            stack.enter_context(mlflow_settings())  # so that the uploader's threads needn't change them
            self.outbox.reset(self.store.label, self.tags[heartbeat.OWNER])
            for partial in self.checkpoint.parent.glob(".*.partial*"):
                partial.unlink()
            self._uploader = Uploader(self.store, self.outbox)
            if self.run.status != "RUNNING":
                self.set_tags(heartbeat.heartbeat_tags())
                self._put("status", status="RUNNING")
            self.log_params(self._first_params)
            self._uploader.start(self.upload_seconds)
            stack.callback(self._uploader.stop)
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, error_type: object, error: BaseException | None, trace: object) -> None:
        status = "FINISHED" if error is None else "FAILED" if isinstance(error, Exception) else "KILLED"
        try:
            if isinstance(error, Pruned):
                status = "FINISHED"
                self.set_tags({"pruned": True})
                self.discard_checkpoint()
            self.outbox.put("status", status=status, time=int(time.time() * 1000))
            if self._uploader.drain():
                self.outbox.remove()
            elif not self._uploader.taken_over:
                remedy = "Send it later with: pdlightning sync"
                notice(f"The store doesn't have all of run {self.run_id} yet. {remedy}")
        except OSError:
            if error is None:
                raise
            # With a full disk the status can't be queued, but a server can still be told.
            with suppress(UserError):
                self.store.client.set_terminated(self.run_id, status)
        finally:
            self._cleanup.close()

    @property
    def metrics(self) -> dict[str, float]:
        """The last value of each metric."""
        return {key: points[max(points)][0] for key, points in sorted(self._points.items()) if points}

    def log_metrics(self, metrics: Mapping[str, float], step: int = 0) -> None:
        """Logs the values at a step, except undefined ones and points that the run already has."""
        now = int(time.time() * 1000)
        new = [
            (key, float(value), now, step)
            for key, value in metrics.items()
            if value is not None and math.isfinite(value) and step not in self._points[key]
        ]
        if new:
            self._put("values", metrics=new)
        for key, value, *_ in new:
            self._points[key][step] = (value, now)

    def log_results(self, metrics: Mapping[str, float]) -> None:
        """Logs these as the run's last values. The first are at step 0, which the UI draws as bars."""
        latest, by_step = self.metrics, defaultdict[int, dict[str, float]](dict)
        for key, value in metrics.items():
            if latest.get(key) != value:
                by_step[self.next_step(key)][key] = value
        for at, values in by_step.items():
            self.log_metrics(values, at)

    def next_step(self, key: str) -> int:
        """Returns the step after the metric's last one."""
        return max(self._points[key], default=-1) + 1

    def log_params(self, params: Mapping[str, Any]) -> None:
        """Logs the params that the run doesn't have yet: a param can't change."""
        new = {key: _as_text(value) for key, value in params.items() if key not in self._params}
        if new:
            self._put("values", params=new)
            self._params |= new

    def set_tags(self, tags: Mapping[str, Any]) -> None:
        """Sets tags. A value that is no string is stored as JSON."""
        new = {key: _as_text(value) for key, value in tags.items()}
        self._put("values", tags=new)
        self.tags |= new

    def log_dataset(self, name: str, content_digest: str, profile: Mapping[str, Any]) -> None:
        """Logs the dataset that the run reads."""
        self._put("dataset", name=name, digest=content_digest, profile=json.dumps(profile))

    def log_text(self, artifact_path: str, text: str) -> None:
        """Logs text as an artifact."""
        self._log_file(artifact_path, lambda file: file.write_bytes(text.encode()))

    def log_table(self, artifact_path: str, table: pd.DataFrame) -> None:
        """Logs a table as a CSV artifact."""
        self.log_text(artifact_path, to_csv(table))

    def log_figure(self, artifact_path: str, draw: Callable[[], "Figure"]) -> None:
        """Logs the figure that `draw` returns, or says why it was left out."""
        try:
            from pdlightning.evaluation.figures import save_figure

            self._log_file(artifact_path, lambda file: save_figure(draw(), file))
        except Exception as error:  # a figure never costs the run
            notice(f"{artifact_path} was left out: {type(error).__name__}: {error}")

    def log_model(self, write: Callable[[Path], str], metric_keys: list[str]) -> None:
        """Logs a model with these of the run's metrics. `write` fills a folder and returns its digest."""
        content = write(self.outbox.new_attachments())
        steps = {key: max(self._points[key]) for key in metric_keys if self._points[key]}
        points = [(key, *self._points[key][at], at) for key, at in steps.items()]
        name = "".join(c if c.isalnum() or c in " _-" else "-" for c in self.run.name)
        self._put("model", name=name, digest=content, metrics=points)
        self._uploader.wake.set()

    def fetch_checkpoint(self) -> Path | None:
        """Returns the run's last checkpoint. It is downloaded unless this folder still has it."""
        kept = self.outbox.uploaded_checkpoint(self.previous_owner)
        folder = self.outbox.folder / "download"
        found = kept if kept.exists() else self.store.download(self.run_id, CHECKPOINT, folder)
        if found and found != self.checkpoint:
            self._uploader.adopt_checkpoint(found)
        return self.checkpoint if found else None

    def discard_checkpoint(self) -> None:
        """Deletes the run's checkpoint, here and in the store."""
        self._put("discard")

    def flush(self) -> None:
        """Waits until the store has what was logged, unless it is failing."""
        self._uploader.drain(patient=False)

    def _log_file(self, artifact_path: str, write: Callable[[Path], object]) -> None:
        file = self.outbox.new_attachments() / artifact_path
        file.parent.mkdir(parents=True, exist_ok=True)
        write(file)
        self._put("files")

    def _put(self, message_type: str, **content: Any) -> None:
        if self._uploader.taken_over:
            raise self._uploader.taken_over
        self.outbox.put(message_type, **content)


def start_run(
    store: Store,
    experiment_name: str,
    run_name: str,
    *,
    params: Mapping[str, Any] | None = None,
    tags: Mapping[str, Any] | None = None,
    parent: str | None = None,
    resume_key: str | None = None,
    scheduled: bool = False,
) -> RunLogger:
    """Creates a run. A `scheduled` one starts later, when the store may be out of reach."""
    texts = {key: _as_text(value) for key, value in {**(tags or {}), **provenance()}.items()}
    run = store.create_run(experiment_name, run_name, texts, parent, resume_key)
    if scheduled:
        store.client.update_run(run.id, "SCHEDULED")
        run = store.run(run.id)
    return RunLogger(store, run, params)


def flush_outbox(store: Store, run_id: str) -> RunRecord:
    """Sends what an earlier process left of the run in this folder, and returns the run."""
    run = store.run(run_id)
    outbox = Outbox(store.work_folder, run.id)
    if not outbox.metadata():
        return run
    with suppress(TakenOverError):
        send_outbox(store, outbox, keep_checkpoint=True)
    return store.run(run.id)


def reopen_run(store: Store, run: RunRecord, force: bool = False) -> RunLogger:
    """Takes over a run that `flush_outbox` has returned."""
    if run.status == "RUNNING" and not (force or heartbeat.was_requeued()):
        raise UserError(
            f"Run {run.id} seems to be running ({heartbeat.describe(run.tags)}). "
            "If it isn't, add --force to take it over."
        )
    # Read anew: another process may have resumed the run, and replaced its checkpoint, since the flush.
    previous_owner = store.run(run.id).tags.get(heartbeat.OWNER, "")
    store.client.set_tags(run.id, heartbeat.owner_tags())
    logger = RunLogger(store, store.run(run.id))
    logger.previous_owner = previous_owner
    return logger


def _as_text(value: Any) -> str:
    return (value if isinstance(value, str) else json.dumps(value, default=str))[:_LONGEST_VALUE]
