"""Where things are kept on disk, their content keys, and writes that a kill can't tear."""

import hashlib
import json
import os
import stat
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import urlparse
from urllib.request import url2pathname

DEFAULT_STORE = "mlruns"
USER_ID = os.getuid() if hasattr(os, "getuid") else 0  # on Windows, every file's owner is 0


def tracking_uri() -> str:
    """Returns MLFLOW_TRACKING_URI, or else the store in the working folder."""
    return os.environ.get("MLFLOW_TRACKING_URI", "").strip() or DEFAULT_STORE


def embedded_database(uri: str) -> Path | None:
    """Returns the SQLite file of the store at this URI, or None if the store is a server."""
    if uri.startswith("sqlite:///"):
        return Path(uri.removeprefix("sqlite:///")).resolve()
    return local_path(uri).resolve() / "mlflow.db" if uri.startswith("file:") or "://" not in uri else None


def local_path(uri: str) -> Path:
    """Converts a `file:` URI or a path to a Path."""
    return Path(url2pathname(urlparse(uri).path) if uri.startswith("file:") else uri)


def is_shared(folder: Path) -> bool:
    """Returns whether a folder exists, and is another user's or, like /tmp, meant for everyone."""
    status = folder.stat() if folder.exists() else None
    return bool(status and (status.st_uid != USER_ID or status.st_mode & stat.S_ISVTX))


def make_private(folder: Path) -> None:
    """Creates a folder that only its owner can enter, or narrows an existing one to that."""
    folder.mkdir(0o700, parents=True, exist_ok=True)
    if (mode := folder.stat().st_mode) & 0o077:
        with suppress(PermissionError):  # some network and USB drives have no modes
            folder.chmod(stat.S_IMODE(mode) & ~0o077)


def work_folder_in(store_folder: Path) -> Path:
    """Returns this user's folder for undelivered results. Each member of a team that shares it has one."""
    folder = store_folder / "work"
    return store_folder / f"work-{USER_ID}" if is_shared(folder) else folder


def digest(*parts: object) -> str:
    """Returns a short, stable hash of JSON-like values."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()[:16]


@contextmanager
def atomic_write(target: Path, durable: bool = True) -> Iterator[Path]:
    """Yields a path beside `target`, which takes its place once the block has succeeded."""
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(f".{uuid.uuid4().hex[:8]}.partial{target.suffix}")
    try:
        yield partial
        if durable:
            with partial.open("rb+") as file:
                os.fsync(file.fileno())
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)
