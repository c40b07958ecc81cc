"""Worker processes on this machine, forked from one process that has done the imports."""

import atexit
import gc
import io
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, ProcessPoolExecutor, wait
from contextlib import AbstractContextManager, suppress
from multiprocessing import forkserver, resource_tracker
from multiprocessing.connection import Connection
from typing import Any

import psutil

from pdlightning.config.experiment import Experiment
from pdlightning.console import notice
from pdlightning.studies.executors.jobs import ATTEMPTS, WORKER_DIED, Job, JobResult, limit_threads, run_job

# Elsewhere, a process that has loaded system frameworks can't safely fork.
_FORKS = sys.platform == "linux"
_CONTEXT: Any = multiprocessing.get_context("forkserver" if _FORKS else "spawn")
_SECONDS_BETWEEN_READS = 0.2  # of the workers' output


def start_importing(command: str, experiments: Sequence[Experiment]) -> None:
    """Starts the imports that the workers of a `study` or `sweep` share, and returns at once."""
    if not _FORKS:
        return
    own = ["studies.executors.preload", f"studies.{command}", "evaluation.figures"]
    modules = [f"pdlightning.{module}" for module in own]
    modules += sorted({module for experiment in experiments for module in experiment.method.heavy_modules})
    _CONTEXT.set_forkserver_preload([*modules, "mlflow.store.tracking.sqlalchemy_store"])
    resource_tracker.ensure_running()
    earlier = set(psutil.Process().children())
    # The mask is inherited: Ctrl-C must not end in a traceback from the middle of an import.
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        forkserver.ensure_running()
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
    for importer in set(psutil.Process().children()) - earlier:
        atexit.register(_kill_importer, importer)


def _kill_importer(importer: psutil.Process) -> None:
    """Ends the fork server, which after an early error would go on importing and hold the output open."""
    with suppress(psutil.NoSuchProcess):
        importer.kill()
        importer.wait()


class LocalWorkers(AbstractContextManager["LocalWorkers"]):
    """A worker for each environment. Leaving the block makes running jobs save and stop."""

    def __init__(self, environments: Sequence[Mapping[str, str]], said: Collection[str] = ()) -> None:
        printed: set[str] = set()
        self._workers = [_Worker(environment, said, printed) for environment in environments]

    def __exit__(self, *_: object) -> None:
        try:
            for worker in self._workers:
                worker.ask_to_stop()
            wait([worker.future for worker in self._workers if worker.job])
        finally:
            for worker in self._workers:
                worker.close()

    def run(self, jobs: Iterable[Job]) -> Iterator[JobResult]:
        """Yields each job's result as it comes, and prints the workers' output meanwhile."""
        waiting = iter(jobs)
        while True:
            for worker in self._workers:
                if worker.job is None and (job := next(waiting, None)):
                    worker.start(job)
            if not (busy := [worker for worker in self._workers if worker.job]):
                return
            wait([worker.future for worker in busy], _SECONDS_BETWEEN_READS, FIRST_COMPLETED)
            yield from filter(None, (worker.poll() for worker in busy))


class _Worker:
    """A pool of one process. In a larger pool, one death would fail every job."""

    def __init__(self, environment: Mapping[str, str], said: Collection[str], printed: set[str]) -> None:
        self._environment, self._said, self._printed = {**os.environ, **environment}, said, printed
        self._pool: ProcessPoolExecutor | None = None
        self.job: Job | None = None

    def start(self, job: Job, attempt: int = 1) -> None:
        if self._pool is None:
            self._output, theirs = _CONTEXT.Pipe(duplex=False)
            with theirs:
                pool = ProcessPoolExecutor(1, _CONTEXT, _set_up_worker, (theirs, self._environment))
                self._pid, self._pool = pool.submit(os.getpid), pool
        try:
            self.future, self.job, self._attempt = self._pool.submit(run_job, job, self._said), job, attempt
        except BrokenExecutor:  # it died between two jobs
            self.close()
            self.start(job, attempt)

    def poll(self) -> JobResult | None:
        """Prints new output, and returns the job's result once there is one."""
        job, ended = self.job, self.future.done()
        assert job
        with suppress(EOFError, OSError):
            while self._output.poll():
                # Every run would repeat the notices about the data.
                if (text := self._output.recv()) not in self._printed:
                    self._printed.add(text)
                    notice(f"[{job.name}] {text}")
        if not ended:
            return None
        self.job = None
        if not self.future.exception():
            return self.future.result()
        self.close()
        if self._attempt == ATTEMPTS:
            return JobResult(job.name, error=WORKER_DIED)
        notice(f"[{job.name}] Its worker died. Continuing in a new one.")
        self.start(job, self._attempt + 1)
        return None

    def ask_to_stop(self) -> None:
        if self.job:
            self._output.close()  # the way to resume one run is no advice for a study
            with suppress(BrokenExecutor, ProcessLookupError):
                os.kill(self._pid.result(), signal.SIGTERM)

    def close(self) -> None:
        if self._pool:
            self._output.close()
            with suppress(BrokenExecutor, ProcessLookupError, PermissionError):
                os.killpg(self._pid.result(), signal.SIGKILL)
            self._pool.shutdown()
            self._pool = None


class _PipedOutput(io.TextIOBase):
    """Sends whole lines to the parent, which alone writes to the terminal."""

    def __init__(self, connection: Connection) -> None:
        self._connection, self._lock, self._unfinished = connection, threading.RLock(), ""

    def write(self, text: str) -> int:
        with self._lock, suppress(ConnectionError):
            *lines, self._unfinished = (self._unfinished + text).split("\n")
            if any(lines):
                self._connection.send("\n".join(lines))
        return len(text)


def _set_up_worker(output: Connection, environment: Mapping[str, str]) -> None:
    # In a group of its own, Ctrl-C reaches it only through the parent, and its DDP ranks end with it.
    os.setsid()
    signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGINT})
    threading.Thread(target=_die_with_parent, daemon=True).start()
    os.environ.clear()
    os.environ.update(environment)
    sys.stdout = sys.stderr = _PipedOutput(output)
    limit_threads()
    gc.freeze()  # collections would copy every page of the imported libraries


def _die_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent
    parent.join()
    # At once, without saving: the same command may be about to take over this run.
    os.killpg(0, signal.SIGKILL)
