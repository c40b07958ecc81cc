"""CSV that a spreadsheet shows as text, and that reads back exactly."""

import csv
import io
import re
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

# A spreadsheet runs a cell that starts with one of these. An apostrophe in front makes it text;
# a cell's own apostrophe gets one too, so that reading can always take one off.
_NEEDS_GUARD = re.compile(r"\s*[=+\-@]|[\t\r']")
_NUMBER = r"-?((0|[1-9][0-9]*)(\.[0-9]+)?(e[+-][0-9]+)?|inf)"
_INTEGER = r"-?[0-9]{1,18}"
# Text even where it looks like a number: a class may be called "1".
_TEXT_COLUMNS = {"sample", "subject", "label", "prediction", "class", "kind", "path", "model", "error", "run"}
_TEXT_COLUMNS |= {"site", "scanner", "sex", "age_band"}


def to_csv(table: pd.DataFrame) -> str:
    """Returns a table as CSV, with an apostrophe before text that a spreadsheet would run as a formula."""
    columns = [_cells(column) for _, column in table.items()]
    rows = [[_guarded(str(name)) for name in table.columns], *zip(*columns, strict=True)]
    return "".join(map(_line, rows))


def from_csv(path: Path | str) -> pd.DataFrame:
    """Reads a file that holds the result of `to_csv`, restoring its text, numbers and booleans."""
    with Path(path).open(encoding="utf-8-sig", newline="") as file:
        header, *rows = csv.reader(file)
    names = [name.removeprefix("'") for name in header]
    table = pd.DataFrame(rows, columns=names, dtype=str)
    return pd.DataFrame({name: _typed(table[name]) for name in names})


def _cells(column: pd.Series) -> list[object]:
    cells = column.astype(object).where(column.notna(), "").tolist()
    return [_guarded(cell) if isinstance(cell, str) else cell for cell in cells]


def _guarded(text: str) -> str:
    return f"'{text}" if _NEEDS_GUARD.match(text) else text


def _line(cells: Sequence[object]) -> str:
    # Written with CRLF, since the writer quotes only the line breaks that are in its terminator.
    line = io.StringIO()
    csv.writer(line).writerow(cells)
    return line.getvalue()[:-2] + "\n"


def _typed(cells: pd.Series) -> pd.Series:
    filled = cells[cells != ""]
    if cells.name in _TEXT_COLUMNS:
        return cells.str.removeprefix("'")
    if len(cells) and cells.isin(["True", "False"]).all():
        return cells == "True"
    if not filled.str.fullmatch(_NUMBER).all():
        return cells.str.removeprefix("'")
    if cells.str.fullmatch(_INTEGER).all():
        return cells.astype("int64")
    return filled.map(float).reindex(cells.index).astype("float64")
