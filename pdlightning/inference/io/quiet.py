"""Keeps the decoders' warnings from the user. They name no file, and what matters becomes an InputError."""

import logging
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any


class _Decoding(threading.local):
    """Filters the warnings and log records of those threads that are decoding."""

    depth = 0

    def match(self, message: str) -> bool:
        """Returns whether to drop a warning. It stands where a warning filter has a regular expression."""
        return self.depth > 0

    def filter(self, record: logging.LogRecord) -> bool:
        """Returns whether to keep a log record."""
        return self.depth == 0


_decoding, _lock, _undo = _Decoding(), threading.Lock(), ExitStack()
_blocks = 0


@contextmanager
def quiet_decoders() -> Iterator[None]:
    """Drops this thread's warnings. Unlike `warnings.catch_warnings`, it is safe in several at once."""
    global _blocks
    with _lock:
        if not _blocks:
            _add_filters()
        _blocks += 1
    _decoding.depth += 1
    try:
        yield
    finally:
        _decoding.depth -= 1
        with _lock:
            _blocks -= 1
            if not _blocks:
                _undo.close()


def _add_filters() -> None:
    filters: Any = warnings.filters
    entry = ("ignore", _decoding, Warning, None, 0)
    filters.insert(0, entry)
    _undo.callback(lambda: entry in filters and filters.remove(entry))
    for logger in map(logging.getLogger, ("pydicom", "nibabel.global")):
        logger.addFilter(_decoding)
        _undo.callback(logger.removeFilter, _decoding)
