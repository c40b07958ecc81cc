"""Writes to a run: to disk first, and from there to the store in the background."""

import json
import time
from collections.abc import Callable, Collection, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import pandas as pd

from pdlightning.caveats import MEMBER_CHANGED_TAG, caveats_of
from pdlightning.console import counted, notice
from pdlightning.inference.errors import UserError
from pdlightning.inference.spreadsheet import to_csv
from pdlightning.signals import Pruned
from pdlightning.storage import local_path
from pdlightning.tracking import claims, heartbeat
from pdlightning.tracking.causes import FinalError, cause_for_store
from pdlightning.tracking.connection import mlflow_settings
from pdlightning.tracking.names import Names, as_text, model_name
from pdlightning.tracking.outbox import Outbox
from pdlightning.tracking.points import SYSTEM, Point, Points, is_timing
from pdlightning.tracking.provenance import provenance
from pdlightning.tracking.refusals import UndeliveredError
from pdlightning.tracking.sender import TakenOverError
from pdlightning.tracking.states import PROGRESS, STOPPED_EARLY
from pdlightning.tracking.store import CHECKPOINT, MODEL_ID, REPLACED, RunRecord, Store, status_after
from pdlightning.tracking.system_metrics import sampling_system
from pdlightning.tracking.uploader import Uploader, send_outbox

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class RunLogger:
    """Logs to a run within `with logger:`, which sets the run's status. Only its end waits for the store.

    On a run that has finished, nothing reaches the store until `begin`, which the first new value calls.
    """

    def __init__(self, store: Store, run: RunRecord, params: Mapping[str, Any] | None = None) -> None:
        self.store, self.run, self.run_id = store, run, run.id
        self.tags = dict(run.tags)
        self.is_new = not run.params  # nothing has been logged to it, so there is nothing to fetch
        self.has_finished = False  # even if the block has raised an error
        self.upload_seconds = 60.0
        self.description: list[str] = []  # paragraphs of Markdown on its result, stored as it ends
        self.private_names: Collection[str] = ()  # of its data's files and people, kept out of a cause
        self.varied_settings: list[str] = []  # those that its children will differ in
        self.has_work_to_keep = any(key.startswith("train/") for key in run.metrics)
        self.outbox = Outbox(store.work_folder, run.id)
        # The embedded store is on disk already, so its checkpoint is written in place.
        self.checkpoint = (
            local_path(run.artifact_uri) / CHECKPOINT if store.embedded else self.outbox.checkpoint
        )
        self._params, self._first_params = dict(run.params), params or {}
        keys = [*run.metrics, *(key for key in run.timings if not key.startswith(SYSTEM))]
        history = (point for key in keys for point in store.client.get_metric_history(run.id, key))
        self._points = Points((point.key, point.value, point.timestamp, point.step) for point in history)
        sampled = [key for key in run.timings if key.startswith(SYSTEM)][:1]
        self._first_sample = sum(len(store.client.get_metric_history(run.id, key)) for key in sampled)
        self._sampling = ExitStack()
        self._names = Names()
        self._previous_owner = run.tags.get(heartbeat.OWNER, "")
        self.is_reopened = False
        self._keeps_refused = False  # the outbox holds what the store refused of the previous attempt
        self._dependents: list[str] = []
        self._own_tags: set[str] = set()  # what this attempt has logged
        self._own_files: set[str] = set()
        self._parent: RunLogger | None = None
        self._missing: list[str] = []  # what the store has refused of its results, and of its children's

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            self.outbox.acquire()
            stack.callback(self.outbox.lock.release, force=True)
            stack.enter_context(mlflow_settings())  # so that the uploader's threads needn't change them
            (self.outbox.open if self._keeps_refused else self.outbox.reset)(self.store.label, self._owner)
            if self.run.status == "FINISHED" or self._keeps_refused:
                self.outbox.hold.touch()
            for partial in self.checkpoint.parent.glob(".*.partial*"):
                partial.unlink()
            self._uploader = Uploader(self.store, self.outbox)
            if self.run.status != "RUNNING" or self.is_reopened:
                self.set_tags(heartbeat.heartbeat_tags())
            self._put(
                "status", status="RUNNING", result=[], view=self._view(renew=bool(self.varied_settings))
            )
            self.log_params(self._first_params)
            self._uploader.start(self.upload_seconds)
            stack.callback(self._uploader.stop)
            sampling = sampling_system(
                self.run_id, self.store.uri, self._first_sample, self._uploader.samples.extend
            )
            stack.enter_context(self._sampling).enter_context(sampling)
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, error_type: object, error: BaseException | None, trace: object) -> None:
        with self._cleanup:
            if isinstance(error, Pruned):
                self._end_curves()
                self.set_tags({"pruned": True})
                self.description = [
                    f"The sweep pruned this trial after {self.tags.get(PROGRESS, 'a start')}."
                ]
                self.discard_checkpoint()
                self._end("FINISHED", error)
            elif error is None:
                self._end("FINISHED", error)
            elif self.outbox.hold.exists():
                self._uploader.stop()
                self.has_finished = self.run.status == "FINISHED"
                self._give_back()
                notice(f"Run {self.run_id} is left as it was, {self.run.status}.")
            else:
                self._end(status_after(error), error)

    def take_over(self, force: bool) -> None:
        """Makes this process the run's owner. The caller holds the outbox's lock."""
        if MODEL_ID in self.tags:
            self._dependents = self.store.dependents(self.run)
        self._keeps_refused = _has_refused(self.outbox, self.run)
        self.tags |= claims.claim(self.store, self.run, force)
        del self.tags[heartbeat.STARTING]
        self.is_reopened = True

    def adopt(self, child: "RunLogger") -> None:
        """Counts a fold's changes as this run's, and frees the fold if this run ends before it starts."""
        child._parent = self
        self._cleanup.callback(child._give_back)

    def begin(self) -> None:
        """Says that the run is no longer as the previous attempt left it."""
        if self.outbox.hold.exists():
            self.outbox.clear("refused")  # this attempt will log all that anew
            self.outbox.hold.unlink()
            self._uploader.wake.set()
        if self._parent:
            self._parent.begin()

    @property
    def metrics(self) -> dict[str, float]:
        """The last value of each metric, apart from timings."""
        return {key: point[1] for key, point in self._points.last().items() if not is_timing(key)}

    @property
    def has_curves(self) -> bool:
        """Whether the run has metrics by epoch."""
        return self._points.has_trained or any(key.startswith("train/") for key in self.metrics)

    def log_metrics(self, metrics: Mapping[str, float], step: int = 0) -> None:
        """Logs the values at a step, in place of any others there. An undefined value isn't logged."""
        self._log_points(self._points.add(self._names.apply(metrics), step))

    def log_progress(self, done: int, total: int, unit: str) -> None:
        """Records how far the run is, such as 3 of 8 epochs."""
        self.set_tags({PROGRESS: f"{done} of {counted(total, unit)}"})
        for logger in filter(None, [self, self._parent]):
            logger.has_work_to_keep |= done > 0

    def resume_can_help(self, error: BaseException) -> bool:
        """Returns whether a resume after this error is any better than a new run."""
        may_pass = isinstance(error, OSError | MemoryError) or not isinstance(error, Exception)
        return may_pass or (self.has_work_to_keep and not isinstance(error, FinalError))

    def log_results(self, metrics: Mapping[str, float]) -> None:
        """Logs these as the run's only results, and withdraws what a dead attempt added to its curves."""
        self.begin()
        self._end_curves()
        self._log_points(self._points.set_results(metrics))
        self.withdraw(tags=[MEMBER_CHANGED_TAG])

    def withdraw(self, paths: Collection[str] = (), tags: Collection[str] = ()) -> None:
        """Removes what earlier attempts logged under these artifact paths and tags."""
        stale = [key for key in tags if key in self.tags and key not in self._own_tags]
        if self.is_reopened and (paths or stale):
            self.begin()
            self._put("withdrawal", paths=list(paths), keep=sorted(self._own_files), tags=stale)
            self.tags = {key: value for key, value in self.tags.items() if key not in stale}

    def log_params(self, params: Mapping[str, Any]) -> None:
        """Logs the params that the run doesn't have yet: a param can't change."""
        new = {key: as_text(value) for key, value in params.items() if key not in self._params}
        if new:
            self._put("values", params=new)
            self._params |= new

    def set_tags(self, tags: Mapping[str, Any]) -> None:
        """Sets tags. A value that is no string is stored as JSON."""
        new = {key: as_text(value) for key, value in tags.items()}
        self._put("values", tags=new)
        self.tags |= new
        self._own_tags.update(new)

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
        """Logs the figure that `draw` returns, marked with the run's caveats, or says why it was left out."""
        try:
            from pdlightning.evaluation.figures import save_for_preview

            self._log_file(artifact_path, lambda file: save_for_preview(draw(), file, caveats_of(self.tags)))
        except Exception as error:  # a figure never costs the run
            notice(f"{artifact_path} was left out: {type(error).__name__}: {error}")

    def log_model(self, write: Callable[[Path], str], metric_keys: list[str]) -> None:
        """Logs a model with these of the run's metrics. `write` fills a folder and returns its digest."""
        content = write(self.outbox.new_attachments())
        points = [point for key, point in self._points.last().items() if key in metric_keys]
        name = model_name(self.run.name)
        self._put("model", name=name, digest=content, metrics=points, dependents=self._dependents)
        self._uploader.wake.set()

    def fetch_checkpoint(self) -> Path | None:
        """Returns the run's last checkpoint. It is downloaded unless this folder still has it."""
        if self._keeps_refused and self.outbox.checkpoint.exists():
            return self.outbox.checkpoint
        kept = self.outbox.uploaded_checkpoint(self._previous_owner)
        folder = self.outbox.folder / "download"
        found = kept if kept.exists() else self.store.download(self.run_id, CHECKPOINT, folder)
        if found and found != self.checkpoint:
            self._uploader.sender.adopt_checkpoint(found)
        return self.checkpoint if found else None

    def discard_checkpoint(self) -> None:
        """Deletes the run's checkpoint, here and in the store."""
        self._put("discard")

    def flush(self) -> None:
        """Waits until the store has what was logged, unless it is failing."""
        if not self.outbox.hold.exists():
            self._uploader.drain(patient=False)

    @property
    def _owner(self) -> str:
        return self.tags[heartbeat.OWNER]

    def _end(self, status: str, error: BaseException | None) -> None:
        ending: dict[str, Any] = {"result": self.description, "view": self._view(renew=True)}
        if error and status != "FINISHED":
            ending |= {"why": cause_for_store(error, self.private_names)}
            ending |= {"is_final": not self.resume_can_help(error)}
        self._sampling.close()
        try:
            self.begin()
            self.outbox.put("status", status=status, time=int(time.time() * 1000), **ending)
            self._missing += filter(None, [self._uploader.finish()])
        except OSError:
            if error is None:
                raise
            # With a full disk the status can't be queued, but a server can still be told.
            with suppress(UserError):
                self.store.client.set_terminated(self.run_id, status)
        self.has_finished = status == "FINISHED"
        if self._parent:  # the other folds go on
            self._parent._missing += self._missing
        elif self._missing and error is None:
            raise UndeliveredError("\n".join(self._missing))
        elif self._missing:
            notice("\n".join(self._missing))

    def _view(self, renew: bool) -> dict[str, Any]:
        return {"experiment_id": self.run.experiment_id, "settings": self.varied_settings, "renew": renew}

    def _give_back(self) -> None:
        """Leaves a run that was taken over, and not changed, as it was before."""
        if not self.outbox.lock.is_locked:
            return
        claims.give_back(self.store, self.run, self._owner)
        if self._keeps_refused:
            self.outbox.clear("messages")
            self.outbox.hold.unlink(missing_ok=True)
            self.outbox.open(self.store.label, self._previous_owner)
        else:
            self.outbox.remove()
        self.outbox.lock.release(force=True)

    def _end_curves(self) -> None:
        if self._points.has_trained:
            self._log_points(self._points.end_curves())
            self.withdraw(tags=["diverged", "pruned", STOPPED_EARLY])

    def _log_points(self, points: list[Point]) -> None:
        if points:
            self.begin()
            self._put("values", metrics=points, tags={REPLACED: "true"} if self._points.has_replaced else {})

    def _log_file(self, artifact_path: str, write: Callable[[Path], object]) -> None:
        file = self.outbox.new_attachments() / artifact_path
        file.parent.mkdir(parents=True, exist_ok=True)
        write(file)
        self._put("files")
        self._own_files.add(artifact_path)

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
    texts = {key: as_text(value) for key, value in {**(tags or {}), **provenance()}.items()}
    run = store.create_run(experiment_name, run_name, texts, parent, resume_key)
    if scheduled:
        store.client.update_run(run.id, "SCHEDULED")
        run = store.run(run.id)
    return RunLogger(store, run, params)


def flush_outbox(store: Store, run_id: str) -> RunRecord:
    """Sends what an earlier process left of the run in this folder, and returns the run."""
    run = store.run(run_id)
    outbox = Outbox(store.work_folder, run.id)
    if not outbox.exists():
        return run
    with suppress(TakenOverError):
        if (refusals := send_outbox(store, outbox, keep_checkpoint=True)).subject:
            notice(refusals.explanation)
    return store.run(run.id)


def reopen_run(store: Store, run: RunRecord, force: bool = False) -> RunLogger:
    """Takes over a run that `flush_outbox` has returned. A refusal leaves the run and its owner untouched."""
    force = force or heartbeat.was_requeued()
    # Read anew: another process may have resumed the run, and replaced its checkpoint, since the flush.
    logger = RunLogger(store, store.run(run.id))
    if not force:
        claims.check_is_free(logger.run, seen=run)
    logger.outbox.acquire()
    try:
        logger.take_over(force)
    except BaseException:
        if not logger.outbox.exists():
            logger.outbox.remove()
        logger.outbox.lock.release()
        raise
    return logger


def has_checkpoint(store: Store, run: RunRecord) -> bool:
    """Returns whether the store has the run's checkpoint, or this folder one that the store refused."""
    outbox = Outbox(store.work_folder, run.id)
    return (_has_refused(outbox, run) and outbox.checkpoint.exists()) or bool(
        store.files(run.id, [CHECKPOINT])
    )


def _has_refused(outbox: Outbox, run: RunRecord) -> bool:
    return bool(outbox.refused()) and outbox.metadata().get("owner") == run.tags.get(heartbeat.OWNER)
