"""Sends an outbox to the store: in the background during a run, or later with `sync`."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress

from pdlightning.console import notice
from pdlightning.tracking import heartbeat
from pdlightning.tracking.connection import StoreError, as_store_error
from pdlightning.tracking.outbox import DamagedOutboxError, Outbox
from pdlightning.tracking.points import Point
from pdlightning.tracking.refusals import Refusals
from pdlightning.tracking.sender import Sender, TakenOverError
from pdlightning.tracking.store import Store

_ROUND_SECONDS = 5
_PROBE_SECONDS = 3
_UPLOAD_PAUSE_FACTOR = 4  # a slow link spends at most a fifth of its time on checkpoints
PATIENCE_SECONDS = 8  # at the end of a run, with a store that fails


class Uploader:
    """Sends one run's outbox in the background. A slow or absent server never holds up training."""

    def __init__(self, store: Store, outbox: Outbox) -> None:
        self.store, self.outbox = store, outbox
        self.sender = Sender(store, outbox, outbox.metadata()["owner"], patient=True)
        self.taken_over: TakenOverError | None = None
        self.failure: StoreError | None = None  # of the last round of messages
        self.samples: list[Point] = []  # of system metrics, which wait in memory only
        self._announced: set[str] = set()
        self._last_heartbeat = time.monotonic()
        self.wake = threading.Event()  # starts the next round of messages now
        self._stopped = threading.Event()

    def start(self, upload_seconds: float | None = None) -> None:
        """Starts a thread for messages and the heartbeat, and one for checkpoints, which can take minutes."""
        threading.Thread(target=self._message_loop, daemon=True).start()
        if upload_seconds is not None:
            threading.Thread(target=self._checkpoint_loop, args=[upload_seconds], daemon=True).start()

    def drain(self, patient: bool = True) -> bool:
        """Waits for as long as the store answers. Returns whether no message waits any more."""
        healthy = probed = time.monotonic()
        reachable = True
        self.wake.set()
        while (self.outbox.messages() or self.samples) and not self.taken_over:
            time.sleep(0.02)
            if time.monotonic() - probed > _PROBE_SECONDS:
                # A call that hangs looks like a long upload; only another call can tell them apart.
                reachable = False
                with suppress(StoreError):
                    self.store.check_reachable()
                    reachable = True
                probed = time.monotonic()
            if reachable and not self.failure:
                healthy = time.monotonic()
            elif time.monotonic() - healthy > PATIENCE_SECONDS * patient:
                if not (patient and reachable and self.sender.patient):
                    return False
                # What still fails on a store that answers must not keep back the rest.
                self.sender.patient, self.failure = False, None
                self.wake.set()
        return not self.taken_over

    def finish(self, patient: bool = True) -> str | None:
        """Sends what it can, and says what stays behind. For a refused result it returns that message."""
        self._announced.add("refusal")
        delivered = self.drain(patient)
        refusals, run_id = Refusals.of(self.outbox), self.outbox.run_id
        if self.taken_over:
            return None
        if not delivered and self.failure and self.failure.is_refusal:
            return (
                f"The store refuses all writes to run {run_id}: the run may have been deleted, or you may "
                f"lack the permission. {self.failure} Its results are kept in {self.outbox.folder}. "
                "Once that is fixed, run `pdlightning sync`."
            )
        if not delivered:
            notice(f"The store doesn't have all of run {run_id} yet. Send it later with: pdlightning sync")
        if refusals.is_result:
            return refusals.explanation
        if refusals.subject:
            notice(refusals.explanation)
        elif delivered:
            self.outbox.remove()
        return None

    def stop(self) -> None:
        """Lets the threads end, without waiting for a call that hangs."""
        self._stopped.set()
        self.wake.set()

    def _message_loop(self) -> None:
        while not self._stopped.is_set():
            self.wake.clear()
            was_patient = self.sender.patient
            failure = self._try(self._send_round)
            if failure:
                self._last_heartbeat = float("-inf")
                self._announce(
                    "outage", f"Results wait in {self.outbox.folder} while the run goes on. {failure}"
                )
            elif "outage" in self._announced:
                self._announced.remove("outage")
                notice("The store answers again.")
            if was_patient == self.sender.patient:  # otherwise the next round decides
                self.failure = failure
            self.wake.wait(_ROUND_SECONDS)

    def _send_round(self) -> None:
        if time.monotonic() - self._last_heartbeat > heartbeat.HEARTBEAT_SECONDS:
            self.sender.send_heartbeat()
            self._last_heartbeat = time.monotonic()
        if not self.outbox.hold.exists():
            if samples := self.samples[:]:
                self.sender.send_samples(samples)
                del self.samples[: len(samples)]
            self.sender.send_messages()
            if (refusals := Refusals.of(self.outbox)).subject:
                self._announce("refusal", f"{refusals.explanation} The run goes on.")

    def _checkpoint_loop(self, upload_seconds: float) -> None:
        pause = 0.0

        def send() -> None:
            nonlocal pause
            started = time.monotonic()
            offered = not self.outbox.hold.exists() and self.sender.send_checkpoint()
            shortest = _ROUND_SECONDS if self.outbox.checkpoint_refusal.exists() else 0
            rest = max(upload_seconds, shortest, _UPLOAD_PAUSE_FACTOR * (time.monotonic() - started))
            pause = rest if offered else 0

        while not self._stopped.wait(max(pause, 0.2)):
            if failure := self._try(send):
                pause = _ROUND_SECONDS
                self._announce("checkpoint", f"The checkpoint waits in {self.outbox.folder}. {failure}")

    def _try(self, send: Callable[[], None]) -> StoreError | None:
        try:
            send()
        except TakenOverError as error:
            self.taken_over = error
            self.stop()
        except Exception as error:  # whatever it is, the content is still on disk
            return as_store_error(error, self.store.uri)
        return None

    def _announce(self, topic: str, message: str) -> None:
        if topic not in self._announced and not self._stopped.is_set():
            self._announced.add(topic)
            notice(message)


def send_outbox(store: Store, outbox: Outbox, keep_checkpoint: bool = False) -> Refusals:
    """Sends what an ended process left, and deletes it unless the store refuses a part, which it returns.

    With `keep_checkpoint`, an unfinished run's checkpoint stays for a resume in this folder.
    """
    outbox.acquire()
    try:
        owner = _owner_of(store, outbox)
        Sender(store, outbox, owner, patient=False).send_leftovers()
        refusals, kept = Refusals.of(outbox), outbox.uploaded_checkpoint(owner)
        if not refusals.subject:
            with suppress(FileNotFoundError):
                outbox.checkpoint.replace(kept)
            if not (keep_checkpoint and kept.exists() and store.run(outbox.run_id).status != "FINISHED"):
                outbox.remove()
        return refusals
    finally:
        outbox.lock.release()


def _owner_of(store: Store, outbox: Outbox) -> str:
    """Returns the attempt that wrote an outbox. Where that isn't recorded, it is the run's last."""
    try:
        if metadata := outbox.metadata():
            return metadata["owner"]
    except DamagedOutboxError:
        run = store.run(outbox.run_id)
        if not outbox.is_shared and (run.claims or "resumes" in run.tags):
            raise
        notice(f"{outbox.metadata_file} was damaged, and has been written anew. Nothing is lost.")
    owner = store.run(outbox.run_id).tags.get(heartbeat.OWNER, "")
    outbox.open(store.label, owner)
    return owner
