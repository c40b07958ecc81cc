"""Fills a folder with phantoms, and replaces nothing but untouched phantoms from before."""

import json
import shutil
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pdlightning.inference.errors import UserError

MANIFEST = ".phantoms.json"
_UNFINISHED = ".unfinished-phantoms"
_DISPOSABLE = {MANIFEST, ".DS_Store", "Thumbs.db"}


@contextmanager
def staged_folder(out: Path) -> Iterator[Path]:
    """Yields an empty folder. Its content becomes that of `out` once the block has succeeded."""
    if out.exists() and not out.is_dir():
        raise UserError(f"{out} is a file. Give a new or empty folder.")
    _check_replaceable(out)
    unfinished = out / _UNFINISHED
    shutil.rmtree(unfinished, ignore_errors=True)
    unfinished.mkdir(parents=True)
    try:
        yield unfinished
        files = {name: _checksum(unfinished / name) for name in sorted(_files_in(unfinished))}
        (unfinished / MANIFEST).write_text(json.dumps({"format": 1, "files": files}), encoding="utf-8")
        _check_replaceable(out)
        for old in set(out.iterdir()) - {unfinished}:
            shutil.rmtree(old) if old.is_dir() else old.unlink()
        for new in sorted(unfinished.iterdir()):
            new.rename(out / new.name)
    finally:
        shutil.rmtree(unfinished, ignore_errors=True)


def _check_replaceable(out: Path) -> None:
    written = {}
    with suppress(OSError, ValueError, KeyError):
        written = json.loads((out / MANIFEST).read_bytes())["files"]
    for name in _files_in(out):
        if name not in written or (out / name).is_symlink() or written[name] != _checksum(out / name):
            raise UserError(f"{out} holds other files, such as {name}. Give a new or empty folder.")


def _files_in(folder: Path) -> Iterator[str]:
    for path in folder.rglob("*"):
        name = path.relative_to(folder)
        if (
            (path.is_symlink() or not path.is_dir())
            and path.name not in _DISPOSABLE
            and name.parts[0] != _UNFINISHED
        ):
            yield name.as_posix()


def _checksum(file: Path) -> int:
    return zlib.crc32(file.read_bytes())
