"""Label sheets, as archives export them and as spreadsheets save them again."""

import csv
import io
import re
import unicodedata
import warnings
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from pdlightning.data.classes import is_known, normalize_name
from pdlightning.data.names import Kind, kind_named, kind_of_word, part_named, words_of
from pdlightning.inference.errors import UserError

SUFFIXES = (".csv", ".tsv", ".xlsx", ".xls", ".ods")
MAX_SHEET_BYTES = 100 * 2**20  # unpacked; PPMI's largest export is a few MB

# The headings of each column, the likeliest first.
_YES_OR_NO = ("ispathologic", "ispathological", "pathologic", "ispd", "haspd", "pd")
_HEADINGS = {
    "path": ("path", "filepath", "imagepath", "file", "filename", "imagename", "image", "scan", "uid", "id"),
    "image": ("imagedataid", "imageid"),
    "subject": (
        *("subject", "subjectid", "participantid", "participant", "patno"),
        *("patientid", "patient", "person", "personid"),
    ),
    "label": (
        *("label", "class", "researchgroup", "diagnosis", "dx", *_YES_OR_NO),
        *("group", "cohortdefinition", "cohort", "category", "target"),
    ),
    "part": ("split", "part", "partition", "subset"),
    "kind": ("kind",),
}
# What else a sheet may say of a scan: the words that name it in any heading, and those that do so alone.
ATTRIBUTES = {
    "site": (("site", "centre", "center", "hospital", "institution", "clinic"), ("source", "datasource")),
    "scanner": (("scanner", "camera", "manufacturer", "vendor"), ("model", "modelname", "device")),
    "sex": (("sex", "gender"), ()),
    "age": (("age",), ()),
}
ID_WORDS = {
    *("id", "ids", "code", "key", "ref", "name", "nr", "no", "num", "number", "uid", "uuid", "guid", "hash"),
    *("identifier", "pseudonym", "initials", "idx", "index"),
}
_ROWS_ABOVE_HEADER = 50
_EMPTY = {"", "n/a", "nan", "null", "-", "?", "#n/a", "#ref!", "#value!", "#name?", "#div/0!"}

Cells = list[str]


class NotALabelSheet(UserError):
    """A sheet about something else, which a dataset with class folders may well hold."""


@dataclass(frozen=True, slots=True)
class SheetRow:
    """One row of a label sheet, cleaned. A column that the sheet lacks is ""."""

    number: int  # as a spreadsheet counts
    label: str
    path: str = ""
    image: str = ""
    subject: str = ""
    part: str = ""
    kind: str = ""
    subjects: Mapping[str, str] = field(default_factory=dict)  # by heading, from each column of subjects
    attributes: Mapping[str, str] = field(default_factory=dict)  # by the names in ATTRIBUTES
    cells: Mapping[str, str] = field(default_factory=dict)  # all of them, by heading
    spare: tuple[str, ...] = ()  # the headings that have none of these meanings


@dataclass(frozen=True)
class Sheet:
    """A label sheet's rows, and the headings under which its columns were found."""

    file: Path
    headings: dict[str, str]  # column → its heading in the file
    rows: list[SheetRow]


def read_sheet(file: Path, needs_labels: bool = True) -> Sheet:
    """Reads a label sheet from delimited text or .xlsx, finding its header row and its columns."""
    if not file.is_file():
        raise UserError(f"The label sheet {file} doesn't exist. Check data.labels.")
    _check_size(file, file.stat().st_size)
    for grid in _grids(file):
        for number, cells in zip(range(1, _ROWS_ABOVE_HEADER + 2), grid, strict=False):
            if columns := _columns(file, cells, needs_labels):
                return _read_rows(file, cells, columns, enumerate(grid, number + 1))
    if not needs_labels:
        raise NotALabelSheet(
            f"{file} has no header row that names a file column and a subject column. Add one."
        )
    raise NotALabelSheet(
        f"{file} has no header row that names a label column (label, class, Group, Research Group, "
        "diagnosis or is_pathologic) and a key column (Patient ID, Subject, path, file, uid or "
        "Image Data ID). Add one, or rename your columns to these."
    )


def _check_size(file: Path, size: int) -> None:
    if size > MAX_SHEET_BYTES:
        raise NotALabelSheet(
            f"{file} is too large for a label sheet: the limit is {MAX_SHEET_BYTES >> 20} MB. "
            "Save only its ID and label columns."
        )


def _grids(file: Path) -> Iterator[Iterator[Cells]]:
    """Yields each way to read the file as a grid: a workbook's sheets, or text cut at each separator."""
    if file.suffix.lower() in (".xls", ".ods"):
        raise NotALabelSheet(f"{file} can't be read in this format. Save it as .xlsx or as CSV UTF-8.")
    if zipfile.is_zipfile(file):
        yield from _worksheets(file)
        return
    # A byte that isn't UTF-8 matters only in a column that is used, and is refused there.
    text = file.read_text(encoding="utf-8-sig", errors="replace")
    if "\0" in text:
        raise NotALabelSheet(f"{file} is not UTF-8 text. Save it as CSV UTF-8 or as .xlsx.")
    for separator in ",;\t|":
        yield _text_rows(file, text, separator)


def _text_rows(file: Path, text: str, separator: str) -> Iterator[Cells]:
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    try:
        yield from reader
    except csv.Error as error:
        raise NotALabelSheet(f"{file}, line {reader.line_num}: {error}. Look for a stray quote.") from None


def _worksheets(file: Path) -> Iterator[Iterator[Cells]]:
    from openpyxl import load_workbook

    try:
        with zipfile.ZipFile(file) as archive:
            _check_size(file, sum(member.file_size for member in archive.infolist()))
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about styles and extensions, which aren't read
            book = load_workbook(io.BytesIO(file.read_bytes()), read_only=True, data_only=True)
            grids = []
            for sheet in sorted(book.worksheets, key=lambda sheet: sheet.sheet_state != "visible"):
                sheet.reset_dimensions()  # some writers state them wrongly
                grids.append([["" if cell is None else str(cell) for cell in row] for row in sheet.values])
    except UserError:
        raise
    except Exception as error:
        raise NotALabelSheet(f"{file} is not a readable workbook ({error}). Save it again.") from None
    yield from map(iter, grids)


def _columns(file: Path, cells: Cells, needs_labels: bool) -> dict[str, int]:
    """Returns the position of each column, or nothing if this row is not the header."""
    names = [normalize_name(cell) for cell in cells]
    columns = {}
    for column, headings in _HEADINGS.items():
        if heading := next((heading for heading in headings if heading in names), None):
            columns[column] = names.index(heading)
    likely = [index for index, cell in enumerate(cells) if _names_subjects(cell)]
    if subjects := likely or [index for index, name in enumerate(names) if name == "uid"]:
        columns.setdefault("subject", subjects[0])
    is_enough = "label" in columns if needs_labels else len(set(columns.values())) > 1
    if not is_enough or not columns.keys() & {"path", "image", "subject"}:
        return {}
    for index in columns.values():
        if names.count(names[index]) > 1:
            raise UserError(f"{file} has two columns named {cells[index].strip()!r}. Remove or rename one.")
    return columns


def _names_subjects(heading: str) -> bool:
    """Returns whether a heading is a word for a person's ID, such as `subject_code` or `MRN`."""
    words = words_of(re.sub(r"(?i)(?<=[a-z]{3})(id|code|number|name)$", r" \1", heading.strip()))
    person = [kind_of_word(word) is Kind.PERSON or word == "pat" for word in words]
    if not any(person):
        return False
    # In patient_visit_id the ID is the visit's, and patient_age is none.
    return (person[-1] and set(words[:-1]) <= ID_WORDS) or (words[-1] in ID_WORDS and person[-2])


def _attribute_headings(header: list[str]) -> dict[str, list[str]]:
    """Returns the headings of each of ATTRIBUTES, the likeliest first."""
    found = {}
    for name, (words, alone) in ATTRIBUTES.items():
        exact = [heading for word in words + alone for heading in header if normalize_name(heading) == word]
        found[name] = exact + [heading for heading in header if set(words) & set(words_of(heading))]
    return found


def _read_rows(
    file: Path, header: Cells, columns: dict[str, int], grid: Iterator[tuple[int, Cells]]
) -> Sheet:
    headings = {column: header[index].strip() for column, index in columns.items()}
    is_yes_or_no = normalize_name(headings.get("label", "")) in _YES_OR_NO
    header = [cell.strip() for cell in header]
    of_subjects = [cell for cell in header if cell == headings.get("subject") or _names_subjects(cell)]
    unused = [cell for cell in header if cell and cell not in (*of_subjects, *headings.values())]
    of_attributes = _attribute_headings(unused)
    spare = tuple(cell for cell in unused if not any(cell in found for found in of_attributes.values()))
    rows = []
    for number, cells in grid:
        cells = cells + [""] * (len(header) - len(cells))
        values = {column: _cleaned(cells[index]) for column, index in columns.items()}
        if not any(values.values()) or values == headings:  # sheets that were joined repeat their header
            continue
        where = f"{file}, row {number}"
        if any(cell.strip() for cell in cells[len(header) :]) and values.get("label"):
            raise UserError(f"{where} has more cells than the header. Quote the cell that holds a separator.")
        named = dict(zip(header, map(_cleaned, cells), strict=False))
        subjects = {heading: named[heading] for heading in of_subjects}
        attributes = {name: named[found[0]] for name, found in of_attributes.items() if found}
        row = _row(where, number, values, is_yes_or_no)
        rows.append(replace(row, subjects=subjects, attributes=attributes, cells=named, spare=spare))
    if not rows:
        raise UserError(f"{file} has a header and no rows. Add a row for each file or subject.")
    return Sheet(file, headings, rows)


def _cleaned(cell: str) -> str:
    text = unicodedata.normalize("NFC", cell).replace("\xa0", " ").strip(" \t\n\u200b\ufeff")
    text = re.sub(r'^="(.*)"$', r"\1", text)  # how exports make a spreadsheet keep leading zeros
    return "" if text.casefold() in _EMPTY else text


def _row(where: str, number: int, values: dict[str, str], is_yes_or_no: bool) -> SheetRow:
    for value in values.values():
        if "\ufffd" in value:
            raise UserError(f"{where}: {value!r} is not UTF-8 text. Save the sheet as CSV UTF-8 or as .xlsx.")
        if "\n" in value:
            raise UserError(f"{where}: a cell runs over several lines. Look for a stray quote.")
    label = values.get("label", "")
    with suppress(ValueError):  # 1, 1.0, 1,0 and 1E+00 are one label
        amount = float(label.replace(",", "."))
        label = str(int(amount)) if amount in range(100) and "_" not in label else label
    if is_yes_or_no:
        label = {"1": "PD", "y": "PD", "0": "Non-PD", "n": "Non-PD"}.get(label.casefold(), label)
        label = label if is_known(label) else ""
    part = values.get("part", "")
    if part and not part_named(part):
        raise UserError(f"{where}: the split is {part!r}. Write train, val or test, or rename that column.")
    path, image, subject = (values.get(column, "") for column in ("path", "image", "subject"))
    return SheetRow(number, label, path, image, subject, part_named(part), kind_named(values.get("kind", "")))
