"""Joins the rows of a label sheet to the files of a dataset."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path

from pdlightning.data.classes import canonical_name, normalize_name
from pdlightning.data.entries import Entry, id_key, stem
from pdlightning.data.layouts.ppmi import ppmi_image_id
from pdlightning.data.names import YEAR
from pdlightning.data.sheets import NotALabelSheet, Sheet, SheetRow

Key = tuple[str, ...]


def label_by_sheet(
    entries: Sequence[Entry],
    sheet: Sheet,
    root: Path,
    top: Path,
    is_stored: Callable[[Entry], bool] | None = None,
) -> list[SheetRow]:
    """Fills in the entries from their rows of the sheet, and returns the rows that match none.

    The sheet's paths start at `root`. The entries' start at `top`, which may lie above it.
    """
    below = {entry: entry.parts[len(root.parts) - len(top.parts) :] for entry in entries}
    index: dict[Key, list[SheetRow]] = defaultdict(list)
    for row in sheet.rows:
        for key in _row_keys(row):
            index[key].append(row)

    matches: dict[Key, list[Entry]] = defaultdict(list)
    in_folders = _ids_in_folder_names(below.values(), index)
    for entry in entries:
        found = [*islice((key for key in _file_keys(entry, below[entry], sheet, root) if key in index), 1)]
        # A stored run that lacks the file is from before folders' words counted, and must still resume.
        by_words = in_folders if not is_stored or is_stored(entry) else {}
        found = found or _subject_keys(entry, below[entry], sheet, index, by_words)
        if len(found) > 1:
            entry.problem = entry.problem or "its path fits several subjects; set data.subject_pattern"
        matches[found[0] if found else ()].append(entry)
    unlisted = matches.pop((), [])
    if not matches:
        first = sheet.rows[0]
        raise NotALabelSheet(
            f"No row of {sheet.file} matches a file in {root}. Row {first.number} names "
            f"{first.path or first.image or first.subject!r}, and the first file is "
            f"{'/'.join(below[entries[0]])}. Check data.root and data.labels; for a sheet of subjects, "
            "data.subject_pattern can say where a path holds the ID."
        )

    for entry in unlisted:
        entry.problem = entry.problem or "the label sheet has no row for it"
    lists_scans = _uid_is_per_scan(sheet)
    for key, matched in matches.items():
        for entry in matched:
            _fill(entry, index[key], lists_scans)
        if key[0] == "file":
            _refuse_namesakes(matched, below, key)
    used = {row.number for key in matches for row in index[key]}
    return [row for row in sheet.rows if row.number not in used]


def _uid_is_per_scan(sheet: Sheet) -> bool:
    """Returns whether all that could name subjects is a `uid` that differs in each row."""
    headings = {column: normalize_name(heading) for column, heading in sheet.headings.items()}
    # The sheet `uid,is_pathologic` is a published form, in which the uid is the subject.
    is_published = list(map(normalize_name, sheet.rows[0].cells)) == ["uid", "ispathologic"]
    is_per_row = len({row.subject for row in sheet.rows}) == len(
        {(row.subject, row.path) for row in sheet.rows}
    )
    return headings.get("subject") == "uid" and is_per_row and not is_published


def _fill(entry: Entry, rows: list[SheetRow], lists_scans: bool) -> None:
    labelled = [row for row in rows if row.label]
    if not labelled:
        entry.problem = entry.problem or "its row in the label sheet has no usable label"
        return
    row = labelled[0]
    if len({canonical_name(row.label).casefold() for row in labelled}) > 1:
        entry.problem = entry.problem or "the label sheet gives it different labels"
    entry.label, entry.row = row.label, replace(row, subjects={}) if lists_scans else row
    entry.listed_subject = "" if lists_scans else row.subject
    # Files under one row are one subject's, even where no column says so.
    entry.scan_id = "" if entry.id else row.path or row.subject
    entry.kind = row.kind or entry.kind
    entry.part = "+".join(sorted({row.part for row in labelled} - {""})) or entry.part


def _refuse_namesakes(entries: list[Entry], below: Mapping[Entry, Key], key: Key) -> None:
    """Skips files that share a row by name: 1.png can't label both a/1.png and b/1.png, unless copies."""
    if len({entry.facts.sample for entry in entries if entry.facts.sample}) > 1:
        for entry in entries:
            if len(below[entry]) != len(key) - 1:
                entry.problem = "its row in the label sheet fits other files too; give whole paths there"


def _row_keys(row: SheetRow) -> Iterator[Key]:
    for name in filter(None, (row.path, row.image)):
        parts = [part for part in re.split(r"[\\/]+", name) if part not in ("", ".", "..")]
        for spelling in dict.fromkeys(_spellings(parts)):
            yield "file", *spelling
            yield "folder", *spelling
            # A path from another machine still ends in the path below the root.
            yield from (("end", *spelling[start:]) for start in range(1, len(spelling)))
    if row.image:
        yield "image", id_key(row.image.lstrip("Ii"))
    if row.subject:
        yield "subject", id_key(row.subject)


def _file_keys(entry: Entry, parts: Key, sheet: Sheet, root: Path) -> Iterator[Key]:
    """Yields the keys under which a sheet may list this file, the most specific first."""
    headings = sheet.headings
    image = ppmi_image_id(entry) if "image" in headings else ""
    if image:
        yield "image", id_key(image)
    if "path" in headings or "image" in headings:
        whole = _spellings((*root.parts[1:], *parts))
        for start in range(len(whole[0])):
            yield from (("file", *spelling[start:]) for spelling in whole)
        yield from (("end", *spelling) for spelling in _spellings(parts))
        for end in range(len(parts) - 1, 0, -1):
            folder = _spellings((*root.parts[1:], *parts[:end]))
            for start in range(len(folder[0])):
                yield from (("folder", *spelling[start:]) for spelling in folder)
            yield from (("end", *spelling) for spelling in _spellings(parts[:end]))


def _ids_in_folder_names(paths: Iterable[Key], listed: Container[Key]) -> dict[Key, list[str]]:
    """Returns the sheet's IDs that are a word of a folder's name, as in `Berg, Ann (004107)`, by folder.

    A year or a series number may equal an ID by chance. So a level of folders counts only if most of its
    folders hold an ID of their own, and an ID needs three characters.
    """
    levels: dict[int, dict[Key, list[str]]] = defaultdict(dict)
    for folder in {parts[:end] for parts in paths for end in range(1, len(parts))}:
        words = {id_key(word) for word in re.findall(r"[^\W_]+", folder[-1])}
        others = {word for word in words if not re.fullmatch(YEAR, word)}
        if any(word.isdecimal() and len(word) > 2 for word in others):
            words = others  # that number is the ID, and the year is none
        levels[len(folder)][folder] = [one for one in words if len(one) > 2 and ("subject", one) in listed]
    return {
        folder: ids
        for level in levels.values()
        if 2 * len({one for ids in level.values() for one in ids}) > max(len(level), 4)
        for folder, ids in level.items()
    }


def _subject_keys(
    entry: Entry, parts: Key, sheet: Sheet, listed: Container[Key], in_folders: dict[Key, list[str]]
) -> list[Key]:
    """Returns the keys of the sheet's subjects that the path names, or else that the PatientID names."""
    # A sheet that lists scans one by one leaves out those that it doesn't list.
    lists_files = sheet.headings.get("path", "id").casefold() not in ("id", "uid")
    if lists_files or ("image" in sheet.headings and ppmi_image_id(entry)):
        return []
    name = stem(parts[-1])
    # Only where nothing else fits does a name's first word count, as in 0042_visit2.png.
    in_path = [[entry.subject]] if entry.subject else [[*parts[:-1], name], re.split(r"[-_ .]", name)[:1]]
    words = [one for end in range(len(parts)) for one in in_folders.get(parts[:end], ())]
    for names in (*in_path, [entry.facts.patient_id], words):
        if found := [key for key in sorted({("subject", id_key(name)) for name in names}) if key in listed]:
            return list(found)
    return []


def _spellings(parts: Iterable[str]) -> list[Key]:
    """Returns a path as it is, and without the extension and leading zeros that a sheet may lack."""
    exact = tuple(unicodedata.normalize("NFC", part).casefold() for part in parts)
    return [exact, (*exact[:-1], id_key(stem(exact[-1])))] if exact else []
