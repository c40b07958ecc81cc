"""Results that can be computed again, kept on disk and shared between processes."""

import io
import os
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from types import ModuleType
from typing import IO, Any, TypeVar

import numpy as np
from filelock import FileLock, Timeout
from platformdirs import user_cache_path

from pdlightning.console import progress
from pdlightning.storage import USER_ID, atomic_write, digest, is_shared, make_private

T = TypeVar("T")
Arrays = Mapping[str, Any]

USERS_SUFFIX = ".used"
_CHECKSUM_BYTES = 4
_recorded: set[tuple[Path, int]] = set()


def cache_root() -> Path:
    """Returns where this user's cache is, without creating it."""
    root = Path(os.environ.get("PDLIGHTNING_CACHE") or user_cache_path("pdlightning"))
    return root / f"user-{USER_ID}" if is_shared(root) else root


def cache_folder(topic: str) -> Path:
    """Returns a folder in the user's cache, which is always safe to delete."""
    root = cache_root()
    make_private(root)  # it holds patient data
    folder = root / topic
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def record_use(entry: Path) -> None:
    """Notes beside a topic's folder that this process uses it, so that `clean` leaves it alone."""
    record, pid = entry.with_suffix(USERS_SUFFIX), os.getpid()
    if (record, pid) not in _recorded or not record.exists():
        with (
            suppress(OSError),
            record.open("a", encoding="ascii") as users,
        ):  # a full disk still has its cache
            users.write(f"{pid}\n")
        _recorded.add((record, pid))


@cache
def code_digest(*modules: ModuleType) -> str:
    """Hashes the source of modules. A package stands for all of its files."""
    files = []
    for module in modules:
        file = Path(str(module.__file__))
        files += sorted(file.parent.rglob("*.py")) if hasattr(module, "__path__") else [file]
    return digest([file.read_text(encoding="utf-8") for file in files])


class Cache:
    """A folder of results that all follow from the same `settings` and the same `code`."""

    def __init__(self, topic: str, *settings: object, code: Sequence[ModuleType]) -> None:
        self.folder = cache_folder(f"{topic}/{digest(settings, code_digest(*code))}")
        record_use(self.folder)

    def lock(self, name: str, timeout: float = -1) -> FileLock:
        """Returns the lock that makes other processes wait while one computes an entry."""
        return FileLock(self.folder / f"{name}.lock", timeout=timeout)

    def load(self, name: str, write: Callable[[Path], object], read: Callable[[Path], T]) -> T:
        """Reads a file, after writing it if it is missing or damaged. A checksum is appended to it."""
        self._ensure(name, write)
        return read(self.folder / name)

    def arrays(self, name: str, compute: Callable[[], Arrays]) -> Arrays:
        """Returns named arrays, after computing them if they are missing."""
        return self.load(f"{name}.npz", partial(_write_arrays, compute), _read_arrays)

    def has_arrays(self, name: str) -> bool:
        """Returns whether named arrays have been computed. They may still be damaged."""
        return (self.folder / f"{name}.npz").exists()

    def fill(self, name: str, compute: Callable[[], Arrays]) -> None:
        """Computes named arrays if they are missing, unless another process is at it."""
        with suppress(Timeout):  # `arrays` will wait for that process
            self._ensure(f"{name}.npz", partial(_write_arrays, compute), timeout=0)

    def all_arrays(self, entries: Mapping[str, Callable[[], Arrays]], description: str) -> Iterator[Arrays]:
        """Yields the arrays of each entry in order. Runs side by side share the work on the missing ones."""
        for name in progress([name for name in entries if not self.has_arrays(name)], description):
            self.fill(name, entries[name])
        return (self.arrays(name, compute) for name, compute in entries.items())

    def put(self, name: str, content: bytes) -> None:
        """Leaves bytes for `take`."""
        (self.folder / name).write_bytes(content + _checksum(io.BytesIO(content), len(content)))

    def take(self, name: str) -> bytes | None:
        """Returns the bytes that `put` left, if they are whole, and removes them."""
        with suppress(FileNotFoundError):
            stored = (self.folder / name).read_bytes()
            (self.folder / name).unlink()
            return stored[:-_CHECKSUM_BYTES] if _has_checksum(io.BytesIO(stored), len(stored)) else None
        return None

    def _ensure(self, name: str, write: Callable[[Path], object], timeout: float = -1) -> None:
        file = self.folder / name
        if not _is_whole(file):
            with self.lock(name, timeout):
                if not _is_whole(file):
                    with atomic_write(file, durable=False) as partial_file:  # the checksum shows a torn one
                        write(partial_file)
                        with partial_file.open("rb+") as stream:
                            stream.write(_checksum(stream, partial_file.stat().st_size))


def _is_whole(file: Path) -> bool:
    with suppress(FileNotFoundError), file.open("rb") as stream:
        return _has_checksum(stream, os.fstat(stream.fileno()).st_size)
    return False


def _has_checksum(stream: IO[bytes], size: int) -> bool:
    return _checksum(stream, size - _CHECKSUM_BYTES) == stream.read()


def _checksum(stream: IO[bytes], size: int) -> bytes:
    """Reads `size` bytes, and returns their CRC."""
    value = 1  # so that a file of zeros doesn't pass
    for left in range(size, 0, -(2**20)):
        value = zlib.crc32(stream.read(min(left, 2**20)), value)
    return value.to_bytes(_CHECKSUM_BYTES)


def _write_arrays(compute: Callable[[], Arrays], file: Path) -> None:
    np.savez(file, **compute())


def _read_arrays(file: Path) -> Arrays:
    with np.load(file) as stored:
        return dict(stored)
