"""Label sheets, as archives export them and as spreadsheets save them again."""

import csv
import io
import re
import unicodedata
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pdlightning.data.classes import is_known, normalize_name
from pdlightning.data.layouts import kind_named, part_named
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
        *("patientid", "patient", "person", "personid", "uid"),
    ),
    "label": (
        *("label", "class", "researchgroup", "diagnosis", "dx", *_YES_OR_NO),
        *("group", "cohortdefinition", "cohort", "category", "target"),
    ),
    "part": ("split", "part", "partition", "subset"),
    "kind": ("kind",),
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


@dataclass(frozen=True)
class Sheet:
    """A label sheet's rows, and the headings under which its columns were found."""

    file: Path
    headings: dict[str, str]  # column → its heading in the file
    rows: list[SheetRow]


def read_sheet(file: Path) -> Sheet:
    """Reads a label sheet from delimited text or .xlsx, finding its header row and its columns."""
    if not file.is_file():
        raise UserError(f"The label sheet {file} doesn't exist. Check data.labels.")
    _check_size(file, file.stat().st_size)
    for grid in _grids(file):
        for number, cells in zip(range(1, _ROWS_ABOVE_HEADER + 2), grid, strict=False):
            if columns := _columns(file, cells):
                return _read_rows(file, cells, columns, enumerate(grid, number + 1))
    raise NotALabelSheet(
        f"{file} has no header row that names a label column (label, class, Group, Research Group, "
        "diagnosis or is_pathologic) and a key column (path, file, uid, Image Data ID or Subject). Add one."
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


def _columns(file: Path, cells: Cells) -> dict[str, int]:
    """Returns the position of each column, or nothing if this row is not the header."""
    names = [normalize_name(cell) for cell in cells]
    columns = {}
    for column, headings in _HEADINGS.items():
        if heading := next((heading for heading in headings if heading in names), None):
            columns[column] = names.index(heading)
    if "label" not in columns or not columns.keys() & {"path", "image", "subject"}:
        return {}
    for index in columns.values():
        if names.count(names[index]) > 1:
            raise UserError(f"{file} has two columns named {cells[index].strip()!r}. Remove or rename one.")
    return columns


def _read_rows(
    file: Path, header: Cells, columns: dict[str, int], grid: Iterator[tuple[int, Cells]]
) -> Sheet:
    headings = {column: header[index].strip() for column, index in columns.items()}
    is_yes_or_no = normalize_name(headings["label"]) in _YES_OR_NO
    rows = []
    for number, cells in grid:
        cells = cells + [""] * (len(header) - len(cells))
        values = {column: _cleaned(cells[index]) for column, index in columns.items()}
        if not any(values.values()) or values == headings:  # sheets that were joined repeat their header
            continue
        where = f"{file}, row {number}"
        if any(cell.strip() for cell in cells[len(header) :]) and values["label"]:
            raise UserError(f"{where} has more cells than the header. Quote the cell that holds a separator.")
        rows.append(_row(where, number, values, is_yes_or_no))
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
    label = values["label"]
    with suppress(ValueError):  # 1, 1.0, 1,0 and 1E+00 are one label
        amount = float(label.replace(",", "."))
        label = str(int(amount)) if amount in range(100) and "_" not in label else label
    if is_yes_or_no:
        label = {"1": "PD", "y": "PD", "0": "Non-PD", "n": "Non-PD"}.get(label.casefold(), label)
        label = label if is_known(label) else ""
    part = values.get("part", "")
    if part and not part_named(part):
        raise UserError(f"{where}: the split is {part!r}. Write train, val or test, or rename that column.")
    read = {"label": label, "part": part_named(part), "kind": kind_named(values.get("kind", ""))}
    return SheetRow(number, **values | read)
