"""Sends an outbox to the store, in the background during a run. Sending anything twice is harmless."""

import json
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import groupby
from pathlib import Path

from mlflow.entities import Dataset, DatasetInput, LoggedModelOutput, Metric, Param, RunTag

from pdlightning.console import notice
from pdlightning.inference.errors import UserError
from pdlightning.tracking import heartbeat
from pdlightning.tracking.connection import StoreError
from pdlightning.tracking.outbox import Message, Outbox, OutboxInUseError
from pdlightning.tracking.store import CHECKPOINT, MODEL_ID, Store

_ROUND_SECONDS = 5
_PROBE_SECONDS = 3
_UPLOAD_PAUSE_FACTOR = 4  # a slow link spends at most a fifth of its time on checkpoints
PATIENCE_SECONDS = 8  # at the end of a run, with a store that fails


class TakenOverError(UserError):
    """Another process has resumed the run, so this one must write no more to it."""


class Uploader:
    """Sends one run's outbox. A slow or absent server never holds up training."""

    def __init__(self, store: Store, outbox: Outbox) -> None:
        self.store, self.client, self.outbox, self.run_id = store, store.client, outbox, outbox.run_id
        self.owner = outbox.metadata()["owner"]
        self.taken_over: TakenOverError | None = None
        self._failure: Exception | None = None
        self._last_heartbeat = time.monotonic()
        self._checkpoint_lock = threading.Lock()
        self._uploaded: tuple[int, int] | None = None
        self.wake = threading.Event()  # starts the next round of messages now
        self._stopped = threading.Event()

    def start(self, upload_seconds: float) -> None:
        """Starts a thread for messages and the heartbeat, and one for checkpoints, which can take minutes."""
        threading.Thread(target=self._message_loop, daemon=True).start()
        threading.Thread(target=self._checkpoint_loop, args=[upload_seconds], daemon=True).start()

    def drain(self, patient: bool = True) -> bool:
        """Waits for as long as the store answers. Returns whether it has every message."""
        healthy = probed = time.monotonic()
        reachable = True
        self.wake.set()
        while self.outbox.messages() and not self.taken_over:
            time.sleep(0.02)
            if time.monotonic() - probed > _PROBE_SECONDS:
                # A call that hangs looks like a long upload; only another call can tell them apart.
                reachable = False
                with suppress(StoreError):
                    self.store.check_reachable()
                    reachable = True
                probed = time.monotonic()
            if reachable and not self._failure:
                healthy = time.monotonic()
            elif time.monotonic() - healthy > PATIENCE_SECONDS * patient:
                return False
        return not self.taken_over

    def stop(self) -> None:
        """Lets the threads end, without waiting for a call that hangs."""
        self._stopped.set()
        self.wake.set()

    def send_all(self) -> None:
        """Sends what an ended process left in the outbox, in the caller's thread."""
        self._check_owner()
        self._send_messages()
        self._send_checkpoint()

    def adopt_checkpoint(self, file: Path) -> None:
        """Moves a checkpoint that the store has already into the outbox, and doesn't upload it."""
        with self._checkpoint_lock:
            self.outbox.checkpoint.parent.mkdir(exist_ok=True)
            file.replace(self.outbox.checkpoint)
            self._uploaded = self._checkpoint_version()

    def _message_loop(self) -> None:
        while not self._stopped.is_set():
            self.wake.clear()
            self._try(self._send_round)
            self.wake.wait(_ROUND_SECONDS)

    def _send_round(self) -> None:
        if time.monotonic() - self._last_heartbeat > heartbeat.HEARTBEAT_SECONDS:
            self._check_owner()
            self.client.set_tags(self.run_id, heartbeat.heartbeat_tags())
            self._last_heartbeat = time.monotonic()
        self._send_messages()
        if self._failure:
            notice("The store answers again.")
        self._failure = None

    def _checkpoint_loop(self, upload_seconds: float) -> None:
        pause = 0.0
        while not self._stopped.wait(max(pause, 0.2)):
            started = time.monotonic()
            sent = self._try(self._send_checkpoint)
            rest = max(upload_seconds, _UPLOAD_PAUSE_FACTOR * (time.monotonic() - started))
            pause = rest if sent else _ROUND_SECONDS if sent is None else 0

    def _try(self, send: Callable[[], bool | None]) -> bool | None:
        try:
            return send()
        except TakenOverError as error:
            self.taken_over = error
            self.stop()
        except Exception as error:  # whatever it is, the content is still on disk
            if not self._failure and not self._stopped.is_set():
                notice(f"Results wait in {self.outbox.folder} while the run goes on. {error}")
            self._failure, self._last_heartbeat = error, float("-inf")
        return None

    def _check_owner(self) -> None:
        tags = self.client.get_run(self.run_id).data.tags
        if tags.get(heartbeat.OWNER, self.owner) != self.owner:
            raise TakenOverError(f"Run {self.run_id} was taken over by {heartbeat.describe(tags)}.")

    def _send_messages(self) -> None:
        """Sends them in order, with neighbouring values joined into one call."""
        pending = {path: json.loads(path.read_bytes()) for path in self.outbox.messages()}
        for message_type, group in groupby(pending, key=lambda path: pending[path]["kind"]):
            paths = list(group)
            if message_type == "values":
                self._send_values([pending[path] for path in paths])
            for path in paths:
                if message_type != "values":
                    getattr(self, f"_send_{message_type}")(pending[path], self.outbox.attachments(path))
                self.outbox.mark_delivered(path)

    def _send_checkpoint(self) -> bool:
        """Returns whether there was a new one. The server swaps it in only once it is whole."""
        with self._checkpoint_lock:
            version = self._checkpoint_version()
            if version in (None, self._uploaded):
                return False
            self._check_owner()
            self.client.log_artifact(self.run_id, str(self.outbox.checkpoint), "checkpoints")
            self._uploaded = version
            return True

    def _checkpoint_version(self) -> tuple[int, int] | None:
        with suppress(FileNotFoundError):
            status = self.outbox.checkpoint.stat()
            return status.st_ino, status.st_mtime_ns
        return None

    def _send_values(self, messages: list[Message]) -> None:
        def joined(field: str) -> dict[str, str]:
            return {key: value for message in messages for key, value in message.get(field, {}).items()}

        self.client.log_batch(
            self.run_id,
            [Metric(*point) for message in messages for point in message.get("metrics", ())],
            [Param(*entry) for entry in joined("params").items()],
            [RunTag(*entry) for entry in joined("tags").items()],
        )

    def _send_files(self, message: Message, files: Path) -> None:
        self.client.log_artifacts(self.run_id, str(files))

    def _send_dataset(self, message: Message, files: Path) -> None:
        dataset = Dataset(message["name"], message["digest"], "local", "{}", profile=message["profile"])
        send = partial(self.client.log_inputs, self.run_id, [DatasetInput(dataset, [])])
        try:
            send()
        except StoreError:  # of two runs that bring a new dataset at once, MLflow refuses one
            send()

    def _send_model(self, message: Message, files: Path) -> None:
        run = self.client.get_run(self.run_id)
        experiment, tags = run.info.experiment_id, {"digest": message["digest"]}
        # An earlier try may have made it already.
        earlier = self.client.search_logged_models([experiment], f"tags.digest = '{message['digest']}'")
        create = partial(self.client.create_logged_model, experiment, message["name"], self.run_id)
        model = earlier[0] if earlier else create(tags, run.data.params)
        model_id = model.model_id
        if model.status != "READY":
            self.client.upload_folder(files, model.artifact_location)
            self.client.finalize_logged_model(model_id, "READY")
        if model_id not in {output.model_id for output in run.outputs.model_outputs}:
            self.client.log_outputs(self.run_id, [LoggedModelOutput(model_id, step=0)])
        metrics = [Metric(*point, model_id=model_id) for point in message["metrics"]]  # type: ignore[misc]
        self.client.log_batch(self.run_id, metrics, [], [RunTag(MODEL_ID, model_id)])

    def _send_discard(self, message: Message, files: Path) -> None:
        with self._checkpoint_lock:
            self.outbox.checkpoint.unlink(missing_ok=True)
        try:
            self.client.delete_artifact(self.run_id, CHECKPOINT)
        except StoreError as error:
            if error.code != "PERMISSION_DENIED":
                raise
            notice(f"The checkpoint of run {self.run_id} stays in the store: you may not delete files there.")

    def _send_status(self, message: Message, files: Path) -> None:
        if message["status"] == "RUNNING":
            self.client.update_run(self.run_id, "RUNNING")
            return
        # Last, so that a run that shows as ended has everything.
        self._send_checkpoint()
        self._check_owner()
        self.client.set_terminated(self.run_id, message["status"], message["time"])


def send_outbox(store: Store, outbox: Outbox, keep_checkpoint: bool = False) -> None:
    """Sends what an ended process left, and deletes it. An unfinished run may keep its checkpoint."""
    outbox.acquire()
    try:
        uploader = Uploader(store, outbox)
        uploader.send_all()
        kept = outbox.uploaded_checkpoint(uploader.owner)
        with suppress(FileNotFoundError):
            outbox.checkpoint.replace(kept)
        if not (keep_checkpoint and kept.exists() and store.run(outbox.run_id).status != "FINISHED"):
            outbox.remove()
    finally:
        outbox.lock.release()


def sync(store: Store) -> dict[str, str]:
    """Sends every outbox that no process is using. Returns how it went, by run id."""
    outcomes = {}
    for file in sorted(store.work_folder.glob("*/outbox.json")):
        outbox = Outbox(store.work_folder, file.parent.name)
        try:
            send_outbox(store, outbox)
            outcome = "delivered"
        except OutboxInUseError:
            outcome = "running"
        except TakenOverError:
            outcome = f"resumed elsewhere since; {outbox.folder} is no longer needed"
        except StoreError as error:
            elsewhere = f"set MLFLOW_TRACKING_URI={outbox.metadata()['store']}"
            outcome = f"not delivered: {elsewhere if error.code == 'RESOURCE_DOES_NOT_EXIST' else error}"
        outcomes[outbox.run_id] = outcome
    return outcomes
