"""Numba's settings for this package."""

from collections.abc import Callable
from typing import TypeVar, cast

from numba import njit

F = TypeVar("F", bound=Callable[..., object])

# A registered model's copy of this package lies in the store, and Numba's cache is a pickle beside the code.
_IS_INSTALLED = __name__.startswith("pdlightning.")


def compiled(function: F) -> F:
    """Compiles a function to run without the GIL, in plain threads: Numba's own pool isn't thread-safe."""
    return cast(F, njit(function, nogil=True, cache=_IS_INSTALLED))
