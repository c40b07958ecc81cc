"""The sections on a study: for each task its tables, differences, variance shares and figures."""

from functools import partial

import pandas as pd

from pdlightning.reports import figures
from pdlightning.reports.groups import Group, groups_of
from pdlightning.reports.parts import Section, Table
from pdlightning.reports.run import USUAL_FIGURES, stored_sections
from pdlightning.reports.tables import differences_table, results_table, variance_table
from pdlightning.tracking.stored_run import ResultRow, StoredRun, agreed


def result_sections(run: StoredRun, rows: list[ResultRow]) -> list[Section]:
    if run.type != "study":
        return []
    groups = groups_of(rows)
    return [_overview(run, groups), *(_results(group, _headline(run, rows)) for group in groups)]


def figure_sections(run: StoredRun, rows: list[ResultRow]) -> list[Section]:
    if run.type != "study":
        return []
    sections = []
    for group in (group for group in groups_of(rows) if group.results):
        cut = len(group.results) > figures.MOST_PANELS
        note = f"The first {figures.MOST_PANELS} rows are drawn. Each run has its own figures too." * cut
        sections.append(Section(f"Figures: {group.title}", note, figures=list(figures.across_rows(group))))
        for title, pictures in figures.galleries(group).items():
            sections.append(
                Section(f"{title}: {group.title}", "From each row's first seed and fold.", figures=pictures)
            )
    if headline := _headline(run, rows):
        sections += stored_sections(headline.first, f" of {headline.label}", without=USUAL_FIGURES)
    return sections


def _headline(run: StoredRun, rows: list[ResultRow]) -> ResultRow | None:
    return next((row for row in rows if row.label == run.record.tags.get("headline")), None)


def _results(group: Group, headline: ResultRow | None) -> Section:
    tables = [
        results_table(
            ", ".join(filter(None, [group.title, protocol])), rows, partial(group.label, without=protocol)
        )
        for protocol, rows in group.by_protocol().items()
    ]
    if crossing := group.crossing:
        first, *others = crossing.protocols
        cells = crossing.cells
        pairs = [(cells[first, name], cells[other, name]) for other in others for name in crossing.backbones]
        tables += differences_table(f"Differences between protocols: {group.title}", group, pairs)
        tables.append(variance_table(f"Shares of variance: {group.title}", crossing))
    elif group.results:
        reference = headline if headline in group.results else group.results[0]
        pairs = [(reference, row) for row in group.results if row is not reference]
        tables += differences_table(f"Differences: {group.title}", group, pairs)
    return Section(f"Results: {group.title}", tables=tables)


def _overview(study: StoredRun, groups: list[Group]) -> Section:
    sentences = [
        f"{group.title}, for each model: {data}."
        for group in groups
        if (
            data := agreed(
                [row.first.record.tags for row in group.results if row.first.type != "fusion"]
            ).get("data")
        )
    ]
    if headline := _headline(study, [row for group in groups for row in group.rows]):
        summary = headline.summary
        sentences.append(
            f"The study's headline row, {headline.label}, has a test accuracy of {summary.text('accuracy')} "
            f"on {summary.counts()}; always answering the most common class gives {summary.majority:.3f}."
        )
    pictures = [figures.overview(group) for group in groups if len(group.rows) > 1]
    return Section("Overview", " ".join(sentences), figures=pictures)


def unfinished_sections(study: StoredRun, rows: list[ResultRow]) -> list[Section]:
    if study.type != "study":
        return []
    lines = [
        {"Run": run.record.id[:8], "Name": run.record.name, "State": _state(run)}
        for run in study.children
        if not run.is_scored
    ]
    warning = ""
    if lines:
        warning = (
            f"Left out, for lack of a test result: {len(lines)} of this study's {len(study.children)} runs."
        )
    elif study.record.status != "FINISHED":
        warning = f"This study is {study.record.status}, so rows may be missing."
    tables = [Table("Runs that are left out", pd.DataFrame(lines))] if lines else []
    return (
        [Section("Unfinished", "Run the study again to continue it.", tables, warning=warning)]
        if warning
        else []
    )


def _state(run: StoredRun) -> str:
    return "test set not scored" if run.record.status == "FINISHED" else run.record.status
