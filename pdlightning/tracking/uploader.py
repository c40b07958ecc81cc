"""Delivers in the background, so that a slow or absent server never holds up training."""

import threading
import time
from collections.abc import Callable

from mlflow.entities import RunTag

from pdlightning.console import notice
from pdlightning.tracking import heartbeat
from pdlightning.tracking.connection import StoreError
from pdlightning.tracking.delivery import Delivery, TakenOverError
from pdlightning.tracking.outbox import Outbox
from pdlightning.tracking.store import Store

_ROUND_SECONDS = 5
_PROBE_SECONDS = 3
_UPLOAD_PAUSE_FACTOR = 4  # a slow link spends at most a fifth of its time on checkpoints
PATIENCE_SECONDS = 8  # at the end of a run, with a store that fails


class Uploader:
    """One thread for messages and the heartbeat, and one for checkpoints, which can take minutes."""

    def __init__(self, store: Store, outbox: Outbox, upload_seconds: float) -> None:
        self.store, self.outbox = store, outbox
        self.delivery = Delivery(store, outbox)
        self.taken_over: TakenOverError | None = None
        self._upload_seconds = upload_seconds
        self._failure: Exception | None = None
        self._last_heartbeat = time.monotonic()
        self._hurry, self._stopped = threading.Event(), threading.Event()
        self._threads = [
            threading.Thread(target=loop, daemon=True) for loop in (self._message_loop, self._checkpoint_loop)
        ]

    def start(self) -> None:
        for thread in self._threads:
            thread.start()

    def hurry(self) -> None:
        self._hurry.set()

    def drain(self, patient: bool = True) -> bool:
        """Waits for as long as the store answers. True once it has every message."""
        healthy = probed = time.monotonic()
        reachable = True
        self.hurry()
        while self.outbox.messages() and not self.taken_over:
            time.sleep(0.02)
            if time.monotonic() - probed > _PROBE_SECONDS:
                # A call that hangs looks like a long upload; only another call can tell them apart.
                reachable, probed = self._is_reachable(), time.monotonic()
            if reachable and not self._failure:
                healthy = time.monotonic()
            elif time.monotonic() - healthy > PATIENCE_SECONDS * patient:
                return False
        return not self.taken_over

    def stop(self) -> None:
        self._stopped.set()
        self._hurry.set()

    def _message_loop(self) -> None:
        while not self._stopped.is_set():
            self._hurry.clear()
            self._try(self._send_round)
            self._hurry.wait(_ROUND_SECONDS)

    def _send_round(self) -> None:
        if time.monotonic() - self._last_heartbeat > heartbeat.HEARTBEAT_SECONDS:
            self.delivery.check_owner()
            beat = [RunTag(*tag) for tag in heartbeat.heartbeat_tags().items()]
            self.store.client.log_batch(self.outbox.run_id, tags=beat)
            self._last_heartbeat = time.monotonic()
        self.delivery.send_messages()
        if self._failure:
            notice("The store answers again.")
        self._failure = None

    def _checkpoint_loop(self) -> None:
        pause = 0.0
        while not self._stopped.wait(max(pause, 0.2)):
            started = time.monotonic()
            sent = self._try(self.delivery.send_checkpoint)
            rest = max(self._upload_seconds, _UPLOAD_PAUSE_FACTOR * (time.monotonic() - started))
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

    def _is_reachable(self) -> bool:
        try:
            self.store.check_reachable()
        except StoreError:
            return False
        return True
