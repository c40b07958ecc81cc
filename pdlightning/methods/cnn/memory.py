"""Frees a fit when it ends. Lightning's objects refer to each other, and hold five times the weights."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_FROZEN_BY_PYTHON = 10_000  # 3.12 freezes a few hundred objects by itself
_last_block_failed = False


@contextmanager
def collecting_garbage() -> Iterator[None]:
    """Collects the reference cycles that the block leaves."""
    global _last_block_failed
    # Searching the libraries' objects too takes half a second, so older objects are set aside. Not if the
    # process has done so itself, nor after a failure, whose traceback kept its fit from being collected.
    sets_aside = not _last_block_failed and gc.get_freeze_count() < _FROZEN_BY_PYTHON
    if sets_aside:
        gc.freeze()
    _last_block_failed = True
    try:
        yield
        _last_block_failed = False
    finally:
        gc.collect()
        if sets_aside:
            gc.unfreeze()
