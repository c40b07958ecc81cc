"""The digest of a stored model's files. Weights with a hole in them still load, and answer wrongly."""

import hashlib
from pathlib import Path

from .errors import UserError

CONTENT = "artifacts/model"
CARD = "card.md"


def check_digest(folder: Path, expected: str, name: str) -> None:
    """Raises UserError unless the model's files are those that gave the digest."""
    if not (folder / CARD).is_file() or content_digest(folder) != expected:
        raise UserError(
            f"The files of the model {name} have changed since it was saved, so its answers would be wrong. "
            "Restore them from a copy, or train it again."
        )


def content_digest(folder: Path) -> str:
    """Returns the hash of a written model's weights, code and card."""
    parts = folder_digest(folder / CONTENT, "*"), folder_digest(folder / "code", "*.py")
    return hashlib.sha256(" ".join(parts).encode() + (folder / CARD).read_bytes()).hexdigest()[:32]


def folder_digest(folder: Path, pattern: str) -> str:
    """Returns the hash of the names and contents of the files that match the pattern."""
    content = hashlib.sha256()
    for path in sorted(folder.rglob(pattern)):
        # Python leaves bytecode beside the code that it imports, and a file manager hidden files.
        if path.is_file() and path.parent.name != "__pycache__" and not path.name.startswith("."):
            with path.open("rb") as file:
                content.update(path.relative_to(folder).as_posix().encode())
                content.update(hashlib.file_digest(file, "sha256").digest())
    return content.hexdigest()
