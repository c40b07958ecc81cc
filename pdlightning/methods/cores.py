"""Spreads many small fits over the cores."""

import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from typing import Any, TypeVar

from joblib import Parallel, delayed
from threadpoolctl import ThreadpoolController

from pdlightning.inference.classical import usable_cores

T = TypeVar("T")
R = TypeVar("R")


@cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()


def single_threaded() -> Any:
    """The matrices are small, and a result must not depend on the number of cores."""
    return _thread_pools().limit(limits=1)


def map_in_processes(work: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """In order, and only a few items ahead. Processes, as small fits spend their time in Python."""
    start = {"initializer": _end_with, "initargs": (os.getpid(),)}
    return Parallel(usable_cores(), return_as="generator", max_nbytes=None, **start)(
        map(delayed(work), items)
    )


def _end_with(parent: int) -> None:
    """The workers of a killed run would otherwise wait for minutes, holding its output open."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
