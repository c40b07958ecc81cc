"""Which entries of a folder are inputs."""

import os
import re
import zipfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache, partial
from pathlib import Path
from stat import S_ISREG
from typing import IO, TYPE_CHECKING

from ..errors import InputError
from . import traces
from .formats import HEAD_BYTES, format_of
from .limits import LARGEST_SLICE, MAX_FILES
from .pairs import is_named_as_voxels, pair_of
from .quiet import quiet_decoders

if TYPE_CHECKING:
    from pydicom import Dataset

    from .dicom_kinds import Header

# After a file's name, this stands for the file's whole series, in a folder that holds others too.
SERIES = "#series"
DAMAGED = "it is damaged or cut short"

SYSTEM_FILE = "it is a hidden or system file"
DOCUMENT = "it is a sheet, a note or another document"
ARCHIVE = "it is an archive; unpack it if its files are wanted"

# As in Kaggle's drawings: the person's number and class, then E for a spiral or O for a wave.
DRAWING_NAME = re.compile(r"V(\d+)([HP])([EO])\d", re.I)

_MOST_SLICES = 10_000  # that are held while a folder is searched for its series
_SYSTEM_NAMES = {
    "thumbs.db",
    "ehthumbs.db",
    "desktop.ini",
    "__macosx",
    "dicomdir",
    "$recycle.bin",
    "icon\r",
    "mlruns",
}
_DOCUMENT_NAMES = {"readme", "license", "licence", "changes"}
_DOCUMENTS = (
    *(".csv", ".tsv", ".tsv.gz", ".xlsx", ".xls", ".ods", ".json", ".xml", ".yaml", ".yml"),
    *(".txt", ".md", ".html", ".docx", ".log", ".py", ".ipynb", ".bval", ".bvec", ":zone.identifier"),
    *(".doc", ".rtf", ".odt", ".pptx", ".htm"),
)
_PROGRAMS = (".exe", ".dll", ".inf", ".ini", ".bat", ".lnk")  # such as the viewer on a hospital's disc
_ARCHIVES = (".zip", ".tar", ".tgz", ".tar.gz", ".7z", ".rar")
_NEVER_IN_A_SERIES = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp", ".nii", ".nii.gz", *traces.SUFFIXES)


@dataclass
class Listing:
    """One folder, without its subfolders."""

    folder: Path
    files: list[str] = field(default_factory=list)
    ignored: dict[str, str] = field(default_factory=dict)  # name → why it is no input
    has_subfolders: bool = False


def find_inputs(folder: Path) -> list[Path]:
    """Returns the input files below a folder, and one path for each DICOM series that has several."""
    return sorted(listing.folder / name for listing in walk(folder) for name in inputs_of(listing))


def walk(root: Path) -> Iterator[Listing]:
    """Yields a listing of each folder below the root. It follows links, but never in a cycle."""
    pending: list[tuple[Path, frozenset[str]]] = [(root, frozenset())]
    while pending:
        folder, above = pending.pop()
        real = os.path.realpath(folder)
        if real in above:
            continue
        listing, subfolders = Listing(folder), []
        for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
            reason = why_ignored(entry.name)
            if reason != SYSTEM_FILE and entry.is_dir():
                if os.access(entry.path, os.R_OK | os.X_OK):
                    subfolders.append(entry.name)
                else:
                    listing.ignored[entry.name] = "it is a folder that you may not read"
            elif reason and not _is_input_after_all(entry, reason):
                listing.ignored[entry.name] = reason
            else:
                listing.files.append(entry.name)
        listing.has_subfolders = bool(subfolders)
        yield listing
        pending += [(folder / name, above | {real}) for name in reversed(subfolders)]


def why_ignored(name: str) -> str | None:
    """Returns why a file with this name is no input, or None if it may be one."""
    name = name.lower()
    if name.startswith((".", "~$")) or name in _SYSTEM_NAMES:
        return SYSTEM_FILE
    if name.endswith(_DOCUMENTS) or name.partition(".")[0] in _DOCUMENT_NAMES:
        return DOCUMENT
    if name.endswith(".pdf"):
        return "it is a PDF; if it holds a drawing, export that page as PNG"
    if name.endswith(_PROGRAMS):
        return "it is part of a program"
    return ARCHIVE if name.endswith(_ARCHIVES) else None


def inputs_of(listing: Listing) -> dict[str, list[str]]:
    """Returns the names of a folder's inputs, each with its files.

    The name "" is the folder itself, and stands for the series that reading the folder gives.
    """
    inputs = {name: [name] for name in listing.files}
    if len(inputs) == 1:
        return inputs
    for name in filter(is_named_as_voxels, listing.files):
        if pair := pair_of(listing.folder / name):
            inputs[name] += [path.name for path in (pair.header, pair.matrix) if path]
    others = {other.lower() for files in inputs.values() for other in files[1:]}
    inputs = {name: files for name, files in inputs.items() if name.lower() not in others}
    if headers := dicom_headers(listing.folder / name for name in inputs):
        from .dicom_kinds import choose_series, group_series, is_functional

        chosen: list[Path] = []
        with suppress(InputError):
            chosen = choose_series(headers)
        if chosen and listing.has_subfolders and not is_functional(map(headers.__getitem__, chosen)):
            chosen = []  # reading the folder would look for the scan below it
        for paths in group_series(headers):
            if len(paths) > 1:
                files = [inputs.pop(path.name)[0] for path in paths]
                inputs["" if paths == chosen else files[0] + SERIES] = files
    return inputs


def dicom_headers(
    paths: Iterable[Path], slices: "dict[Path, Dataset | None] | None" = None
) -> "dict[Path, Header]":
    """Returns the headers of those files that are DICOM. One that can't be read has the problem DAMAGED.

    Small files are put into `slices` with their pixels, so that reading the series need not parse them again.
    """
    headers = {}
    for path in paths:
        with suppress(OSError, ModuleNotFoundError):  # reading it alone will give the cause
            if path.name.lower().endswith(_NEVER_IN_A_SERIES) or not S_ISREG((status := path.stat()).st_mode):
                continue
            if slices is not None and status.st_size < LARGEST_SLICE and len(slices) < _MOST_SLICES:
                headers[path], slices[path] = _parsed(path, header_only=False)
            else:
                stamp = status.st_size, status.st_mtime_ns, status.st_ctime_ns
                headers[path] = _header(path.absolute(), *stamp)
    return {path: header for path, header in headers.items() if header}


def members_of(archive: zipfile.ZipFile) -> list[zipfile.ZipInfo]:
    """Returns the files of a zip archive that may be inputs."""
    return [
        member
        for member in archive.infolist()
        if not member.is_dir()
        and (
            not (reason := why_ignored(member.filename.rpartition("/")[2]))
            or (reason == DOCUMENT and _holds_trace(member.filename, partial(archive.open, member)))
        )
    ]


def _is_input_after_all(entry: os.DirEntry[str], reason: str) -> bool:
    """Looks inside a file that its name would leave out."""
    if reason == DOCUMENT:
        return entry.is_file() and _holds_trace(entry.name, lambda: Path(entry.path).open("rb"))
    return reason == ARCHIVE and _is_zipped_dicom(entry.path)


def _holds_trace(name: str, open_file: Callable[[], IO[bytes]]) -> bool:
    if name.lower().endswith(traces.SUFFIXES):
        with suppress(OSError), open_file() as file:
            return traces.is_trace(file.read(HEAD_BYTES))
    return False


@lru_cache(MAX_FILES)  # a folder's headers are needed again for each of its series
def _header(path: Path, *stamp: int) -> "Header | None":
    return _parsed(path, header_only=True)[0]


def _parsed(path: Path, header_only: bool) -> "tuple[Header | None, Dataset | None]":
    with path.open("rb") as file:
        if format_of(file.read(HEAD_BYTES)) != "dicom":
            return None, None
        from .dicom import read_dataset
        from .dicom_kinds import Header

        file.seek(0)
        with suppress(Exception), quiet_decoders():
            return Header.of(dataset := read_dataset(file, header_only)), dataset
        return Header(DAMAGED), None


def _is_zipped_dicom(path: str) -> bool:
    with suppress(Exception), zipfile.ZipFile(path) as archive, archive.open(members_of(archive)[0]) as first:
        return format_of(first.read(HEAD_BYTES)) == "dicom"
    return False
