"""Where things are kept on disk, their content keys, and writes that a kill can't tear."""

import hashlib
import json
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlparse
from urllib.request import url2pathname

DEFAULT_STORE = "mlruns"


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
