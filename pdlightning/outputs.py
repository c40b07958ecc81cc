"""Files that a command writes where the user says. They replace nothing but an earlier one of their kind."""

import os
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Self

from pdlightning.inference.errors import UserError
from pdlightning.storage import DEFAULT_STORE, atomic_write, embedded_database, tracking_uri, work_folder_in

if TYPE_CHECKING:
    from PIL.Image import Image

_HEAD_BYTES = 65536


@dataclass(frozen=True)
class OutputKind:
    """One kind of file that a command writes, and how an earlier one is recognised."""

    name: str  # for messages, such as "table of predictions"
    recognises: Callable[[Path], bool]

    @classmethod
    def table(cls, name: str, header: str) -> Self:
        """Returns the kind of CSV file whose whole first line matches the regular expression `header`."""
        return cls(name, lambda file: bool(re.match(rf"(?:{header})\r?\n", head_of(file))))

    def check(self, target: Path, inputs: Iterable[Path] = ()) -> Path:
        """Returns the real path to write to, or raises UserError. Call it before the work."""
        return self.check_all([target], inputs)[0]

    def check_all(self, targets: Iterable[Path], inputs: Iterable[Path] = ()) -> list[Path]:
        """Does `check` for several files."""
        read, store = set(map(_identity, inputs)), _parts_of_stores()
        files = []
        for target in targets:
            files.append(real_path(target))
            if cause := self._obstacle(files[-1], read, store):
                raise UserError(f"{target} {cause}. Nothing was written. Choose another name.")
        return files

    def _obstacle(self, file: Path, inputs: set[object], store: set[object]) -> str | None:
        if _identity(file) in inputs:
            return "is one of the inputs"
        if not store.isdisjoint(map(_identity, [file, *file.parents])):
            return "belongs to the store"
        folder = next(parent for parent in [*file.parents, file] if parent.exists())
        if file.is_dir():
            return "is a folder"
        if not folder.is_dir() or not os.access(folder, os.W_OK):
            return f"can't be made, since {folder} is no folder that you may write to"
        # An empty file, such as one from mktemp, holds nothing to lose.
        if file.exists() and not (file.is_file() and (not file.stat().st_size or self.recognises(file))):
            return f"exists, and is not recognised as an earlier {self.name}"
        return None


class PictureKind(OutputKind):
    """A kind of PNG or JPEG file. Its name in the file's comment tells it from an input image."""

    def __init__(self, name: str) -> None:
        super().__init__(name, self._has_comment)

    def save(self, picture: "Image", file: Path) -> None:
        """Writes a picture with the comment: as JPEG if the file's name says so, and else as PNG."""
        from PIL.PngImagePlugin import PngInfo

        text = PngInfo()
        text.add_text("comment", self._comment)
        image_format = "JPEG" if file.suffix.lower() in (".jpg", ".jpeg") else "PNG"
        with atomic_write(file, durable=False) as partial:
            picture.save(partial, image_format, pnginfo=text, comment=self._comment)

    @property
    def _comment(self) -> str:
        return f"pdlightning {self.name}"

    def _has_comment(self, file: Path) -> bool:
        return self._comment in head_of(file)


def check_distinct(target: Path, others: Iterable[Path]) -> None:
    """Raises UserError if one of a command's outputs has the name of another."""
    if real_path(target) in map(real_path, others):
        raise UserError(f"{target} is named for two outputs. Give each its own name.")


def real_path(path: Path) -> Path:
    """Returns the absolute path without `~`, `..` and links."""
    return Path(os.path.realpath(os.path.expanduser(path)))  # noqa: PTH111 - Path's raises for `~name.csv`


def head_of(file: Path) -> str:
    """Returns the start of any file as text."""
    with file.open("rb") as opened:
        return opened.read(_HEAD_BYTES).decode("utf-8-sig", errors="replace")


def _parts_of_stores() -> set[object]:
    """Returns the files and folders of the store in use, and of the one in the working folder."""
    parts = []
    for database in filter(None, map(embedded_database, (tracking_uri(), DEFAULT_STORE))):
        parts += [database.with_name(database.name + suffix) for suffix in ("", "-journal", "-wal", "-shm")]
        parts += [database.with_name(name) for name in ("artifacts", "work", "sweeps.db")]
        parts.append(work_folder_in(database.parent))
    return set(map(_identity, parts))


def _identity(path: Path) -> object:
    """Returns a value that every spelling of a path shares, with its hard links and whatever its case."""
    path = real_path(path)
    try:
        status = path.stat()
    except OSError:
        return path
    return status.st_dev, status.st_ino
