"""Reads the subjects of files that need no labels, for a model's answers. No pixels are decoded.

Training joins files by every reading, since parting a person is the greater danger there. An answer must not
join two people, so here each file takes its ID from the surest source alone.
"""

import os
import re
import unicodedata
import zipfile
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import IO

from pdlightning.console import counted, notice, printable
from pdlightning.data.classes import is_known
from pdlightning.data.columns import MANY, Column
from pdlightning.data.entries import Entry, Source, id_key, stem
from pdlightning.data.guess import guess_subjects
from pdlightning.data.index import Facts
from pdlightning.data.layouts import apply_layout, read_path
from pdlightning.data.names import YEAR, Kind, read_fields, words_of
from pdlightning.data.sheet_labels import label_by_sheet
from pdlightning.data.sheets import SUFFIXES, read_sheet
from pdlightning.data.subjects import MOST_IDS_OF_A_PERSON, PLACEHOLDER
from pdlightning.inference.errors import UserError
from pdlightning.inference.forms import InputForm
from pdlightning.inference.io.finding import DOCUMENT, SERIES, inputs_of, members_of, walk
from pdlightning.inference.io.formats import HEAD_BYTES, format_of
from pdlightning.inference.io.quiet import quiet_decoders

_OF_IDS = (Kind.CASE, Kind.CODE, Kind.NUMBER, Kind.PERSON, Kind.PREFIXED, Kind.WORDS)
_LIKE_AN_ID = re.compile(rf"(?<!\d)(?!{YEAR}(\d{{4}})?(?!\d))\d{{4,}}")  # and like no year or date
_MOST_SCANS = 20  # of one person. A name that more have is a site's, or an anonymiser's


def identify(
    given: Sequence[Path], files: Sequence[Path], pattern: str | None = None, sheet: Path | None = None
) -> list[str]:
    """Returns the subject's ID, or "", for each of the files that were found in the given paths."""
    if not files:
        return []
    folders = [_absolute(path) if path.is_dir() else _absolute(path).parent for path in given]
    root = Path(*os.path.commonprefix([folder.parts for folder in folders]))  # noqa: RUF071 - of any drives
    entries = [_entry(_absolute(file), root) for file in files]
    if pattern is not None:
        return _by_pattern(entries, root, pattern)
    for entry in entries:
        read_path(entry, root, None)
    layout = apply_layout(entries, None, has_sheet=False)
    in_layout = {entry: entry.subject for entry in entries} if layout.is_sure(entries) else {}
    guessed = _guessed([entry for entry in entries if not in_layout.get(entry)])
    if sheet:
        _read_sheet(sheet, entries, root, root)
    else:
        for folder in filter(Path.is_dir, given):
            _read_sheets_in(_absolute(folder), entries, root)
    in_headers = _telling_patient_ids(entries, guessed)
    if names := {
        name for entry, name in guessed.items() if not (entry.listed_subject or entry in in_headers)
    }:
        notice(f"Took {counted(len(names), 'subject')} from the paths, such as {printable(min(names))}.")
    spellings: dict[str, str] = {}  # a sheet may write 7 for the header's 007
    ids = [
        entry.listed_subject
        or in_layout.get(entry)
        or in_headers.get(entry)
        or _name_of_collection(entry)
        or guessed.get(entry, "")
        for entry in entries
    ]
    return [spellings.setdefault(id_key(text), text) if text else "" for text in ids]


def _absolute(path: Path) -> Path:
    return Path(os.path.abspath(path))  # noqa: PTH100 - Path's keeps `..`, and `resolve` follows links


def _entry(path: Path, root: Path) -> Entry:
    file, patient_id = path.with_name(path.name.removesuffix(SERIES)), None
    with suppress(Exception), quiet_decoders():  # the model will say what is wrong with the file
        if path.is_dir() and (series := inputs_of(next(walk(path))).get("")):
            file = path / series[0]
        if file.is_file():
            with file.open("rb") as stream:
                patient_id = _patient_id(stream)
    is_scan = patient_id is not None or ".nii" in file.name.lower()
    facts = Facts(str(path), (1,) * (3 if is_scan else 2), patient_id=patient_id or "")
    parts = file.parts[len(root.parts) :] or (file.name,)
    return Entry(path, parts, facts, label=next(filter(is_known, parts[:-1]), ""))


def _patient_id(stream: IO[bytes]) -> str | None:
    """Returns the PatientID of a DICOM file or of a zipped series, and None for any other file."""
    file_format = format_of(stream.read(HEAD_BYTES))
    stream.seek(0)
    if file_format == "zip":
        with zipfile.ZipFile(stream) as archive, archive.open(members_of(archive)[0]) as first:
            return _patient_id(first)
    if file_format != "dicom":
        return None
    from pdlightning.inference.io.dicom import read_dataset

    return str(read_dataset(stream, header_only=True).get("PatientID") or "").strip()


def _by_pattern(entries: Sequence[Entry], root: Path, pattern: str) -> list[str]:
    try:
        re.compile(pattern)
    except re.error as error:
        raise UserError(f"--subject-pattern is not a regular expression ({error}).") from None
    for entry in entries:
        read_path(entry, root, pattern)
    if not any(entry.subject for entry in entries):
        raise UserError(f"--subject-pattern matches no path, such as {'/'.join(entries[0].parts)!r}.")
    return [entry.subject for entry in entries]


def _read_sheets_in(folder: Path, entries: Sequence[Entry], root: Path) -> None:
    """Reads the folder's sheets. Nobody has named them, so one that doesn't fit is passed over."""
    for name, reason in next(walk(folder)).ignored.items():
        if reason == DOCUMENT and name.lower().endswith(SUFFIXES):
            own = [entry for entry in entries if entry.path.is_relative_to(folder)]
            with suppress(UserError, OSError):
                _read_sheet(folder / name, own, folder, root)


def _read_sheet(file: Path, entries: Sequence[Entry], folder: Path, root: Path) -> None:
    """Fills in `listed_subject` from a sheet of the files in `folder`, which lies in the root."""
    sheet = read_sheet(file, needs_labels=False)
    if "subject" not in sheet.headings:
        raise UserError(f"{file} has no column of subjects. Name one `subject`.")
    # This command's own table repeats what was read before, and a run's tables hold pseudonyms.
    if "prediction" in sheet.rows[0].cells or re.fullmatch("a[0-9a-f]{15}", sheet.rows[0].subject):
        raise UserError(
            f"{file} is a table that pdlightning wrote. Give a sheet of files and their subjects."
        )
    # With the subject as the label, a file that the sheet gives to two people is marked as a problem.
    rows = [replace(row, label=id_key(row.subject)) for row in sheet.rows]
    copies = [replace(entry) for entry in entries]
    label_by_sheet(copies, replace(sheet, rows=rows), folder, root)
    for entry, copy in zip(entries, copies, strict=True):
        entry.listed_subject = entry.listed_subject or ("" if copy.problem else copy.listed_subject)


def _telling_patient_ids(entries: Sequence[Entry], guessed: dict[Entry, str]) -> dict[Entry, str]:
    """Returns the PatientIDs that identify a person. Anonymised exports give many people one."""
    files = defaultdict(list)
    for entry in entries:
        if not PLACEHOLDER.fullmatch(id_key(entry.facts.patient_id)):
            files[entry.facts.patient_id].append(entry)
    return {
        entry: patient_id
        for patient_id, own in files.items()
        if len(own) <= _MOST_SCANS and len({guessed.get(entry) for entry in own}) <= MOST_IDS_OF_A_PERSON
        for entry in own
    }


def _name_of_collection(entry: Entry) -> str:
    """Returns the path below the root of a folder or zip file of drawings, which is one person's."""
    is_collection = entry.path.is_dir() or entry.path.suffix.lower() == ".zip"
    return stem("/".join(entry.parts)) if is_collection and entry.facts.form is InputForm.IMAGE else ""


def _guessed(entries: Sequence[Entry]) -> dict[Entry, str]:
    """Returns the IDs in folders' and files' names. Of several readings, a file takes the finest."""
    guesses = guess_subjects(entries, [], (Source.FOLDER, Source.NAME)) if entries else ()
    columns = [guess.rival or guess.column for guess in guesses if guess.is_proof]
    ids: dict[Entry, str] = {}
    for column in sorted(columns, key=lambda column: (column.kind is not Kind.PERSON, -len(column.groups))):
        if _may_be_sites(column):
            continue
        if column.kind is Kind.WORDS:  # training may join Kim Minsu and Kim Jiwon, and an answer must not
            column = replace(column, cells=column.uncut)
        for group in column.groups:
            cell, first = column.cells[group[0]], group[0]
            name = _as_written(f"{cell.prefix} {cell.value}", "/".join(first.parts))
            namesakes = _namesakes(group, name) if column.kind is Kind.WORDS else {}
            for entry in group:
                ids.setdefault(entry, namesakes.get(entry) or f"{first.label}/" * column.restarts + name)
    return ids


def _namesakes(group: Sequence[Entry], name: str) -> dict[Entry, str]:
    """Returns each file's folder, if one name has several IDs: `Ann Berg (4107)` and `Ann Berg (4400)`."""
    folders, numbers = {}, set()
    for entry in group:
        for folder in entry.parts[:-1]:
            if name in unicodedata.normalize("NFC", folder) and (found := _LIKE_AN_ID.search(folder)):
                folders[entry] = folder
                numbers.add(int(found[0]))
    return folders if len(numbers) > 1 else {}


def _may_be_sites(column: Column) -> bool:
    """Returns whether a column may well name groups of people, as in North/1043.nii and North/1057.nii."""
    if column.kind is Kind.PERSON or not column.shared:
        return False
    if column.width < MANY and max(map(len, column.groups)) > _MOST_SCANS:
        return True
    names = read_fields(stem(entry.parts[-1]) for entry in column.cells)
    has_own_ids = len(names) == len(column.cells) and all(
        any(one.kind in _OF_IDS and len(one.prefix + one.value) > 2 for one in fields)
        for fields in names.values()
    )
    return column.source is Source.FOLDER and column.kind is Kind.WORDS and has_own_ids


def _as_written(text: str, path: str) -> str:
    """Returns an ID as the path spells it, such as Patient_007 for "patient 7"."""
    between = r"[\W_]*"
    atoms = [
        f"0*{one.lstrip('0')}(?!\\d)" if one.isdecimal() else between.join(one) for one in words_of(text)
    ]
    found = re.search(r"(?<!\d)" + between.join(atoms), unicodedata.normalize("NFC", path), re.IGNORECASE)
    return (found and found[0]) or text.strip()
