"""Gathers a report's sections, writes the page and its tables, and stores them with the run."""

import base64
import re
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from pdlightning import __version__
from pdlightning.console import progress
from pdlightning.inference.errors import UserError
from pdlightning.marks import MEANINGS
from pdlightning.storage import replacing
from pdlightning.studies.report import controls, fmri, formats, study
from pdlightning.studies.report import run as one_run
from pdlightning.studies.report.parts import Section, Table
from pdlightning.studies.results import Row, Run, rows_of, shared_marks
from pdlightning.tracking.recorder import attach
from pdlightning.tracking.store import open_store

# In the page's order. Each is given the run and its scored rows, and returns nothing where it has no say.
_SOURCES: list[Callable[[Run, list[Row]], list[Section]]] = [
    one_run.result_sections,
    study.result_sections,
    controls.sections,
    study.unfinished_sections,
    fmri.sections,
    study.figure_sections,
    one_run.figure_sections,
    one_run.record_sections,
]
_FORMATS = {".csv": formats.as_csv, ".md": formats.as_markdown, ".tex": formats.as_latex}
_KINDS = {"folds": "Cross-validated run"}


def write_report(run: str, output: Path | None = None) -> Path:
    store = open_store(create=False)
    subject = Run(store, store.run(run))
    page = _page_path(subject, output)
    rows = rows_of(subject)
    sections = _sections(subject, rows)
    files = _write_tables([table for section in sections for table in section.tables], tables_folder(page))
    with replacing(page, durable=False) as partial:
        partial.write_text(_html(subject, rows, sections), encoding="utf-8")
    attach(store, subject.record.id, "report/report.html", page)
    for file in files:
        attach(store, subject.record.id, f"report/tables/{file.name}", file)
    return page


def tables_folder(page: Path) -> Path:
    return page.with_name(f"{page.stem}-tables")


def _page_path(run: Run, output: Path | None) -> Path:
    default = f"report-{run.record.id[:8]}.html"
    page = Path(output or default).expanduser()
    if page.is_dir():
        return page / default
    if page.suffix.lower() not in (".html", ".htm"):
        raise UserError(f"{page}: the report is an HTML page. Give a folder, or a name that ends in .html.")
    return page


def _sections(run: Run, rows: list[Row]) -> list[Section]:
    shared = shared_marks(rows) if rows else run.marks
    sections = [section for source in progress(_SOURCES, "Report") for section in source(run, rows)]
    return [
        replace(section, tables=[_marked(table, shared) for table in section.tables])
        for section in sections
        if section.tables or section.figures or section.note or section.warning
    ]


def _marked(table: Table, shared: list[str]) -> Table:
    return replace(table, marks=tuple(dict.fromkeys([*shared, *table.marks])))


def _write_tables(tables: list[Table], folder: Path) -> list[Path]:
    """Named by title, not by number, so that a manuscript still finds them after the study has grown."""
    folder.mkdir(parents=True, exist_ok=True)
    files, seen = [], Counter[str]()
    for table in tables:
        name = "-".join(re.findall("[a-z0-9]+", table.title.lower()))[:100] or "table"
        seen[name] += 1
        for suffix, convert in _FORMATS.items():
            files.append(folder / f"{name}{f'_{seen[name]}' * (seen[name] > 1)}{suffix}")
            files[-1].write_text(convert(table), encoding="utf-8", newline="")
    return files


def _html(run: Run, rows: list[Row], sections: list[Section]) -> str:
    environment = Environment(
        loader=PackageLoader(__package__, ""),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["base64"] = lambda data: base64.b64encode(data).decode()
    present = {mark for each in rows for mark in each.marks} | set(run.marks)
    return environment.get_template("page.html").render(
        record=run.record,
        kind=_KINDS.get(run.kind, run.kind.capitalize()),
        marks={mark: meaning for mark, meaning in MEANINGS.items() if mark in present},
        sections=sections,
        formats=formats,
        version=__version__,
    )
