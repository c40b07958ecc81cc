"""Changes to the whole process that last for one block only, since the process may be the user's."""

import gc
import logging
import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager

RARE_COLLECTIONS = 100_000  # new objects between two searches for garbage


@contextmanager
def restored_environment(*names: str) -> Iterator[None]:
    """Undoes whatever the block does to these environment variables."""
    with ExitStack() as undo:
        for name in names:
            if name in os.environ:
                undo.callback(os.environ.update, {name: os.environ[name]})
            undo.callback(os.environ.pop, name, None)
        yield


@contextmanager
def environment_defaults(defaults: Mapping[str, str]) -> Iterator[None]:
    """Sets the variables that have no value yet, so a nested block or a second thread changes nothing."""
    with ExitStack() as undo:
        for name in defaults.keys() - os.environ.keys():
            os.environ[name] = defaults[name]
            undo.callback(os.environ.pop, name, None)
        yield


@contextmanager
def quiet_loggers(*names: str, level: int = logging.ERROR) -> Iterator[None]:
    """Raises these loggers to the level, unless they are there already."""
    with ExitStack() as undo:
        for logger in map(logging.getLogger, names):
            if (before := logger.level) < level:
                logger.setLevel(level)
                undo.callback(logger.setLevel, before)
        yield


@contextmanager
def rare_collections() -> Iterator[None]:
    """Searches for garbage less often. Importing torch and MLflow makes a million lasting objects."""
    with ExitStack() as undo:
        if 0 < (before := gc.get_threshold())[0] < RARE_COLLECTIONS:
            gc.set_threshold(RARE_COLLECTIONS)
            undo.callback(gc.set_threshold, *before)
        yield
