"""One input of a dataset, on its way to becoming a sample."""

import re
import unicodedata
from dataclasses import dataclass
from enum import StrEnum, auto
from pathlib import Path

from pdlightning.data.index import Facts
from pdlightning.data.sheets import SheetRow

_NO_ROW = SheetRow(0, "")


class Source(StrEnum):
    """Where a subject's ID can come from."""

    SHEET = auto()
    HEADER = auto()  # PatientID
    PATH = auto()  # the place that a published layout or `data.subject_pattern` gives
    FOLDER = auto()
    NAME = auto()


@dataclass(slots=True, eq=False)
class Entry:
    """One file or DICOM series, with what its path, its content and the label sheet say about it."""

    path: Path
    parts: tuple[str, ...]  # of its file's path below the root; for a series, of its first file
    facts: Facts
    label: str = ""
    subject: str = ""  # the ID that the path gives; no ID ever reaches a run
    listed_subject: str = ""  # the ID that a sheet gives
    scan_id: str = ""  # a sheet's key that its files share, which is no proof of a person
    row: SheetRow = _NO_ROW
    kind: str = ""
    source: str = ""  # its folder's name, in a root that holds several datasets
    part: str = ""  # train, val or test, in a split that came with the data
    problem: str = ""  # why it is left out

    @property
    def id(self) -> str:
        """The subject's ID from the sheet, or else from the path."""
        return self.listed_subject or self.subject


def id_key(text: str) -> str:
    """Normalises an ID against what spreadsheets add or drop: "sub-007", "007" and "7.0" are the same."""
    key = unicodedata.normalize("NFC", text).strip().lstrip("'").casefold().removeprefix("sub-")
    number = re.fullmatch(r"0*(\d+)([.,]0)?", key)
    return number[1] if number else key


def stem(name: str) -> str:
    """Returns a file's name without a known extension. Other dots stay: they are common in IDs."""
    return re.sub(
        r"\.((nii|img|hdr)(\.gz)?|dcm|ima|png|jpe?g|tiff?|bmp|gif|webp|zip|txt|[ct]sv)$", "", name, flags=re.I
    )
