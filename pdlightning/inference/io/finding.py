"""Which entries of a folder are inputs."""

import os
import re
import zipfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from .formats import HEAD_BYTES, format_of

SYSTEM_FILE = "it is a hidden or system file"
DOCUMENT = "it is a sheet, a note or another document"
ARCHIVE = "it is an archive; unpack it if its files are wanted"

# As in Kaggle's drawings: the person's number and class, then E for a spiral or O for a wave.
DRAWING_NAME = re.compile(r"V(\d+)([HP])([EO])\d", re.I)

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
)
_ARCHIVES = (".zip", ".tar", ".tgz", ".tar.gz", ".7z", ".rar")
_NEVER_IN_A_SERIES = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp", ".nii", ".nii.gz")


@dataclass
class Listing:
    """One folder, without its subfolders."""

    folder: Path
    files: list[str] = field(default_factory=list)
    ignored: dict[str, str] = field(default_factory=dict)  # name → why it is no input


def find_inputs(folder: Path) -> list[Path]:
    """Returns the input files below a folder, and the folder of each DICOM series that has several."""
    return sorted(listing.folder / name for listing in walk(folder) for name in input_names(listing))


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
            elif reason and not (reason == ARCHIVE and _is_zipped_dicom(entry.path)):
                listing.ignored[entry.name] = reason
            else:
                listing.files.append(entry.name)
        yield listing
        pending += [(folder / name, above | {real}) for name in reversed(subfolders)]


def why_ignored(name: str) -> str | None:
    """Returns why a file with this name is no input, or None if it may be one."""
    name = name.lower()
    if name.startswith((".", "~$")) or name in _SYSTEM_NAMES:
        return SYSTEM_FILE
    if name.endswith(_DOCUMENTS) or name.partition(".")[0] in _DOCUMENT_NAMES:
        return DOCUMENT
    return ARCHIVE if name.endswith(_ARCHIVES) else None


def input_names(listing: Listing) -> list[str]:
    """Returns the names of the files that stand alone, and "" for the folder itself if it holds a series."""
    series: dict[str | None, list[str]] = defaultdict(list)
    for name in listing.files:
        is_alone = len(listing.files) == 1 or name.lower().endswith(_NEVER_IN_A_SERIES)
        series[None if is_alone else _series_of(listing.folder / name)].append(name)
    alone = [name for key, names in series.items() if key is None or len(names) == 1 for name in names]
    return alone + [""] * (len(alone) < len(listing.files))


def is_dicom(path: Path) -> bool:
    """Returns whether a path is a file that starts as DICOM does."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return format_of(file.read(HEAD_BYTES)) == "dicom"


def members_of(archive: zipfile.ZipFile) -> list[zipfile.ZipInfo]:
    """Returns the files of a zip archive that may be inputs."""
    return [
        member
        for member in archive.infolist()
        if not member.is_dir() and not why_ignored(member.filename.rpartition("/")[2])
    ]


def _series_of(path: Path) -> str | None:
    # A file that can't be read stands alone, and reading it will give the cause.
    with suppress(Exception):
        if is_dicom(path):
            from .dicom import read_dataset, series_of

            with path.open("rb") as file:
                return series_of(read_dataset(file, header_only=True))
    return None


def _is_zipped_dicom(path: str) -> bool:
    with suppress(Exception), zipfile.ZipFile(path) as archive, archive.open(members_of(archive)[0]) as first:
        return format_of(first.read(HEAD_BYTES)) == "dicom"
    return False
