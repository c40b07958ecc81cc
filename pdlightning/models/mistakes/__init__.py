"""A run's wrong and least certain answers, with their IDs and pictures, written where the data is."""

import re
from pathlib import Path

import pandas as pd

from pdlightning.config.loading import Overrides
from pdlightning.inference.errors import UserError
from pdlightning.inference.spreadsheet import to_csv
from pdlightning.models.mistakes.page import PAGE, render_page
from pdlightning.models.mistakes.table import TABLE, choose_rows, with_files
from pdlightning.models.registry import run_of_model
from pdlightning.outputs import check_distinct
from pdlightning.storage import atomic_write
from pdlightning.tracking.store import open_store
from pdlightning.tracking.stored_run import StoredRun


def mistakes(
    run: str, overrides: Overrides | None = None, output: str | Path | None = None, *, uncertain: int = 20
) -> pd.DataFrame:
    """Writes a page and a table of a run's wrong and least certain answers, and returns the table.

    Args:
        run: A run's id or a unique prefix of it, or a registered version.
        overrides: `data.root=…`, if the run's data has moved.
        output: The page, by default mistakes-RUN.html. The table goes beside it, as CSV.
            The result's `attrs["page"]` and `attrs["table"]` name both.
        uncertain: How many of the least certain right answers to add.
    """
    if uncertain < 0:
        raise UserError(f"--uncertain is {uncertain}. Give 0 or more.")
    stored = _open_run(run)
    page = Path(output or f"mistakes-{stored.record.id[:8]}.html")
    page_file = PAGE.check(page)
    check_distinct(page, [page.with_suffix(".csv")])
    table_file = TABLE.check(page.with_suffix(".csv"))

    on_validation = stored.record.status == "FINISHED" and stored.test is None and stored.val is not None
    scored = stored.val if on_validation else stored.scored()
    assert scored is not None
    table = with_files(choose_rows(scored, stored.record.classes, uncertain), stored, overrides)
    html = render_page(stored, table, scored["sample"].nunique(), "validation" if on_validation else "test")
    for file, text in ((table_file, to_csv(table)), (page_file, html)):
        with atomic_write(file) as partial:
            partial.write_bytes(text.encode())
    table.attrs |= {"page": page_file, "table": table_file}
    return table


def _open_run(reference: str) -> StoredRun:
    store = open_store(create=False)
    record = run_of_model(store, reference)[1] if re.search("[@/]", reference) else store.run(reference)
    if "model_run" in record.tags:  # a study's headline, or a sweep's winner
        record = store.run(record.tags["model_run"])
    return StoredRun(store, record)
