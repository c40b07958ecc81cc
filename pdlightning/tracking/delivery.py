"""Carries an outbox's content to the store. Sending anything twice is harmless."""

import json
import threading
from contextlib import suppress
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any

from mlflow.entities import Dataset, DatasetInput, LoggedModel, LoggedModelOutput, Metric, Param, RunTag

from pdlightning.console import notice
from pdlightning.inference.errors import UserError
from pdlightning.tracking import heartbeat
from pdlightning.tracking.connection import StoreError
from pdlightning.tracking.outbox import Message, Outbox
from pdlightning.tracking.store import CHECKPOINT, Store

MODEL_ID = "pdlightning.model_id"


class TakenOverError(UserError):
    """Another process has resumed the run, so this one must write no more to it."""


class Delivery:
    def __init__(self, store: Store, outbox: Outbox) -> None:
        self.client, self.outbox, self.run_id = store.client, outbox, outbox.run_id
        self._owner = outbox.addressee()["owner"]
        self._uploading = threading.Lock()
        self._uploaded: tuple[int, int] | None = None

    def check_owner(self) -> None:
        tags = self.client.get_run(self.run_id).data.tags
        if tags.get(heartbeat.OWNER, self._owner) != self._owner:
            raise TakenOverError(f"Run {self.run_id} was taken over by {heartbeat.describe(tags)}.")

    def send_messages(self) -> None:
        """In order, with neighbouring values joined into one call."""
        pending = [(path, json.loads(path.read_bytes())) for path in self.outbox.messages()]
        for kind, group in groupby(pending, key=lambda entry: entry[1]["kind"]):
            entries = list(group)
            for batch in [entries] if kind == "values" else [[entry] for entry in entries]:
                if kind == "values":
                    self._send_values([message for _, message in batch])
                else:
                    getattr(self, f"_send_{kind}")(batch[0][1], self.outbox.parcel_of(batch[0][0]))
                for path, _ in batch:
                    self.outbox.mark_delivered(path)

    def send_checkpoint(self) -> bool:
        """Whether there was a new one. The server swaps it in only once it is whole."""
        with self._uploading:
            version = self._checkpoint_version()
            if version in (None, self._uploaded):
                return False
            self.check_owner()
            self.client.log_artifact(self.run_id, str(self.outbox.checkpoint), "checkpoints")
            self._uploaded = version
            return True

    def note_checkpoint_is_in_store(self) -> None:
        self._uploaded = self._checkpoint_version()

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

    def _send_files(self, message: Message, parcel: Path) -> None:
        self.client.log_artifacts(self.run_id, str(parcel))

    def _send_dataset(self, message: Message, parcel: Path) -> None:
        dataset = Dataset(message["name"], message["digest"], "local", "{}", profile=message["profile"])
        send = partial(self.client.log_inputs, self.run_id, [DatasetInput(dataset, [])])
        try:
            send()
        except StoreError:  # of two runs that bring a new dataset at once, MLflow refuses one
            send()

    def _send_model(self, message: Message, parcel: Path) -> None:
        run = self.client.get_run(self.run_id)
        model = self._logged_model(run, message)
        model_id = model.model_id
        if model.status != "READY":
            self.client.upload_folder(parcel, model.artifact_location)
            self.client.finalize_logged_model(model_id, "READY")
        if model_id not in {output.model_id for output in run.outputs.model_outputs}:
            self.client.log_outputs(self.run_id, [LoggedModelOutput(model_id, step=0)])
        metrics = [Metric(*point, model_id=model_id) for point in message["metrics"]]  # type: ignore[misc]
        self.client.log_batch(self.run_id, metrics, [], [RunTag(MODEL_ID, model_id)])

    def _logged_model(self, run: Any, message: Message) -> LoggedModel:
        """The one that an earlier try made of this content, or a new one."""
        experiment, content = run.info.experiment_id, message["digest"]
        earlier = self.client.search_logged_models([experiment], f"tags.digest = '{content}'")
        if earlier:
            return earlier[0]
        tags = {"digest": content}
        return self.client.create_logged_model(
            experiment, message["name"], self.run_id, tags, run.data.params
        )

    def _send_discard(self, message: Message, parcel: Path) -> None:
        with self._uploading:
            self.outbox.checkpoint.unlink(missing_ok=True)
        try:
            self.client.delete_artifact(self.run_id, CHECKPOINT)
        except StoreError as error:
            if error.code != "PERMISSION_DENIED":
                raise
            notice(f"The checkpoint of run {self.run_id} stays in the store: you may not delete files there.")

    def _send_status(self, message: Message, parcel: Path) -> None:
        if message["status"] == "RUNNING":
            self.client.update_run(self.run_id, "RUNNING")
            return
        # Last, so that a run that shows as ended has everything.
        self.send_checkpoint()
        self.check_owner()
        self.client.set_terminated(self.run_id, message["status"], message["time"])


def deliver_leftovers(store: Store, outbox: Outbox) -> None:
    """Sends what an ended process left in an outbox that the caller has acquired, and empties it."""
    delivery = Delivery(store, outbox)
    delivery.check_owner()
    delivery.send_messages()
    delivery.send_checkpoint()
    outbox.remove()


def sync(store: Store) -> dict[str, str]:
    """Delivers every outbox that no process is using. Says, by run id, how it went."""
    outcomes = {}
    for folder in sorted(store.work_folder.glob("*/outbox.json")):
        outbox = Outbox(store.work_folder, folder.parent.name)
        if not outbox.acquire():
            outcomes[outbox.run_id] = "running"
            continue
        try:
            deliver_leftovers(store, outbox)
            outcomes[outbox.run_id] = "delivered"
        except TakenOverError:
            outcomes[outbox.run_id] = f"resumed elsewhere since; {outbox.folder} is no longer needed"
        except StoreError as error:
            elsewhere = f"set MLFLOW_TRACKING_URI={outbox.addressee()['store']}"
            outcomes[outbox.run_id] = (
                f"not delivered: {elsewhere if error.code == 'RESOURCE_DOES_NOT_EXIST' else error}"
            )
        finally:
            outbox.release()
    return outcomes
