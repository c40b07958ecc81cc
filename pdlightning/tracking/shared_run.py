"""One process's writing to a run that has no single owner, as a Lightning Logger's run hasn't."""

import atexit
import os
import shutil
import sys
import threading
import time
import uuid
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from mlflow import MlflowClient

from pdlightning.console import notice
from pdlightning.inference.errors import UserError
from pdlightning.tracking import heartbeat
from pdlightning.tracking.connection import mlflow_settings
from pdlightning.tracking.names import Names, as_text
from pdlightning.tracking.outbox import Outbox
from pdlightning.tracking.store import RunRecord, Store, status_after
from pdlightning.tracking.uploader import Uploader, send_outbox


class SharedRun:
    """Writes through an outbox of its own. It can end and begin again without a word from the store."""

    def __init__(self, store: Store, run: RunRecord, synchronous: bool) -> None:
        self.store, self.run_id, self.process = store, run.id, os.getpid()
        self.client = _OutboxClient(self)
        self._synchronous, self._params = synchronous, dict(run.params)
        self._metric_names, self._param_names = Names(), Names()
        self._owner = heartbeat.owner_tags()[heartbeat.OWNER]
        self._lock = threading.RLock()
        self._cleanup: ExitStack | None = None  # while the run goes on
        self._time = 0
        for folder in sorted(store.work_folder.glob(f"{run.id}.*")):  # of a process that was killed
            with suppress(UserError):
                send_outbox(store, Outbox(store.work_folder, folder.name))
        self.outbox = Outbox(store.work_folder, f"{run.id}.{self._now()}-{uuid.uuid4().hex[:6]}")

    def begin(self) -> None:
        """Marks the run as RUNNING, until `end` or the end of the process."""
        with self._lock:
            if not self._cleanup:
                self._cleanup = self._open()
                self.outbox.put("status", status="RUNNING", time=self._now())
                atexit.register(self._at_exit)
                self._uploader.drain(patient=False)  # a fork may follow, and must find the thread at rest

    def end(self, status: str, dated: int | None = None) -> None:
        """Sets the status, and waits for as long as the store answers."""
        with self._lock:
            cleanup, self._cleanup = self._cleanup or self._open(), None
            atexit.unregister(self._at_exit)
            with cleanup:
                self.outbox.clear("links")
                self.outbox.put("status", status=status, time=dated or self._now())
                self._finish(patient=True)

    def log_metrics(self, metrics: Mapping[str, float], step: int) -> None:
        """Logs every value, also NaN and one at a step that has another."""
        with self._writing():
            now = self._now()
            points = [(key, value, now, step) for key, value in self._metric_names.apply(metrics).items()]
            self.outbox.put("values", metrics=points)

    def log_params(self, params: Mapping[str, str]) -> None:
        """Logs params. One can't change, so its later values go under `changed.1.KEY`, `changed.2.KEY`…"""
        new = {}
        for name, value in self._param_names.apply({k: as_text(v) for k, v in params.items()}).items():
            key, count = name, 0
            while self._params.get(key, value) != value:
                count += 1
                key = f"changed.{count}.{name}"[:250]
            if key not in self._params:
                new[key] = self._params[key] = value
        if new:
            self.put_values(params=new)

    def put_values(self, **values: Any) -> None:
        """Logs `metrics`, `params` or `tags` as they are."""
        with self._writing():
            self.outbox.put("values", **values)

    def log_files(self, source: Path, artifact_path: str) -> None:
        """Logs a file, or a folder's content, as it is now."""
        if Path(artifact_path).is_absolute() or ".." in Path(artifact_path).parts:
            raise UserError(f"The artifact path {artifact_path!r} leads out of the run. Give one inside it.")
        with self._writing():
            target = self.outbox.new_attachments() / artifact_path
            target.mkdir(parents=True, exist_ok=True)
            if source.is_dir():
                shutil.copytree(source, target, dirs_exist_ok=True)
            else:
                shutil.copyfile(source, target / source.name)
            self.outbox.put("files")

    def link_files(self, files: Mapping[str, Path]) -> None:
        """Names the files, by artifact path, that `sync` is to upload if this process dies before `end`."""
        self.outbox.clear("links")
        for name, file in files.items():
            link = self.outbox.links / name
            link.parent.mkdir(parents=True, exist_ok=True)
            with suppress(OSError):  # a file system without links
                link.symlink_to(file.absolute())

    @contextmanager
    def _writing(self) -> Iterator[None]:
        """What is logged after the end is sent at once, and leaves the status as it is."""
        with self._lock:
            if self._cleanup:
                yield
                if self._synchronous:
                    self._uploader.drain(patient=False)
            else:
                with self._open():
                    yield
                    self._finish(patient=False)

    def _open(self) -> ExitStack:
        with ExitStack() as stack:
            self.outbox.lock.acquire()  # `sync` may be at it
            stack.callback(self.outbox.lock.release)
            stack.enter_context(mlflow_settings())
            self.outbox.open(self.store.label, self._owner)
            self._uploader = Uploader(self.store, self.outbox)
            self._uploader.start()
            stack.callback(self._uploader.stop)
            return stack.pop_all()

    def _finish(self, patient: bool) -> None:
        # An error here would turn a finished training into a failed one, and strand the other ranks.
        if missing := self._uploader.finish(patient):
            notice(missing)

    def _at_exit(self) -> None:
        if self.process == os.getpid():
            error = getattr(sys, "last_value", None)
            # Dated back: a process that this one started may have ended the run since.
            self.end(status_after(error) if error else "FINISHED", self._time + 1)

    def _now(self) -> int:
        """Returns the time in milliseconds, never twice the same: MLflow orders one step's values by it."""
        self._time = max(int(time.time() * 1000), self._time + 1)
        return self._time


class _OutboxClient(MlflowClient):
    """An MlflowClient that sends one run's files, metrics, params and tags through its outbox."""

    def __init__(self, run: SharedRun) -> None:
        with mlflow_settings():
            super().__init__(run.store.uri, run.store.uri)
        self._run = run

    def log_artifact(self, run_id: str, local_path: Any, artifact_path: str | None = None) -> None:
        if run_id != self._run.run_id:
            return super().log_artifact(run_id, local_path, artifact_path)
        source = Path(local_path)
        return self._run.log_files(source, str(Path(artifact_path or "", source.name * source.is_dir())))

    def log_artifacts(self, run_id: str, local_dir: Any, artifact_path: str | None = None) -> None:
        if run_id != self._run.run_id:
            return super().log_artifacts(run_id, local_dir, artifact_path)
        return self._run.log_files(Path(local_dir), artifact_path or "")

    def log_metric(self, run_id: str, key: str, value: float, *more: Any, **options: Any) -> Any:
        if run_id != self._run.run_id or more or options.keys() - {"step"}:
            return super().log_metric(run_id, key, value, *more, **options)
        return self._run.log_metrics({key: float(value)}, int(options.get("step") or 0))

    def log_param(self, run_id: str, key: str, value: Any, synchronous: bool | None = None) -> Any:
        if run_id != self._run.run_id:
            return super().log_param(run_id, key, value, synchronous)
        self._run.log_params({key: str(value)})
        return value

    def set_tag(self, run_id: str, key: str, value: Any, synchronous: bool | None = None) -> Any:
        if run_id != self._run.run_id:
            return super().set_tag(run_id, key, value, synchronous)
        return self._run.put_values(tags={key: as_text(str(value))})
