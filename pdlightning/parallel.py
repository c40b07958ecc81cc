"""Work on all cores. Decoding, hashing and NumPy release the GIL, so threads are enough."""

import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from pdlightning.console import progress

T = TypeVar("T")
R = TypeVar("R")

_MOST_THREADS = 16


def map_in_threads(function: Callable[[T], R], items: Sequence[T], description: str) -> Iterator[R]:
    """The results in order, with progress. Few are held at a time, so memory doesn't grow with `items`."""
    return progress(_results(function, items), description, len(items)) if len(items) else iter(())


def _results(function: Callable[[T], R], items: Sequence[T]) -> Iterator[R]:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    threads = min(cores, _MOST_THREADS)
    running: deque[Future[R]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for item in items:
            running.append(pool.submit(function, item))
            if len(running) > 2 * threads:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
