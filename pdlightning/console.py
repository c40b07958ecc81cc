"""Notices and progress, on standard error. Standard output is kept for results."""

import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sized
from contextlib import contextmanager
from typing import TypeVar

T = TypeVar("T")

_SECONDS_BETWEEN_LOG_LINES = 10
_bar_is_taken = False
_said: set[str] | None = None


def notice(message: str) -> None:
    """Prints a message on standard error."""
    if _said is not None:
        if message in _said:
            return
        _said.add(message)
    print(message, file=sys.stderr, flush=True)


@contextmanager
def notices_once(said: Iterable[str] = ()) -> Iterator[set[str]]:
    """Prints no notice twice within the block, nor any in `said`. Yields all that have been said."""
    global _said
    before, _said = _said, set(said)
    try:
        yield _said
    finally:
        _said = before


def hide_progress() -> None:
    """Switches progress off in a worker process, whose parent shows it."""
    global _bar_is_taken
    _bar_is_taken = True


def printable(text: object) -> str:
    """Replaces unprintable characters by `?`, so that a file's or run's name can't steer the terminal."""
    return "".join(character if character.isprintable() else "?" for character in str(text))


def counted(count: int, noun: str) -> str:
    """Returns a count with its noun, such as "1 file" or "1,200 files"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


@contextmanager
def progress_bar(description: str, total: int | None, done: int = 0) -> Iterator[Callable[..., None]]:
    """Yields `advance(detail="")`. A terminal gets a bar, and a log file an occasional line."""
    global _bar_is_taken
    if _bar_is_taken or not sys.stderr.isatty():
        yield _log_lines(description, total, done, silent=_bar_is_taken)
        return

    from rich import progress as bars
    from rich.console import Console

    columns = (
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.MofNCompleteColumn(),
        bars.TimeRemainingColumn(),
        bars.TextColumn("{task.fields[detail]}", markup=False),
    )
    _bar_is_taken = True
    try:
        with bars.Progress(
            *columns, console=Console(stderr=True), transient=True, refresh_per_second=4
        ) as bar:
            task = bar.add_task(description, total=total, completed=done, detail="")
            yield lambda detail="": bar.update(task, advance=1, detail=detail)
    finally:
        _bar_is_taken = False


def progress(items: Iterable[T], description: str, total: int | None = None) -> Iterator[T]:
    """Yields the items while showing progress. `total` is for items that have no length."""
    with progress_bar(description, len(items) if isinstance(items, Sized) else total) as advance:
        for item in items:
            yield item
            advance()


def _log_lines(description: str, total: int | None, done: int, silent: bool) -> Callable[..., None]:
    last_line = time.monotonic()

    def advance(detail: str = "") -> None:
        nonlocal done, last_line
        done += 1
        if not silent and time.monotonic() - last_line >= _SECONDS_BETWEEN_LOG_LINES:
            last_line = time.monotonic()
            notice(f"{description}: {done}/{total or '?'} {detail}".rstrip())

    return advance
