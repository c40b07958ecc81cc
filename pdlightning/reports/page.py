"""Gathers a report's sections, writes the page and its tables, and stores them with the run."""

import base64
import re
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from pdlightning import __version__
from pdlightning.caveats import MEANINGS
from pdlightning.console import progress
from pdlightning.inference.errors import UserError
from pdlightning.outputs import OutputKind, real_path
from pdlightning.reports import controls, formats, study, subgroups
from pdlightning.reports import run as one_run
from pdlightning.reports.papers import fmri
from pdlightning.reports.parts import Section, Table
from pdlightning.reports.paths import ReportedRun
from pdlightning.reports.rows import ResultRow, rows_of, shared_caveats
from pdlightning.storage import atomic_write
from pdlightning.tracking.store import open_store
from pdlightning.tracking.stored_run import StoredRun

# LaTeX comes first: an earlier table is recognised by that file.
_FORMATS = {".tex": formats.as_latex, ".csv": formats.as_csv, ".md": formats.as_markdown}
_PAGE = OutputKind("report", lambda file: b"\n  <p>Made by pdlightning " in file.read_bytes()[-200:])
_TABLE = OutputKind("table of a report", formats.is_written_table)


def write_report(run: str, output: Path | None = None) -> Path:
    """Writes a run's page and tables, stores them with the run, and returns the page's path."""
    store = open_store(create=False)
    subject = ReportedRun.of(store, store.run(run))
    page = _page_path(subject, output)
    check_page(page)
    rows = rows_of(subject)
    sections = _sections(subject, rows)
    files = _write_tables([table for section in sections for table in section.tables], tables_folder(page))
    with atomic_write(real_path(page), durable=False) as partial:
        partial.write_text(_html(subject, rows, sections), encoding="utf-8")
    store.client.log_text(subject.record.id, page.read_bytes().decode(), "report/report.html")
    for file in files:
        store.client.log_artifact(subject.record.id, str(file), "report/tables")
    return page


def check_page(page: Path) -> None:
    """Raises UserError if a report at this path would replace anything but an earlier report."""
    _PAGE.check(page)
    _TABLE.check(tables_folder(page) / "settings.csv")  # the one table that every report has


def tables_folder(page: Path) -> Path:
    """Returns the folder of a page's tables."""
    return page.with_name(f"{page.stem}-tables")


def _page_path(run: StoredRun, output: Path | None) -> Path:
    default = f"report-{run.record.id[:8]}.html"
    page = Path(output or default).expanduser()
    if page.is_dir():
        return page / default
    if page.suffix.lower() not in (".html", ".htm"):
        raise UserError(f"{page}: the report is an HTML page. Give a folder, or a name that ends in .html.")
    return page


def _sections(run: StoredRun, rows: list[ResultRow]) -> list[Section]:
    shared = shared_caveats(rows) if rows else run.caveats
    # In the page's order. Each returns no section where it has nothing to show.
    sources: list[Callable[[StoredRun, list[ResultRow]], list[Section]]]
    sources = [one_run.result_sections, subgroups.sections, controls.sections, fmri.sections]
    if run.type == "study":
        sources = [study.result_sections, subgroups.sections, controls.sections, study.unfinished_sections]
        sources += [fmri.sections, study.figure_sections]
    sources += [one_run.figure_sections, one_run.record_sections]
    sections = [section for source in progress(sources, "Report") for section in source(run, rows)]
    return [
        replace(section, tables=[_with_caveats(table, shared) for table in section.tables])
        for section in sections
        if section.tables or section.figures or section.note or section.warning
    ]


def _with_caveats(table: Table, shared: list[str]) -> Table:
    return replace(table, caveats=tuple(dict.fromkeys([*shared, *table.caveats])))


def _write_tables(tables: list[Table], folder: Path) -> list[Path]:
    """Writes each table under its title, not its number, which would change as a study grows."""
    texts, seen = {}, Counter[str]()
    for table in tables:
        name = "-".join(re.findall("[a-z0-9]+", table.title.lower()))[:100] or "table"
        seen[name] += 1
        for suffix, convert in _FORMATS.items():
            texts[folder / f"{name}{f'_{seen[name]}' * (seen[name] > 1)}{suffix}"] = convert(table)
    for file, text in zip(_TABLE.check_all(texts), texts.values(), strict=True):
        with atomic_write(file, durable=False) as partial:
            partial.write_text(text, encoding="utf-8", newline="")
    return list(texts)


def _html(run: StoredRun, rows: list[ResultRow], sections: list[Section]) -> str:
    environment = Environment(
        loader=PackageLoader(__package__, ""),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["base64"] = lambda data: base64.b64encode(data).decode()
    present = {caveat for each in rows for caveat in each.caveats} | set(run.caveats)
    return environment.get_template("page.html").render(
        record=run.record,
        run_type="Cross-validated run" if run.type == "folds" else run.type.capitalize(),
        caveats={caveat: meaning for caveat, meaning in MEANINGS.items() if caveat in present},
        sections=sections,
        formats=formats,
        version=__version__,
    )
