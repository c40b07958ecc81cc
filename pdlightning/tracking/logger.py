"""Writes to a run: to disk first, and from there to the store in the background."""

import json
import math
import shutil
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path, PurePosixPath
from types import TracebackType
from typing import TYPE_CHECKING, Any, Self

import pandas as pd
from mlflow.entities import RunTag

from pdlightning.console import notice
from pdlightning.inference.errors import UserError
from pdlightning.inference.spreadsheet import to_csv
from pdlightning.signals import Pruned
from pdlightning.storage import digest
from pdlightning.tracking import heartbeat
from pdlightning.tracking.delivery import TakenOverError, deliver_leftovers
from pdlightning.tracking.outbox import Outbox
from pdlightning.tracking.provenance import provenance
from pdlightning.tracking.store import (
    CHECKPOINT,
    FORMAT,
    FORMAT_TAG,
    PARENT,
    RESUME_KEY,
    RunRecord,
    Store,
    local_path,
)
from pdlightning.tracking.uploader import Uploader

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_LONGEST_VALUE = 6000  # MLflow's limit for a param; config.yaml is the whole record


class RunLogger:
    """`with recorder:` gives the run its true status. Nothing in it waits for the store but its end."""

    def __init__(self, store: Store, run: RunRecord, params: Mapping[str, Any] | None = None) -> None:
        self.store, self.run, self.run_id = store, run, run.id
        self.tags = dict(run.tags)
        self.is_new = not run.params  # nothing has been logged to it, so there is nothing to fetch
        self.upload_seconds = 60.0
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
        if not self.outbox.acquire():
            raise UserError(f"Run {self.run_id} is running in this folder. Stop that process first.")
        self.outbox.empty()
        self.outbox.address(self.store.label, self.tags[heartbeat.OWNER])
        for partial in self.checkpoint.parent.glob(".*.partial*"):
            partial.unlink()
        self._uploader = Uploader(self.store, self.outbox, self.upload_seconds)
        if self.run.status != "RUNNING":
            self.set_tags(heartbeat.heartbeat_tags())
            self._put("status", status="RUNNING")
        self.log_params(self._first_params)
        self._uploader.start()
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: TracebackType | None) -> None:
        status = "FINISHED" if error is None else "FAILED" if isinstance(error, Exception) else "KILLED"
        try:
            if isinstance(error, Pruned):
                status = "FINISHED"
                self.set_tags({"pruned": True})
                self.discard_checkpoint()
            self._end(status)
        except OSError:
            if error is None:
                raise
            # With a full disk the status can't be queued, but a server can still be told.
            with suppress(UserError):
                self.store.client.set_terminated(self.run_id, status)
        finally:
            self._uploader.stop()
            self.outbox.release()

    @property
    def metrics(self) -> dict[str, float]:
        """The last value of each."""
        return {key: points[max(points)][0] for key, points in sorted(self._points.items()) if points}

    def log_metrics(self, metrics: Mapping[str, float], step: int = 0) -> None:
        """Leaves out undefined values, and points that the run already has."""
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
        """Makes these the run's last values. The first are at step 0, which the UI draws as bars."""
        latest, by_step = self.metrics, defaultdict[int, dict[str, float]](dict)
        for key, value in metrics.items():
            if latest.get(key) != value:
                by_step[self.next_step(key)][key] = value
        for at, values in by_step.items():
            self.log_metrics(values, at)

    def next_step(self, key: str) -> int:
        return max(self._points[key], default=-1) + 1

    def log_params(self, params: Mapping[str, Any]) -> None:
        """A param can't change, so one that the run already has is left as it is."""
        new = {key: _as_text(value) for key, value in params.items() if key not in self._params}
        if new:
            self._put("values", params=new)
            self._params |= new

    def set_tags(self, tags: Mapping[str, Any]) -> None:
        new = {key: _as_text(value) for key, value in tags.items()}
        self._put("values", tags=new)
        self.tags |= new

    def log_dataset(self, name: str, content_digest: str, profile: Mapping[str, Any]) -> None:
        self._put("dataset", name=name, digest=content_digest, profile=json.dumps(profile))

    def log_text(self, artifact_path: str, text: str) -> None:
        self._log_file(artifact_path, lambda file: file.write_bytes(text.encode()))

    def log_table(self, artifact_path: str, table: pd.DataFrame) -> None:
        self.log_text(artifact_path, to_csv(table))

    def log_figure(self, artifact_path: str, draw: Callable[[], "Figure"]) -> None:
        try:
            from pdlightning.evaluation.figures import save_figure

            self._log_file(artifact_path, lambda file: save_figure(draw(), file))
        except Exception as error:  # a figure never costs the run
            notice(f"{artifact_path} was left out: {type(error).__name__}: {error}")

    def log_model(self, write: Callable[[Path], str], metric_keys: list[str]) -> None:
        """Logs a model with these of the run's metrics. `write` fills a folder and returns its digest."""
        content = write(self.outbox.new_parcel())
        steps = {key: max(self._points[key]) for key in metric_keys if self._points[key]}
        points = [(key, *self._points[key][at], at) for key, at in steps.items()]
        name = "".join(c if c.isalnum() or c in " _-" else "-" for c in self.run.name)
        self._put("model", name=name, digest=content, metrics=points)
        self._uploader.hurry()

    def fetch_checkpoint(self) -> Path | None:
        found = self.store.download(self.run_id, CHECKPOINT, self.outbox.folder / "download")
        if found and found != self.checkpoint:
            self.checkpoint.parent.mkdir(exist_ok=True)
            found.replace(self.checkpoint)
            self._uploader.delivery.note_checkpoint_is_in_store()
        return self.checkpoint if found else None

    def discard_checkpoint(self) -> None:
        self._put("discard")

    def flush(self) -> None:
        """Waits until the store has what was logged, unless it is failing."""
        self._uploader.drain(patient=False)

    def _log_file(self, artifact_path: str, write: Callable[[Path], object]) -> None:
        file = self.outbox.new_parcel() / artifact_path
        file.parent.mkdir(parents=True, exist_ok=True)
        write(file)
        self._put("files")

    def _put(self, kind: str, **content: Any) -> None:
        if self._uploader.taken_over:
            raise self._uploader.taken_over
        self.outbox.put(kind, **content)

    def _end(self, status: str) -> None:
        self.outbox.put("status", status=status, time=int(time.time() * 1000))
        if self._uploader.drain():
            self.outbox.remove()
        elif not self._uploader.taken_over:
            notice(
                f"The store doesn't have all of run {self.run_id} yet. Send it later with: pdlightning sync"
            )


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
    """`scheduled` is for a run whose turn comes later, when the store may be out of reach."""
    own = provenance() | {
        FORMAT_TAG: FORMAT,
        heartbeat.OWNER: heartbeat.new_owner(),
        **heartbeat.heartbeat_tags(),
    }
    own |= {PARENT: parent} if parent else {}
    own |= {RESUME_KEY: digest(resume_key)} if resume_key else {}
    texts = {key: _as_text(value) for key, value in {**(tags or {}), **own}.items()}
    run = store.client.create_run(store.experiment_id(experiment_name), tags=texts, run_name=run_name[:250])
    if scheduled:
        store.client.update_run(run.info.run_id, "SCHEDULED")
        run = store.client.get_run(run.info.run_id)
    return RunLogger(store, RunRecord.of(run, experiment_name), params)


def flush_outbox(store: Store, run_id: str) -> RunRecord:
    """The run, once the store has whatever an earlier process left of it in this folder."""
    run = store.run(run_id)
    outbox = Outbox(store.work_folder, run.id)
    if not outbox.addressee():
        return run
    if not outbox.acquire():
        raise UserError(f"Run {run.id} is running in this folder. Stop that process first.")
    try:
        with suppress(TakenOverError):
            deliver_leftovers(store, outbox)
    finally:
        outbox.release()
    return store.run(run.id)


def reopen_run(store: Store, run: RunRecord, force: bool = False) -> RunLogger:
    """Takes over a run that `flush_outbox` has returned."""
    if run.status == "RUNNING" and not (force or heartbeat.was_requeued()):
        raise UserError(
            f"Run {run.id} seems to be running ({heartbeat.describe(run.tags)}). "
            "If it isn't, add --force to take it over."
        )
    claim = {heartbeat.OWNER: heartbeat.new_owner(), **heartbeat.heartbeat_tags()}
    store.client.log_batch(run.id, tags=[RunTag(*tag) for tag in claim.items()])
    return RunLogger(store, store.run(run.id))


def attach(store: Store, run_id: str, artifact_path: str, file: Path) -> None:
    """Adds a file to any run, and leaves its status alone."""
    target = PurePosixPath(artifact_path)
    with tempfile.TemporaryDirectory() as folder:
        named = shutil.copyfile(file, Path(folder, target.name))
        store.client.log_artifact(run_id, str(named), str(target.parent) if target.parent.name else None)


def _as_text(value: Any) -> str:
    return (value if isinstance(value, str) else json.dumps(value, default=str))[:_LONGEST_VALUE]
