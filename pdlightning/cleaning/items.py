"""What takes room, and ways to measure and delete files that never follow a link."""

import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum
from pathlib import Path


class Use(Enum):
    """What the room is used for, in the order of the table."""

    OLD_CACHE = "Old caches"
    CHECKPOINT = "Checkpoints of finished runs"
    DELETED = "Files of deleted runs"
    OTHERS = "Other users' checkpoints and deleted runs"
    CACHE = "Caches in recent use"
    NEEDED_CHECKPOINT = "Checkpoints that runs still need"
    NEEDED_DELETED = "Deleted runs that are still needed"
    UNDELIVERED = "Undelivered results"
    REGISTERED = "Registered models"
    MODEL = "Other models"
    REST = "Results, figures and the database"


@dataclass(frozen=True)
class Item:
    """One cache, checkpoint, model or run's files."""

    use: Use
    size: int
    free: Callable[[], bool] | None = None  # deletes it, unless it has just come into use; says which


def files_below(folder: Path | str, prefix: str = "") -> dict[str, os.stat_result]:
    """Returns the plain files below a folder, by relative path. Links are neither listed nor followed."""
    found: dict[str, os.stat_result] = {}
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            with suppress(OSError):  # another process may be deleting it
                if entry.is_dir(follow_symlinks=False):
                    found |= files_below(entry.path, f"{prefix}{entry.name}/")
                elif entry.is_file(follow_symlinks=False):
                    found[prefix + entry.name] = entry.stat(follow_symlinks=False)
    return found


def delete_files(folder: Path, names: Iterable[str]) -> None:
    """Deletes these files, and the folders below `folder` that this leaves empty."""
    for name in names:
        (folder / name).unlink(missing_ok=True)
        with suppress(OSError):
            for parent in Path(name).parents[:-1]:
                (folder / parent).rmdir()
