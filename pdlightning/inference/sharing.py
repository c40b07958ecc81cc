"""Lets the members of an ensemble decode, align and trace one input only once between them."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import wraps
from typing import Any, TypeVar

T = TypeVar("T")
R = TypeVar("R")

# Each function's last argument and result. Earlier ones are dropped: a person's photos would fill the memory.
_results: ContextVar[dict[object, tuple[Any, Any]] | None] = ContextVar("results", default=None)


@contextmanager
def sharing_results() -> Iterator[None]:
    """Within the block and its thread, a `shared` function doesn't run again for the same object."""
    outer = _results.get()
    token = _results.set({} if outer is None else outer)
    try:
        yield
    finally:
        _results.reset(token)


def shared(function: Callable[[T], R]) -> Callable[[T], R]:
    """Marks a function of one argument, whose result no caller changes, for `sharing_results`."""

    @wraps(function)
    def call(argument: T) -> R:
        if (results := _results.get()) is None:
            return function(argument)
        if function not in results or results[function][0] is not argument:
            results[function] = argument, function(argument)
        return results[function][1]

    return call
