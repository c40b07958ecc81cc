"""A table as CSV, Markdown and LaTeX. In each, a user's text stays text."""

import csv
import math
import re
from dataclasses import replace
from numbers import Real
from pathlib import Path

import pandas as pd

from pdlightning.evaluation.summary import p_text
from pdlightning.inference.spreadsheet import to_csv
from pdlightning.outputs import head_of
from pdlightning.reports.parts import Estimate, Table

CAVEATS = "Marks"
NOTHING = "–"

_LATEX_START = r"% Needs \usepackage{booktabs,graphicx}"
_LATEX = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    # At the start of a row, these two would be read as arguments of the line break before it.
    "[": "{[}",
    "*": "{*}",
    "]": "{]}",
    "–": "--",
    "−": "$-$",
    "≥": r"$\geq$",
    "≤": r"$\leq$",
}
_MARKDOWN = {character: f"\\{character}" for character in "\\`*_[]|~$#"} | {
    "&": "&amp;",
    "<": "&lt;",
    ">": "&gt;",
}


def for_readers(table: Table) -> Table:
    """Narrows a table for a page: a `brief` column with the same value in each row moves to the note."""
    own = table.frame.drop(index=table.frame.index[list(table.quoted)])
    same = [name for name in table.brief if name in own and own[name].nunique() == 1]
    facts = [f"{name}: {_shown(name, own[name].iloc[0])[0]}." for name in same]
    return replace(table, frame=table.frame.drop(columns=same), note=" ".join([*facts, table.note]), brief=())


def shown_rows(table: Table) -> list[list[tuple[str, str]]]:
    """Returns each cell as its text and that of its interval, if it has one."""
    names = [str(name) for name in table.frame.columns]
    return [list(map(_shown, names, row)) for row in table.frame.itertuples(index=False, name=None)]


def shown_estimate(estimate: Estimate) -> tuple[str, str]:
    """Returns the text of an estimate, and that of its interval."""
    if math.isnan(estimate.value):
        return NOTHING, ""
    ends = f"{estimate.interval[0]:z.3f}, {estimate.interval[1]:z.3f}" if estimate.interval else "n/a"
    return f"{estimate.value:z.3f}", f"[{ends}]"


def numeric_columns(table: Table) -> list[bool]:
    """Says of each column whether it holds no text."""
    return [not any(isinstance(cell, str) and cell for cell in column) for _, column in table.frame.items()]


def as_csv(table: Table) -> str:
    """Returns the table unrounded, with the ends of each interval in columns of their own."""
    columns: dict[str, object] = {}
    for name, cells in table.frame.items():
        if any(isinstance(cell, Estimate) for cell in cells):
            columns[str(name)] = [getattr(cell, "value", cell) for cell in cells]
            ends = [getattr(cell, "interval", None) or (None, None) for cell in cells]
            columns[f"{name} low"], columns[f"{name} high"] = zip(*ends, strict=True)
        else:
            columns[str(name)] = cells.to_numpy()
    if table.caveats:
        own = table.frame.get(CAVEATS, [""] * len(table.frame))
        shared = [() if position in table.quoted else table.caveats for position in range(len(own))]
        columns[CAVEATS] = [
            ", ".join(filter(None, [*caveats, more])) for caveats, more in zip(shared, own, strict=True)
        ]
    return to_csv(pd.DataFrame(columns))


def as_markdown(table: Table) -> str:
    """Returns the table as Markdown, with its title and note."""
    table = for_readers(table)
    header, *rows = _escaped_rows(table, _MARKDOWN)
    rule = ["---:" if numeric else "---" for numeric in numeric_columns(table)]
    lines = [f"| {' | '.join(row)} |" for row in (header, rule, *rows)]
    return "\n".join(
        [f"**{_escaped(_caption(table), _MARKDOWN)}**", "", *lines, "", _escaped(table.note, _MARKDOWN), ""]
    )


def as_latex(table: Table) -> str:
    """Returns the table as a LaTeX float that fits the line width."""
    table = for_readers(table)
    header, *rows = (" & ".join(row) + r" \\" for row in _escaped_rows(table, _LATEX))
    alignment = "".join("r" if numeric else "l" for numeric in numeric_columns(table))
    return "\n".join(
        [
            _LATEX_START,
            r"\begin{table}",
            r"\centering",
            rf"\caption{{{_escaped(f'{_caption(table)}. {table.note}', _LATEX)}}}",
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{{alignment}}}",
            *(r"\toprule", header, r"\midrule", *rows, r"\bottomrule"),
            r"\end{tabular}}",
            "\\end{table}\n",
        ]
    )


def is_written_table(file: Path) -> bool:
    """Returns whether a file is a table in one of these formats: it agrees with the LaTeX file beside it."""
    beside = file.with_suffix(".tex")
    latex, own = head_of(beside) if beside.is_file() else "", head_of(file)
    if not latex.startswith(_LATEX_START):
        return False
    if file.suffix == ".csv":
        headings = [cell.removeprefix("'") for row in csv.reader(own.splitlines()[:1]) for cell in row]
        return any(f"\\toprule\n{_escaped(first, _LATEX)} " in latex for first in headings[:1])
    return file.suffix == ".tex" or bool(re.match(r"\*\*.*\*\*\n\n\| ", own))


def _shown(column: str, cell: object) -> tuple[str, str]:
    if isinstance(cell, Estimate):
        return shown_estimate(cell)
    if cell is None or cell is pd.NA or (isinstance(cell, Real) and math.isnan(cell)):
        return NOTHING, ""
    if not isinstance(cell, float):
        return str(cell), ""
    if re.fullmatch(r"p( \(.*\))?", column):
        return p_text(cell), ""
    if re.fullmatch(r"[a-z]+\.\w+", column):  # a setting, such as protocol.lr
        return f"{cell:.3g}", ""
    return f"{cell:.1e}" if 1e-12 < abs(cell) < 5e-4 else f"{cell:z.3f}", ""


def _caption(table: Table) -> str:
    return f"{table.title} ({'; '.join(table.caveats)})" if table.caveats else table.title


def _escaped_rows(table: Table, escapes: dict[str, str]) -> list[list[str]]:
    header = [_escaped(str(name), escapes) for name in table.frame.columns]
    rows = [
        [f"{_escaped(text, escapes)} {interval}".strip() for text, interval in row]
        for row in shown_rows(table)
    ]
    return [header, *rows]


def _escaped(text: str, escapes: dict[str, str]) -> str:
    """Escapes text and puts it on one line: a break would end the table's row."""
    return "".join(escapes.get(each, each) if each.isprintable() else " " for each in text).strip()
