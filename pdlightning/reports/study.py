"""The sections on a study: for each task its tables, differences, variance shares and figures."""

from functools import partial

import pandas as pd

from pdlightning.config.loading import common_items
from pdlightning.reports import figures
from pdlightning.reports.groups import Group, groups_of
from pdlightning.reports.parts import Section, Table
from pdlightning.reports.rows import ResultRow, label_of
from pdlightning.reports.run import USUAL_FIGURES, stored_sections
from pdlightning.reports.tables import differences_table, results_table, variance_table
from pdlightning.tracking.stored_run import StoredRun


def result_sections(run: StoredRun, rows: list[ResultRow]) -> list[Section]:
    """Returns the overview, and the tables of each group."""
    groups = groups_of(rows)
    return [_overview(run, groups), *(_results(group, _headline(run, rows)) for group in groups)]


def figure_sections(run: StoredRun, rows: list[ResultRow]) -> list[Section]:
    """Returns the figures of each group, and what the headline row stored."""
    sections = []
    for group in (group for group in groups_of(rows) if group.results):
        cut = len(group.results) > figures.MOST_PANELS
        note = f"The first {figures.MOST_PANELS} rows are drawn. Each run has its own figures too." * cut
        sections.append(Section(f"Figures: {group.title}", note, figures=list(figures.across_rows(group))))
        for title, images in figures.galleries(group).items():
            note = "From each row's first seed and fold."
            sections.append(Section(f"{title}: {group.title}", note, figures=images))
    if headline := _headline(run, rows):
        sections += stored_sections(headline.first, f" of {headline.label}", without=USUAL_FIGURES)
    return sections


def _headline(run: StoredRun, rows: list[ResultRow]) -> ResultRow | None:
    return next((row for row in rows if row.label == run.record.tags.get("headline")), None)


def _results(group: Group, headline: ResultRow | None) -> Section:
    tables = []
    for protocol, rows in group.by_protocol().items():
        title = f"{group.title}, {label_of(protocol)}" if protocol else group.title
        tables.append(results_table(title, rows, partial(group.label, without=protocol)))
    if factorial := group.factorial:
        first, *others = factorial.protocols
        cells = factorial.cells
        pairs = [(cells[first, name], cells[other, name]) for other in others for name in factorial.backbones]
        tables += differences_table(f"Differences between protocols: {group.title}", group, pairs)
        tables.append(variance_table(f"Shares of variance: {group.title}", factorial))
    elif group.results:
        reference = headline if headline in group.results else group.results[0]
        pairs = [(reference, row) for row in group.results if row is not reference]
        tables += differences_table(f"Differences: {group.title}", group, pairs)
    return Section(f"Results: {group.title}", tables=tables)


def _overview(study: StoredRun, groups: list[Group]) -> Section:
    sentences = []
    for group in groups:
        tags = common_items([row.first.record.tags for row in group.results if row.first.type != "fusion"])
        if data := tags.get("data"):
            sentences.append(f"{group.title}, for each model: {data}.")
    if headline := _headline(study, [row for group in groups for row in group.rows]):
        summary = headline.summary
        sentences.append(
            f"The study's headline row, {headline.label}, has a test accuracy of {summary.text('accuracy')} "
            f"on {summary.counts()}; always answering the most common class gives {summary.majority:.3f}."
        )
        sentences += filter(None, [summary.verdict()])
    pictures = [figures.overview(group) for group in groups if len(group.rows) > 1]
    return Section("Overview", " ".join(sentences), figures=pictures)


def unfinished_sections(study: StoredRun, rows: list[ResultRow]) -> list[Section]:
    """Returns a warning with the runs that have no test result, if there are any."""
    lines = [
        {"Run": run.record.id[:8], "Name": run.record.name, "State": _state(run)}
        for run in study.children
        if not run.is_scored
    ]
    note, status = "Run the study again to continue it.", study.record.status
    if lines:
        share = f"{len(lines)} of this study's {len(study.children)} runs"
        tables = [Table("Runs that are left out", pd.DataFrame(lines))]
        return [Section("Unfinished", note, tables, warning=f"Left out, for lack of a test result: {share}.")]
    warning = f"This study is {status}, so rows may be missing."
    return [] if status == "FINISHED" else [Section("Unfinished", note, warning=warning)]


def _state(run: StoredRun) -> str:
    return "test set not scored" if run.record.status == "FINISHED" else run.record.status
