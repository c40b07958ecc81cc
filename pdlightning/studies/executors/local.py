"""Worker processes on this machine, forked from one process that has done the imports."""

import atexit
import gc
import io
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from multiprocessing import forkserver, resource_tracker
from multiprocessing.connection import Connection, wait
from typing import Any, Self

import psutil

from pdlightning.console import notice
from pdlightning.studies.executors.jobs import ATTEMPTS, WORKER_DIED, Done, Job, limit_threads, perform

# Elsewhere, a process that has loaded system frameworks can't safely fork.
_FORKS = sys.platform == "linux"
_CONTEXT: Any = multiprocessing.get_context("forkserver" if _FORKS else "spawn")


def start_importing(modules: Sequence[str]) -> None:
    """Returns at once, so that the caller reads its data meanwhile."""
    if not _FORKS:
        return
    _CONTEXT.set_forkserver_preload(["pdlightning.studies.executors.preload", __name__, *modules])
    resource_tracker.ensure_running()
    earlier = set(psutil.Process().children())
    # The mask is inherited: Ctrl-C must not end in a traceback from the middle of an import.
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        forkserver.ensure_running()
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
    for importer in set(psutil.Process().children()) - earlier:
        atexit.register(_end, importer)


def _end(importer: psutil.Process) -> None:
    """After an early error it would go on importing, and hold the command's output open."""
    with suppress(psutil.NoSuchProcess):
        importer.kill()
        importer.wait()


class LocalWorkers:
    def __init__(self, environments: Sequence[Mapping[str, str]]) -> None:
        self._workers = [_Worker(environment) for environment in environments]
        self._said: set[str] = set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        """Asks running jobs to save and stop, and waits for them."""
        for worker in self._workers:
            worker.ask_to_stop()
        try:
            for worker in self._workers:
                while worker.job and isinstance(worker.receive(), str):
                    pass  # the way to resume one run is no advice for a study
        finally:
            for worker in self._workers:
                worker.close()

    def run(self, jobs: Iterable[Job]) -> Iterator[Done]:
        waiting = iter(jobs)
        while True:
            for worker in self._workers:
                if worker.job is None and (job := next(waiting, None)):
                    worker.start(job)
            busy: dict[Any, _Worker] = {worker.connection: worker for worker in self._workers if worker.job}
            if not busy:
                return
            for connection in wait(list(busy)):
                if done := self._hear(busy[connection]):
                    yield done

    def _hear(self, worker: "_Worker") -> Done | None:
        job, message = worker.job, worker.receive()
        assert job
        if isinstance(message, str):
            # Every run would repeat the notices about the data.
            if message not in self._said:
                self._said.add(message)
                notice(f"[{job.name}] {message}")
            return None
        if message is None:
            worker.close()
            if worker.attempt < ATTEMPTS:
                notice(f"[{job.name}] Its worker died. Continuing in a new one.")
                worker.start(job, worker.attempt + 1)
                return None
        worker.job = None
        return message or Done(job.name, error=WORKER_DIED)


class _Worker:
    def __init__(self, environment: Mapping[str, str]) -> None:
        self._environment = environment
        self._process: Any = None
        self.connection: Connection | None = None
        self.job: Job | None = None
        self.attempt = 0

    def start(self, job: Job, attempt: int = 1) -> None:
        if self.connection is None:
            self.connection, theirs = _CONTEXT.Pipe()
            self._process = _CONTEXT.Process(
                target=_serve, args=(theirs, {**os.environ, **self._environment})
            )
            with theirs:
                self._process.start()
        self.job, self.attempt = job, attempt
        with suppress(ConnectionError):  # `receive` will tell
            self.connection.send(job)

    def receive(self) -> Done | str | None:
        """A result, a line of output, or None if the process has ended."""
        with suppress(EOFError, OSError):
            return self.connection.recv() if self.connection else None
        return None

    def ask_to_stop(self) -> None:
        if self.job and self._process:
            with suppress(ProcessLookupError):
                os.kill(self._process.pid, signal.SIGTERM)

    def close(self) -> None:
        if self._process and self._process.pid:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.kill()
            self._process.join()
        if self.connection:
            self.connection.close()
        self._process = self.connection = None


class _Relay(io.TextIOBase):
    """Stands in for a worker's output: only the parent writes to the terminal."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._lock = threading.RLock()
        self._unfinished = ""

    def write(self, text: str) -> int:
        with self._lock:
            *lines, self._unfinished = (self._unfinished + text).split("\n")
            if any(lines):
                self.send("\n".join(lines))
        return len(text)

    def send(self, message: Done | str) -> None:
        with self._lock, suppress(ConnectionError):
            self._connection.send(message)


def _serve(connection: Connection, environment: Mapping[str, str]) -> None:
    # In a group of its own, Ctrl-C reaches it only through the parent, and its DDP ranks end with it.
    os.setsid()
    signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGINT})
    threading.Thread(target=_die_with_parent, daemon=True).start()
    os.environ.clear()
    os.environ.update(environment)
    sys.stdout = sys.stderr = relay = _Relay(connection)
    limit_threads()
    gc.freeze()  # collections would copy every page of the imported libraries
    with suppress(EOFError, ConnectionError):
        while True:
            relay.send(perform(connection.recv()))


def _die_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent
    parent.join()
    # At once, without saving: the same command may be about to take over this run.
    os.killpg(0, signal.SIGKILL)
