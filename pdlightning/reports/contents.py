"""What a report holds, in the page's order."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from pdlightning.console import progress
from pdlightning.reports import controls, findings, settings, study, subgroups, sweep
from pdlightning.reports import run as one_run
from pdlightning.reports.differences import PairedTests
from pdlightning.reports.findings import Finding
from pdlightning.reports.groups import Group, groups_of
from pdlightning.reports.papers import fmri
from pdlightning.reports.parts import Section, Table
from pdlightning.reports.paths import ReportedRun
from pdlightning.reports.rows import ResultRow, rows_of, shared_caveats


@dataclass(frozen=True)
class Contents:
    """The findings and the sections of one run's report."""

    run: ReportedRun
    with_figures: bool = True  # those that are drawn across a study's rows

    @cached_property
    def rows(self) -> list[ResultRow]:
        """The rows that have a test result."""
        return [row for row in self._planned if row.runs]

    @cached_property
    def findings(self) -> list[Finding]:
        """What the page opens with."""
        if self.run.type == "study":
            return findings.of_study(self._groups)
        if self.run.type == "sweep":
            return [sweep.finding(self.run, self.rows)]
        return [one_run.finding(self.run, self.rows, self._members)]

    def sections(self) -> list[Section]:
        """Returns the sections that have something to show, with the shared caveats on every table."""
        shared = shared_caveats(self.rows) if self.rows else self.run.caveats

        def marked(table: Table) -> Table:
            return replace(table, caveats=tuple(dict.fromkeys([*shared, *table.caveats])))

        found = [section for part in progress(self._parts(), "Report") for section in part]
        return [replace(one, tables=list(map(marked, one.tables))) for one in found if not one.is_empty]

    def _parts(self) -> Iterator[list[Section]]:
        run, rows = self.run, self.rows
        if run.type == "study":
            yield study.overview_sections(self._groups) + settings.sections(run, rows)
            yield study.result_sections(self._groups) + study.missing_sections(run)
        elif run.type == "sweep":
            yield sweep.result_sections(run, rows)
        else:
            yield [one_run.result_section(run, rows), *one_run.member_sections(run, rows, self._members)]
        yield subgroups.sections(run, rows) + controls.sections(run, rows)
        yield fmri.sections(run, rows)
        if self.with_figures:
            yield study.figure_sections(self._groups)
        yield one_run.figure_sections(run, rows) + one_run.record_sections(run, rows)

    @cached_property
    def _planned(self) -> list[ResultRow]:
        return rows_of(self.run)

    @cached_property
    def _groups(self) -> list[Group]:
        return groups_of(self._planned) if self.run.type == "study" else []

    @cached_property
    def _members(self) -> PairedTests | None:
        return one_run.member_tests(self.run, self.rows)
