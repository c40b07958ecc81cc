"""The opening and the sections of a sweep's report."""

import json

from pdlightning.console import counted
from pdlightning.evaluation.summary import in_a_sentence
from pdlightning.reports import findings
from pdlightning.reports.findings import Finding
from pdlightning.reports.parts import Section
from pdlightning.reports.paths import ReportedRun
from pdlightning.reports.rows import ResultRow, cell_of, has_result, why_no_result
from pdlightning.reports.run import result_section
from pdlightning.reports.settings import listed
from pdlightning.reports.tables import results_table


def finding(sweep: ReportedRun, rows: list[ResultRow]) -> Finding:
    """Returns the finding about the winner."""
    if not rows:
        return Finding(_without_result(sweep))
    (row,) = rows
    record, trials = row.first.record, len({cell_of(run) for run in sweep.children + sweep.deleted_children})
    searched = json.loads(record.tags.get("cell_values", "{}"))
    objective = in_a_sentence(sweep.record.tags.get("objective", "loss").rpartition("/")[2])
    compared = f"{counted(trials, 'trial')}, by their validation {objective}."
    if values := listed({key: record.params[key] for key in searched if key in record.params}):
        compared += f" The winner has {values}."
    return findings.of_row(row, f"the winner, {row.label},", compared)


def result_sections(sweep: ReportedRun, rows: list[ResultRow]) -> list[Section]:
    """Returns the winner's test result, then those of earlier winners, and the trials that were deleted."""
    sections = [result_section(row.first, [row], f"Result of the winner, {row.label}") for row in rows]
    winners = [row.first for row in rows]
    earlier = [
        ResultRow(cell_of(run), [run]) for run in sweep.children if has_result(run) and run not in winners
    ]
    if earlier:
        note = (
            "These trials were tested too, as when a sweep is extended after it had a winner. The winner is "
            "chosen on validation data: choosing among these by their test scores would flatter the result."
        )
        sections.append(Section("Superseded", note, [results_table("Superseded trials", earlier)]))
    present = set(map(cell_of, sweep.children))
    if deleted := [
        name for name in dict.fromkeys(map(cell_of, sweep.deleted_children)) if name not in present
    ]:
        note = "The table and the figures of the trials show the search as it ran."
        sections.append(Section("Deleted", note, warning=f"Deleted in the store: {'; '.join(deleted)}."))
    return sections


def _without_result(sweep: ReportedRun) -> str:
    winner = sweep.record.tags.get("model_run")
    if not winner:
        return "This sweep has no winner yet. Run its command again to finish it."
    for trial in (trial for trial in sweep.children if trial.record.id == winner):
        return f"The winner, {cell_of(trial)}, {why_no_result(trial)}, so there is no test result."
    return "The winner's run was deleted, so there is no test result. Restore it, or run the sweep again."
