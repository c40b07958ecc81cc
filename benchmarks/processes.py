"""Runs a command with an empty cache, and measures its time and memory."""

import os
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil


class Usage(NamedTuple):
    started: float
    seconds: float
    peak_gb: float  # of all its processes together, with shared pages counted once
    output: bytes


def run_measured(command: list, folder: Path) -> Usage:
    places = {"PDLIGHTNING_CACHE": str(folder / "cache"), "PYTHONPATH": str(Path(__file__).parents[1])}
    with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
        started, memory = time.time(), 0
        process = psutil.Popen(
            list(map(str, command)), cwd=folder, env=os.environ | places, stdout=output, stderr=errors
        )
        while process.poll() is None:
            with suppress(psutil.Error):  # workers come and go
                family = [process, *process.children(recursive=True)]
                memory = max(memory, sum(member.memory_full_info().pss for member in family))
            with suppress(psutil.TimeoutExpired):
                process.wait(timeout=1)
        seconds = time.time() - started
        output.seek(0), errors.seek(0)
        if process.returncode:
            raise SystemExit(errors.read().decode())
        return Usage(started, seconds, memory / 1e9, output.read())
