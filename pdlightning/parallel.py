"""Maps a function over items on all cores, in threads or in processes."""

import os
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager
from functools import cache
from itertools import takewhile
from typing import Any, TypeVar

from pdlightning.console import hide_progress, progress
from pdlightning.inference.blas import one_blas_thread
from pdlightning.inference.cores import count_cores

T = TypeVar("T")
R = TypeVar("R")

_MOST_THREADS = 16
_TRIAL_SECONDS, _WORTH_PROCESSES_SECONDS = 0.3, 3  # worker processes take a second to start
_is_worker = False


def map_in_threads(function: Callable[[T], R], items: Sequence[T], description: str) -> Iterator[R]:
    """Yields the results in order, with progress. For work that releases the GIL, such as decoding.

    Few results are held at a time, so memory doesn't grow with `items`.
    """
    return progress(_threaded(function, items), description, len(items)) if len(items) else iter(())


def map_on_cores(function: Callable[[T], R], items: Sequence[T], description: str) -> Iterator[R]:
    """Yields the results in order, with progress. A short job runs in threads, and a long one in processes.

    The function, the items and the results must be picklable.
    """
    return progress(_on_cores(function, items), description, len(items)) if len(items) else iter(())


def map_in_processes(function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """Yields the results in order, working a few items ahead. For small fits, which hold the GIL."""
    if _is_worker or (isinstance(items, Sized) and len(items) < 2):
        return map(function, items)
    from joblib import Parallel, delayed

    # joblib reuses its workers for as long as these arguments stay the same.
    start = {"initializer": _start_worker, "initargs": (os.getpid(), os.environ.get("PDLIGHTNING_CACHE"))}
    pool = Parallel(count_cores(), return_as="generator", max_nbytes=None, **start)
    return pool(map(delayed(function), items))


def single_threaded() -> AbstractContextManager[Any]:
    """Limits BLAS and OpenMP to one thread, so that a result doesn't depend on the number of cores."""
    return _thread_pools().limit(limits=1)


@cache
def _thread_pools() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


def _on_cores(function: Callable[[T], R], items: Sequence[T]) -> Iterator[R]:
    has_cores, done, first_end = count_cores() > 1 and not _is_worker, 0, 0.0

    def is_short(_: T) -> bool:
        spent = time.monotonic() - first_end  # the first item also pays for imports
        is_known = has_cores and done > 2 and spent > _TRIAL_SECONDS
        return not (is_known and spent / (done - 1) * (len(items) - done) > _WORTH_PROCESSES_SECONDS)

    for result in _threaded(function, takewhile(is_short, items)):
        done, first_end = done + 1, first_end or time.monotonic()
        yield result
    yield from map_in_processes(function, items[done:])


def _threaded(function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    threads = min(count_cores(whole_machine=True), _MOST_THREADS)
    running: deque[Future[R]] = deque()
    with one_blas_thread(), ThreadPoolExecutor(threads) as pool:
        for item in items:
            running.append(pool.submit(function, item))
            if len(running) > 2 * threads:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()


def _start_worker(parent: int, cache_folder: str | None) -> None:
    global _is_worker
    _is_worker = True
    hide_progress()

    # The workers of a killed run would otherwise wait for minutes, holding its output open.
    def exit_with_parent() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    threading.Thread(target=exit_with_parent, daemon=True).start()
