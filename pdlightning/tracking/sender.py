"""Turns an outbox's messages into calls to the store. Sending anything twice is harmless.

An outage raises an error, and leaves every message in its place. What a working store refuses is set aside.
"""

import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import groupby
from pathlib import Path, PurePosixPath
from typing import Any

from mlflow.entities import Dataset, DatasetInput, LoggedModelOutput, Metric, Param, RunTag

from pdlightning.tracking import embedded, heartbeat
from pdlightning.tracking.causes import FinalError
from pdlightning.tracking.connection import StoreError, as_store_error, suppress_codes
from pdlightning.tracking.descriptions import show_member_changed, show_state
from pdlightning.tracking.outbox import Message, Outbox, files_in
from pdlightning.tracking.points import Point
from pdlightning.tracking.refusals import THE_MODEL, Refusals, refusal
from pdlightning.tracking.states import PARENT
from pdlightning.tracking.store import CHECKPOINT, MODEL_ID, REPLACED, REPORT, UNDELIVERED, RunRecord, Store
from pdlightning.tracking.views import save_view

_STATUS_TIME = "pdlightning.status_time"

Entry = tuple[Any, ...]  # "metrics", "params" or "tags"; the key; then the value, or the rest of the point


class TakenOverError(FinalError):
    """Another process has resumed the run, so this one must write no more to it."""


class Sender:
    """Sends one outbox, in the caller's thread."""

    def __init__(self, store: Store, outbox: Outbox, owner: str, patient: bool) -> None:
        """While it is `patient`, a failure that may pass counts as an outage, even if other calls work."""
        self.store, self.client, self.outbox, self.run_id = store, store.client, outbox, outbox.run_id
        self.owner, self.patient = owner, patient
        self._checkpoint_lock = threading.Lock()
        self._uploaded: tuple[int, int] | None = None

    def send_leftovers(self) -> None:
        """Sends all that an ended process left, and tries again what was refused."""
        self.check_owner()
        if self.outbox.hold.exists():  # a resume that was killed before it had changed anything
            self.outbox.clear("messages")
            self.outbox.hold.unlink()
        self.outbox.requeue_refused()
        self.send_messages()
        for name in files_in(self.outbox.links):
            self._upload(self.outbox.links, name)
        self.send_checkpoint()
        self._record_refusals(self.check_owner())

    def send_messages(self) -> None:
        """Sends the waiting messages in order, with neighbouring values joined into one call."""
        pending = {path: self.outbox.read(path) for path in self.outbox.messages()}
        for message_type, group in groupby(pending, key=lambda path: pending[path]["kind"]):
            paths = list(group)
            if message_type == "values":
                self._settle(paths[0], self._send_values([pending[path] for path in paths]))
                for path in paths[1:]:
                    self.outbox.mark_delivered(path)
                continue
            for path in paths:
                send = getattr(self, f"_send_{message_type}", self._send_damaged)
                self._settle(path, send(pending[path], self.outbox.attachments(path)))

    def send_checkpoint(self) -> bool:
        """Returns whether there was a new one to offer. The server swaps it in only once it is whole."""
        with self._checkpoint_lock:
            version = self._checkpoint_version()
            if version in (None, self._uploaded):
                return False
            self.check_owner()
            # A proxy may time out on every upload of this size, so here no answer is sure to pass.
            upload = partial(self._upload, self.outbox.folder, CHECKPOINT)
            if error := self._refusal_of(upload, may_be_outage=False):
                rest = refusal({"kind": "checkpoint"}, ["the checkpoint"], error)
                self.outbox.set_aside(self.outbox.checkpoint_refusal, rest)
            else:
                self._uploaded = version
                self.outbox.checkpoint_refusal.unlink(missing_ok=True)
            return True

    def adopt_checkpoint(self, file: Path) -> None:
        """Moves a checkpoint that the store has already into the outbox, and doesn't upload it."""
        with self._checkpoint_lock:
            self.outbox.checkpoint.parent.mkdir(exist_ok=True)
            file.replace(self.outbox.checkpoint)
            self._uploaded = self._checkpoint_version()

    def send_samples(self, points: list[Point]) -> None:
        """Sends system metrics. The run doesn't need them, so a refusal is passed over."""
        self._refusal_of(partial(self._log_entries, [("metrics", *point) for point in points]))

    def send_heartbeat(self) -> None:
        """Says that the run is alive, and reopens it if its silence has been taken for its death."""
        tags = self.check_owner()
        self.client.set_tags(self.run_id, heartbeat.heartbeat_tags())
        if heartbeat.CLOSED in tags and heartbeat.STARTING not in tags:
            self.client.update_run(self.run_id, "RUNNING")
            self._refusal_of(partial(show_state, self.store, self.run_id, "RUNNING"))

    def check_owner(self) -> dict[str, str]:
        """Returns the run's tags, or raises TakenOverError."""
        tags = self.client.get_run(self.run_id).data.tags
        if not self.outbox.is_shared and tags.get(heartbeat.OWNER, self.owner) != self.owner:
            raise TakenOverError(f"Run {self.run_id} was taken over by {heartbeat.describe(tags)}.")
        return tags

    def _settle(self, path: Path, rest: Message | None) -> None:
        if rest:
            self.outbox.set_aside(path, rest)
        else:
            self.outbox.mark_delivered(path)

    def _refusal_of(self, send: Callable[[], object], may_be_outage: bool = True) -> StoreError | None:
        """Sends, and returns the error if that fails twice while the store takes other writes."""
        for _ in range(2):  # of two runs that bring a new dataset at once, MLflow refuses one
            try:
                send()
                return None
            except Exception as raised:  # each artifact store has errors of its own
                error = as_store_error(raised, self.store.uri)
            if not error.is_refusal and (self.patient or (error.is_outage and may_be_outage)):
                raise error
            # A proxy without its server may give any answer. This write changes nothing, and fails then.
            beat = self.check_owner().get(heartbeat.HEARTBEAT, "0")
            self.client.set_tags(self.run_id, {heartbeat.HEARTBEAT: beat})
        return error

    def _checkpoint_version(self) -> tuple[int, int] | None:
        with suppress(FileNotFoundError):
            status = self.outbox.checkpoint.stat()
            return status.st_ino, status.st_mtime_ns
        return None

    def _upload(self, folder: Path, name: str) -> None:
        within = PurePosixPath(name).parent
        self.client.log_artifact(self.run_id, str(folder / name), str(within) if within.name else None)

    def _record_refusals(self, tags: dict[str, str]) -> None:
        missing = Refusals.of(self.outbox).subject
        if missing:
            self.client.set_tags(self.run_id, {UNDELIVERED: missing})
        elif UNDELIVERED in tags:
            self.client.delete_tag(self.run_id, UNDELIVERED)

    # Each of the following returns what the store refused of its message, if anything.

    def _send_values(self, messages: list[Message]) -> Message | None:
        entries = [("metrics", *point) for message in messages for point in message.get("metrics", ())]
        for field in ("params", "tags"):
            latest = {key: value for message in messages for key, value in message.get(field, {}).items()}
            entries += [(field, *item) for item in latest.items()]
        refused = self._refused_entries(entries)
        if self.store.database and ("tags", REPLACED, "true") in entries:
            embedded.delete_replaced_points(self.store.database, self.run_id)
        if not refused:
            return None
        rest: Message = {"kind": "values", "metrics": [e[1:] for e, _ in refused if e[0] == "metrics"]}
        rest |= {field: {e[1]: e[2] for e, _ in refused if e[0] == field} for field in ("params", "tags")}
        names = [f"the {field.removesuffix('s')} {key}" for (field, key, *_), _ in refused]
        return refusal(rest, names, refused[0][1], is_result=bool(rest["metrics"]))

    def _refused_entries(self, entries: list[Entry]) -> list[tuple[Entry, StoreError]]:
        """Halves a refused batch until the entries at fault are found, and so delivers the others."""
        error = self._refusal_of(partial(self._log_entries, entries))
        if not error:
            return []
        keys = sorted({entry[:2] for entry in entries})
        if len(keys) > 1:
            middle = keys[len(keys) // 2]
            halves = [e for e in entries if e[:2] < middle], [e for e in entries if e[:2] >= middle]
        elif len(entries) == 1 or all(self._refused_entries([entries[end]]) for end in (0, -1)):
            return [(entry, error) for entry in entries]  # it is the key that is refused
        else:
            halves = entries[: len(entries) // 2], entries[len(entries) // 2 :]
        return [refused for half in halves for refused in self._refused_entries(half)]

    def _log_entries(self, entries: list[Entry]) -> None:
        types = {"metrics": Metric, "params": Param, "tags": RunTag}
        lists = ([entity(*e[1:]) for e in entries if e[0] == field] for field, entity in types.items())
        self.client.log_batch(self.run_id, *lists)

    def _send_files(self, message: Message, files: Path) -> Message | None:
        errors = {}
        for name in files_in(files):
            self.outbox.forget_refused_file(name)
            if error := self._refusal_of(partial(self._upload, files, name)):
                errors[name] = error
            else:
                (files / name).unlink()
        if not errors:
            return None
        needed = not all(name.startswith("figures/") for name in errors)
        return refusal(message, list(errors), next(iter(errors.values())), needed, is_needed=needed)

    def _send_dataset(self, message: Message, files: Path) -> Message | None:
        dataset = Dataset(message["name"], message["digest"], "local", "{}", profile=message["profile"])
        error = self._refusal_of(partial(self.client.log_inputs, self.run_id, [DatasetInput(dataset, [])]))
        return refusal(message, ["the dataset's record"], error) if error else None

    def _send_model(self, message: Message, files: Path) -> Message | None:
        error = self._refusal_of(partial(self._log_model, message, files))
        return refusal(message, [THE_MODEL], error, is_result=True, is_needed=True) if error else None

    def _log_model(self, message: Message, files: Path) -> None:
        run = self.client.get_run(self.run_id)
        experiment, tags = run.info.experiment_id, {"digest": message["digest"]}
        # An earlier try may have made it already.
        earlier = self.client.search_logged_models([experiment], f"tags.digest = '{message['digest']}'")
        create = partial(self.client.create_logged_model, experiment, message["name"], self.run_id)
        model = earlier[0] if earlier else create(tags, RunRecord.of(run, "").params)
        model_id = model.model_id
        if model.status != "READY":
            self.client.upload_folder(files, model.artifact_location)
            self.client.finalize_logged_model(model_id, "READY")
        if model_id not in {output.model_id for output in run.outputs.model_outputs}:
            self.client.log_outputs(self.run_id, [LoggedModelOutput(model_id, step=0)])
        if (before := run.data.tags.get(MODEL_ID, model_id)) != model_id:
            # It may be registered, so it stays.
            self._refusal_of(partial(self.client.set_logged_model_tags, before, {"replaced_by": model_id}))
            for run_id in message.get("dependents", ()):
                self._refusal_of(partial(self._mark_member_changed, run_id))
        self.client.set_tags(self.run_id, {MODEL_ID: model_id})
        # The run has these points already, and has said so if one of them was refused.
        metrics = [Metric(*point, model_id=model_id) for point in message["metrics"]]  # type: ignore[misc]
        self._refusal_of(partial(self.client.log_batch, self.run_id, metrics))

    def _mark_member_changed(self, run_id: str) -> None:
        show_member_changed(self.store, run_id)
        self.store.withdraw(run_id, [REPORT])

    def _send_withdrawal(self, message: Message, files: Path) -> Message | None:
        def withdraw() -> None:
            for key in message["tags"]:
                with suppress_codes("RESOURCE_DOES_NOT_EXIST"):
                    self.client.delete_tag(self.run_id, key)
            self.store.withdraw(self.run_id, message["paths"], message["keep"])

        # A second try would come after the new files, and take those.
        if "cause" not in message and (error := self._refusal_of(withdraw)):
            return refusal(message, ["the removal of its earlier results"], error, is_result=True)
        return None

    def _send_checkpoint(self, message: Message, files: Path) -> None:
        """Drops the note of a refused checkpoint. `send_checkpoint` writes it anew if need be."""

    def _send_discard(self, message: Message, files: Path) -> Message | None:
        if Refusals.of(self.outbox).is_needed:
            return message  # the checkpoint is the way to make that result again
        with self._checkpoint_lock:
            self.outbox.checkpoint.unlink(missing_ok=True)
            self.outbox.checkpoint_refusal.unlink(missing_ok=True)
        error = self._refusal_of(partial(self.store.withdraw, self.run_id, [CHECKPOINT]))
        return refusal(message, ["the removal of the checkpoint"], error) if error else None

    def _send_damaged(self, message: Message, files: Path) -> Message:
        return message | {"names": ["a damaged message"], "is_result": True, "is_needed": True}

    def _send_status(self, message: Message, files: Path) -> Message | None:
        status, is_shared = message["status"], self.outbox.is_shared
        if status != "RUNNING":
            self.send_checkpoint()  # first, so that a run that shows as ended has everything
        tags = self.check_owner()
        if is_shared:  # of several writers, the one that spoke last gives the status
            if message["time"] < int(tags.get(_STATUS_TIME, 0)):
                return None
            own = {heartbeat.OWNER: self.owner, heartbeat.HEARTBEAT: str(message["time"] // 1000)}
            self.client.set_tags(self.run_id, own | {_STATUS_TIME: str(message["time"])})
        incomplete = status == "FINISHED" and not is_shared and Refusals.of(self.outbox).is_needed
        cause, is_final = message.get("why", ""), message.get("is_final", False)
        if incomplete:
            status, is_final = "FAILED", True
            cause = (
                f"The store refused {Refusals.of(self.outbox).subject}. Run `pdlightning sync` where it ran."
            )
        if status == "RUNNING":
            self.client.update_run(self.run_id, status)
        # Neither the description nor the view is worth a failure. Earlier versions' messages have no result.
        if "result" in message or heartbeat.CLOSED in tags:
            result = message.get("result", [])
            self._refusal_of(partial(show_state, self.store, self.run_id, status, result, cause, is_final))
        if status != "RUNNING":
            self._record_refusals(tags)
            self.client.set_terminated(self.run_id, status, message["time"])
        if heartbeat.STARTING in tags:
            self.client.delete_tag(self.run_id, heartbeat.STARTING)
        if (view := message.get("view")) and PARENT not in tags:
            self._refusal_of(partial(save_view, self.store, **view))
        return message if incomplete else None
