"""Writes a report's page and tables, and stores them with the run."""

import base64
import re
import tempfile
from collections import Counter
from datetime import date
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from pdlightning import __version__
from pdlightning.caveats import MEANINGS
from pdlightning.console import notice
from pdlightning.inference.errors import UserError
from pdlightning.outputs import OutputKind, real_path
from pdlightning.reports import formats
from pdlightning.reports.contents import Contents
from pdlightning.reports.parts import Section, Table
from pdlightning.reports.paths import ReportedRun
from pdlightning.storage import atomic_write
from pdlightning.tracking.connection import StoreError
from pdlightning.tracking.store import REPORT, open_store
from pdlightning.tracking.stored_run import StoredRun

# LaTeX comes first: an earlier table is recognised by that file.
_FORMATS = {".tex": formats.as_latex, ".csv": formats.as_csv, ".md": formats.as_markdown}
_PAGE = OutputKind("report", lambda file: b"\n  <p>Made by pdlightning " in file.read_bytes()[-200:])
_TABLE = OutputKind("table of a report", formats.is_written_table)


def report(run: str, output: str | Path | None = None) -> Path:
    """Writes one HTML page on a run, study or sweep, and returns its path.

    Its tables go into a folder beside it, as CSV, Markdown and LaTeX. The run keeps a copy of both.

    Args:
        run: The run's id, or its first characters.
        output: The page, or a folder for it. By default, `report-RUN.html` in the working folder.
    """
    subject = _open(run)
    page = _page_path(subject, output)
    check_page(page)
    files = _write(Contents(subject), page)
    try:
        _store(subject, page, files)
    except StoreError as error:
        if not error.is_refusal:
            raise
        notice(f"The report is written, but the run keeps no copy of it. {error}")
    return page


def store_report(run: str) -> list[str]:
    """Stores the report of a study or sweep with the run alone, and returns its opening sentences."""
    subject = _open(run)
    contents = Contents(subject, with_figures=subject.record.params.get("outputs.figures") != "false")
    with tempfile.TemporaryDirectory() as folder:
        page = Path(folder, "report.html")
        _store(subject, page, _write(contents, page))
    return [text for each in contents.findings for text in (each.result, each.sure) if text]


def check_page(page: Path) -> None:
    """Raises UserError if a report at this path would replace anything but an earlier report."""
    _PAGE.check(page)
    _TABLE.check(tables_folder(page) / "settings.csv")  # the one table that every report has


def tables_folder(page: Path) -> Path:
    """Returns the folder of a page's tables."""
    return page.with_name(f"{page.stem}-tables")


def _open(run: str) -> ReportedRun:
    store = open_store(create=False)
    return ReportedRun.of(store, store.run(run))


def _page_path(run: StoredRun, output: str | Path | None) -> Path:
    default = f"report-{run.record.id[:8]}.html"
    page = Path(output or default).expanduser()
    if page.is_dir():
        return page / default
    if page.suffix.lower() not in (".html", ".htm"):
        raise UserError(f"{page}: the report is an HTML page. Give a folder, or a name that ends in .html.")
    return page


def _write(contents: Contents, page: Path) -> list[Path]:
    """Writes the page and its tables, and returns the tables' files."""
    sections = contents.sections()
    files = _write_tables([table for section in sections for table in section.tables], tables_folder(page))
    with atomic_write(real_path(page), durable=False) as partial:
        partial.write_text(_html(contents, sections), encoding="utf-8")
    return files


def _store(run: StoredRun, page: Path, tables: list[Path]) -> None:
    if run.record.is_deleted:
        return
    client, run_id, folder = run.store.client, run.record.id, f"{REPORT}/tables"
    client.log_text(run_id, real_path(page).read_bytes().decode(), f"{REPORT}/report.html")
    for file in tables:
        client.log_artifact(run_id, str(file), folder)
    run.store.withdraw(run_id, [folder], keep=[f"{folder}/{file.name}" for file in tables])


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


def _html(contents: Contents, sections: list[Section]) -> str:
    environment = Environment(
        loader=PackageLoader(__package__, ""),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["base64"] = lambda data: base64.b64encode(data).decode()
    run = contents.run
    present = {caveat for each in contents.rows for caveat in each.caveats} | set(run.caveats)
    return environment.get_template("page.html").render(
        record=run.record,
        run_type="Cross-validated run" if run.type == "folds" else run.type.capitalize(),
        caveats={caveat: meaning for caveat, meaning in MEANINGS.items() if caveat in present},
        findings=contents.findings,
        started=date.fromtimestamp(run.record.started),
        today=date.today(),
        sections=sections,
        formats=formats,
        version=__version__,
    )
