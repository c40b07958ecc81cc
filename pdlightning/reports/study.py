"""The sections on a study: for each task its tables, differences, variance shares and figures."""

from functools import partial

import pandas as pd

from pdlightning.config.loading import common_items
from pdlightning.console import counted
from pdlightning.reports import figures
from pdlightning.reports.groups import Group
from pdlightning.reports.overview import overview_of
from pdlightning.reports.parts import Section, Table
from pdlightning.reports.paths import ReportedRun
from pdlightning.reports.plan import label_of, planned_rows
from pdlightning.reports.rows import cell_of, has_result, why_no_result
from pdlightning.reports.run import USUAL_FIGURES, stored_sections
from pdlightning.reports.tables import differences_table, results_table, variance_table
from pdlightning.tracking.stored_run import StoredRun

_MOST_NAMES = 3


def overview_sections(groups: list[Group]) -> list[Section]:
    """Returns the data of each group, and a chart of its rows."""
    sentences = []
    for group in groups:
        tags = common_items([row.first.record.tags for row in group.results if not row.is_fusion])
        if data := tags.get("data"):
            sentences.append(f"{group.title}, for each model: {data}.")
    charts = [overview_of(group) for group in groups if len(group.rows) > 1]
    return [Section("Overview", " ".join(sentences), overviews=charts)]


def result_sections(groups: list[Group]) -> list[Section]:
    """Returns the tables of each group."""
    return [_results(group) for group in groups]


def figure_sections(groups: list[Group]) -> list[Section]:
    """Returns the figures of each group, and what the headline row stored."""
    sections = []
    for group in (group for group in groups if group.results):
        cut = len(group.results) > figures.MOST_PANELS
        note = f"The first {figures.MOST_PANELS} rows are drawn. Each run has its own figures too." * cut
        sections.append(Section(f"Figures: {group.title}", note, figures=list(figures.across_rows(group))))
        for title, images in figures.galleries(group).items():
            note = "From each row's first seed and fold."
            sections.append(Section(f"{title}: {group.title}", note, figures=images))
    for row in (row for group in groups for row in group.rows if row.is_headline):
        sections += stored_sections(row.first, f" of {row.label}", without=USUAL_FIGURES)
    return sections


def missing_sections(study: ReportedRun) -> list[Section]:
    """Returns a warning with the runs that were deleted or have no test result, if there are any."""
    present = {_place(run) for run in study.children}
    deleted = {_place(run): run for run in study.deleted_children if _place(run) not in present}
    lines = [(run.record.name, run.record.id[:8], "was deleted") for run in deleted.values()]
    lines += [
        (run.record.name, run.record.id[:8], why_no_result(run))
        for run in study.children
        if not has_result(run)
    ]
    absent = _never_seen(study, present | set(deleted))
    lines += [(name, "", "has not started, or was deleted for good") for name in absent]
    if not lines:
        return []
    total = len(study.children) + len(deleted) + len(absent)
    warning = f"Left out, for lack of a test result: {len(lines)} of this study's {total} runs."
    note = "Run the study again to get their results."
    if deleted:
        names = [name for name, *_ in lines[: min(len(deleted), _MOST_NAMES)]] + ["…"] * (
            len(deleted) > _MOST_NAMES
        )
        warning += f" Deleted in the store: {'; '.join(names)}."
        note += (
            " A deleted run can also be restored in the MLflow UI, unless `pdlightning clean` has freed it."
        )
    table = Table("Runs that are left out", pd.DataFrame(lines, columns=["Name", "Run", "State"]))
    return [Section("Left out", note, [table], warning=warning)]


def _results(group: Group) -> Section:
    tables = []
    for protocol, rows in group.by_protocol().items():
        title = f"{group.title}, {label_of(protocol)}" if protocol else group.title
        tables.append(results_table(title, rows, partial(group.label, without=protocol)))
    tables += [table for tests in group.tests for table in differences_table(tests, group)]
    missing = list(dict.fromkeys(row for tests in group.tests for row in tests.missing))
    note = ""
    if missing:
        names = "; ".join(row.label for row in missing[:_MOST_NAMES]) + "; …" * (len(missing) > _MOST_NAMES)
        note = (
            f"No result for {counted(len(missing), 'row')} ({names}), so those comparisons are left out. "
            "The others are as the study planned them."
        )
    if group.factorial and all(row.runs for row in group.factorial.cells.values()):
        tables.append(variance_table(f"Shares of variance: {group.title}", group.factorial))
    return Section(f"Results: {group.title}", note, tables)


def _place(run: StoredRun) -> tuple[str, str]:
    return cell_of(run), run.record.tags.get("seed", "")


def _never_seen(study: ReportedRun, seen: set[tuple[str, str]]) -> list[str]:
    """Returns the names of the planned runs that the store knows nothing of."""
    if not study.study:
        return []
    labels = planned_rows(study.study, study.aliases)
    if not study.study.seeds:
        return [label for label in labels if label not in dict(seen)]
    seeds = dict.fromkeys(map(str, study.study.seeds))
    return [f"{label}, seed {seed}" for seed in seeds for label in labels if (label, seed) not in seen]
