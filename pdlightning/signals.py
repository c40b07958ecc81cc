"""Turns SIGTERM, Ctrl-C and SLURM's warning into an exception, so that a run can save and say so."""

import os
import signal
import subprocess
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from pdlightning.console import notice

_received: int | None = None
_holding = False


class Stopped(SystemExit):
    """Exits as a process killed by that signal would."""

    def __init__(self, signal_number: int) -> None:
        super().__init__(128 + signal_number)
        self.signal_number = signal_number


class Pruned(Exception):
    """Raised by a sweep to end a trial that isn't worth finishing."""


@contextmanager
def stoppable() -> Iterator[None]:
    """Makes a signal raise Stopped within the block, and requeues the job after SLURM's warning."""
    global _received
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous = {number: signal.getsignal(number) for number in _watched()}
    install()
    try:
        yield
    except Stopped as stop:
        if _under_slurm() and stop.signal_number == signal.SIGUSR1:
            _requeue()
        raise
    finally:
        _received = None
        for number, handler in previous.items():
            signal.signal(number, handler or signal.SIG_DFL)


def install() -> None:
    """Installs the handlers. Call it again after Lightning has put in its own, which exit with status 0."""
    if threading.current_thread() is threading.main_thread():
        for number in _watched():
            signal.signal(number, _on_signal)


def check() -> None:
    """Raises Stopped if a signal has come, since a library's `except` may have swallowed the first one."""
    if _received is not None:
        raise Stopped(_received)


@contextmanager
def deferred() -> Iterator[None]:
    """Defers a signal until the block is done."""
    global _holding
    _holding = True
    try:
        yield
    finally:
        _holding = False
    check()


def _on_signal(number: int, frame: object) -> None:
    global _received
    first = _received is None
    _received = _received or number
    # Schedulers repeat their signal, and must not cut the save short. A second Ctrl-C may.
    if (first and not _holding) or (not first and number == signal.SIGINT):
        raise Stopped(number)


def _watched() -> list[int]:
    return [signal.SIGINT, signal.SIGTERM, *([signal.SIGUSR1] if _under_slurm() else [])]


def _under_slurm() -> bool:
    return "SLURM_JOB_ID" in os.environ


def _requeue() -> None:
    env = os.environ
    job = env["SLURM_JOB_ID"]
    if "SLURM_ARRAY_JOB_ID" in env:  # one task's job id is also that of the whole array
        job = f"{env['SLURM_ARRAY_JOB_ID']}_{env['SLURM_ARRAY_TASK_ID']}"
    notice(f"Requeueing SLURM job {job}.")
    try:
        subprocess.run(["scontrol", "requeue", job], check=True)
    except (OSError, subprocess.CalledProcessError) as error:
        notice(f"The requeue failed: {error}")
