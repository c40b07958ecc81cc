"""Spreads many small fits over the cores."""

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


def one_thread() -> Any:
    """The matrices are small, and a result must not depend on the number of cores."""
    return _thread_pools().limit(limits=1)


def on_all_cores(work: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """In order, and only a few items ahead. Processes, as small fits spend their time in Python."""
    return Parallel(usable_cores(), return_as="generator", max_nbytes=None)(map(delayed(work), items))
