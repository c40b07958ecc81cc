"""The cache's entries. PDLIGHTNING_CACHE may name any folder, so our files are known by their whole path."""

import os
import re
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

import psutil

from pdlightning.cache import USERS_SUFFIX, cache_root
from pdlightning.cleaning.items import Item, Use, delete_files, files_below
from pdlightning.inference.integrity import CONTENT

# Of earlier versions, which left no record of their use. `sheets` and `locks` are small, and stay.
_TOPICS = (
    "aligned",
    "alignments",
    "census",
    "census-trials",
    "dry-runs",
    "features",
    "images",
    "index",
    "ink",
)
_KEY = "[0-9a-f]{16}"
_INDEX = r"\.sqlite(-journal|-wal|-shm)?"
_ENTRY_FILE = re.compile(
    rf"([0-9a-f]{{16,}}(-[0-9a-f]+)*(\.np[yz])?|passed\.npz|index{_INDEX}|images\.npy|backgrounds\.json|lock)"
    r"(\.lock)?|\.[0-9a-f]{8}\.partial(\.\w+)?"
)
_BESIDE_ENTRIES = re.compile(
    rf"[\w-]+/{_KEY}(\.lock|\{USERS_SUFFIX})|models/{_KEY}\.digest|census(-trials)?/{_KEY}\.npz|index/{_KEY}{_INDEX}"
)
_COMPILED = re.compile(r"numba/[^/]+_[0-9a-f]{40}/[^/]+\.nb[ic]")


def cache_items(days: float) -> Iterator[Item]:
    """Yields each entry of the cache. It is old if nothing has used it for that many days."""
    root = cache_root()
    topics = {*_TOPICS, "models", "numba", *(record.parent.name for record in _records(root))}
    for topic in sorted(topic for topic in topics if not (root / topic).is_symlink()):
        entries = defaultdict[str, dict[str, os.stat_result]](dict)
        for name, status in files_below(root / topic).items():
            if _is_ours(root, f"{topic}/{name}"):
                entries[f"{topic}/{re.split('[./]', name)[0]}"][f"{topic}/{name}"] = status
        for entry, files in entries.items():
            size, record = sum(status.st_size for status in files.values()), root / f"{entry}{USERS_SUFFIX}"
            # Where a record says when it was used, a backup or a virus scan doesn't count as a use.
            used = [s.st_mtime if record.exists() else max(s.st_mtime, s.st_atime) for s in files.values()]
            if max(used) > time.time() - days * 86400 or _is_in_use(record):
                yield Item(Use.CACHE, size)
            else:
                yield Item(Use.OLD_CACHE, size, partial(_free, root, record, list(files)))


def _records(root: Path) -> list[Path]:
    return [file for file in root.glob(f"*/*{USERS_SUFFIX}") if re.fullmatch(_KEY, file.stem)]


def _is_ours(root: Path, name: str) -> bool:
    topic, entry, *inside = name.split("/", 2)
    if not inside:
        return bool(_BESIDE_ENTRIES.fullmatch(name))
    if topic == "numba":
        return bool(_COMPILED.fullmatch(name))
    if not re.fullmatch(_KEY, entry):
        return False
    if topic == "models":  # a download from a server
        return (root / topic / entry / CONTENT / "model.json").exists()
    return bool(_ENTRY_FILE.fullmatch(inside[0]))


def _is_in_use(record: Path) -> bool:
    """Returns whether another process that has used the entry is still running."""
    with suppress(FileNotFoundError):
        last_use = record.stat().st_mtime
        for pid in set(map(int, re.findall(rb"^\d{1,9}$", record.read_bytes(), re.M))) - {os.getpid()}:
            with suppress(psutil.Error):  # a process that began after the last use only has the same number
                process = psutil.Process(pid)
                if process.create_time() <= last_use + 1 and process.status() != psutil.STATUS_ZOMBIE:
                    return True
    return False


def _free(root: Path, record: Path, files: list[str]) -> bool:
    if _is_in_use(record):
        return False
    delete_files(root, files)
    return True
