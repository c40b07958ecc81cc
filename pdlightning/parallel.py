"""Maps a function over items on all cores, in threads or in processes."""

import os
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from concurrent.futures import BrokenExecutor, Future, ThreadPoolExecutor
from contextlib import AbstractContextManager
from functools import cache, partial
from itertools import takewhile
from pathlib import Path
from typing import Any, TypeVar

from pdlightning.console import hide_progress, progress
from pdlightning.inference.blas import one_blas_thread
from pdlightning.inference.cores import count_cores
from pdlightning.inference.errors import UserError

T = TypeVar("T")
R = TypeVar("R")

_MOST_READERS = 16  # threads or processes. Each holds a decoded file
_TRIAL_SECONDS, _WORTH_PROCESSES_SECONDS = 0.3, 3  # worker processes take a second to start
_CACHE_VARIABLE = "PDLIGHTNING_CACHE"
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
    results: Iterator[R] = in_processes_if_long(function, items, _threaded)
    return progress(results, description, len(items)) if len(items) else iter(())


def in_processes_if_long(
    function: Callable[[T], R], items: Sequence[T], begin: Callable[..., Iterator[R]] = map
) -> Iterator[R]:
    """Maps with `begin`, until its pace shows that worker processes would repay their start."""
    workers, done, first_end = min(count_cores(), _MOST_READERS), 0, 0.0

    def is_short(_: T) -> bool:
        spent, left = time.monotonic() - first_end, len(items) - done  # the first item also pays for imports
        if workers == 1 or left < 2 * workers or done < 3 or spent < _TRIAL_SECONDS:
            return True
        return spent / (done - 1) * left < _WORTH_PROCESSES_SECONDS

    for result in begin(function, takewhile(is_short, items)):
        done, first_end = done + 1, first_end or time.monotonic()
        yield result
    try:
        yield from map_in_processes(function, items[done:], _MOST_READERS)
    except BrokenExecutor as error:
        raise UserError(
            f"One of {workers} worker processes was killed, most likely for lack of memory. Free some, or "
            "set OMP_NUM_THREADS to a smaller number of workers, and run the command again."
        ) from error


def map_in_processes(function: Callable[[T], R], items: Iterable[T], most: int = sys.maxsize) -> Iterator[R]:
    """Yields the results in order, from at most so many processes. For work that holds the GIL."""
    if _is_worker or count_cores() == 1 or (isinstance(items, Sized) and len(items) < 2):
        return map(function, items)
    from joblib import Parallel, delayed

    start = {"initializer": _start_worker, "initargs": (os.getpid(),)}
    pool = Parallel(min(count_cores(), most), return_as="generator", max_nbytes=None, **start)
    call = partial(_call_as_parent, Path.cwd(), os.environ.get(_CACHE_VARIABLE, ""), function)
    return pool(map(delayed(call), items))


def single_threaded() -> AbstractContextManager[Any]:
    """Limits BLAS and OpenMP to one thread, so that a result doesn't depend on the number of cores."""
    return _thread_pools().limit(limits=1)


@cache
def _thread_pools() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


def _threaded(function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    threads = min(count_cores(whole_machine=True), _MOST_READERS)
    running: deque[Future[R]] = deque()
    with one_blas_thread(), ThreadPoolExecutor(threads) as pool:
        for item in items:
            running.append(pool.submit(function, item))
            if len(running) > 2 * threads:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()


def _call_as_parent(folder: Path, cache_folder: str, function: Callable[[T], R], item: T) -> R:
    """Workers are reused, and the parent may have changed its folders since they started."""
    os.chdir(folder)
    os.environ[_CACHE_VARIABLE] = cache_folder
    return function(item)


def _start_worker(parent: int) -> None:
    global _is_worker
    _is_worker = True
    os.environ["LOKY_MAX_CPU_COUNT"] = "1"  # so that `count_cores` gives it no pool of readers of its own
    hide_progress()

    # The workers of a killed run would otherwise wait for minutes, holding its output open.
    def exit_with_parent() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    threading.Thread(target=exit_with_parent, daemon=True).start()
