"""How a study's rows differ in their settings."""

import re
from collections.abc import Iterator, Mapping

import pandas as pd

from pdlightning.config.loading import common_items
from pdlightning.reports.parts import Section, Table
from pdlightning.reports.paths import ReportedRun, without_paths
from pdlightning.reports.rows import ResultRow

_NOTE = (
    "A setting is listed if the study varies it, or if it differs as a result. The Record has the settings "
    "that all rows share."
)


def sections(run: ReportedRun, rows: list[ResultRow]) -> list[Section]:
    """Returns a table of what each name in a row's label stands for."""
    lines = [*_axes(run, rows), *_fusions(run, rows), *_resumes(rows)]
    table = Table("Settings that vary", pd.DataFrame(lines, columns=["Name", "Settings"]), _NOTE)
    return [Section("How the rows differ", tables=[table] if lines else [])]


def listed(params: Mapping[str, str]) -> str:
    """Returns settings as `key=value`, with a path left out."""
    shown = without_paths(params)
    return ", ".join(f"{key}={_short(shown[key]) if key in shown else '(a path)'}" for key in params)


def _axes(run: ReportedRun, rows: list[ResultRow]) -> Iterator[tuple[str, str]]:
    cells = [row for row in rows if not row.is_fusion and "labels" not in dict(row.position)]
    for axis, values in (run.study.axes if run.study else {}).items():
        written = {run.aliases.get(part, part): settings for part, settings in values}
        params = {
            part: common_items([row.first.record.params for row in cells if (axis, part) in row.position])
            for part in written
        }
        set_here = [key for settings in written.values() for key in settings]
        everywhere = [
            key for own in params.values() for key in own if not key.startswith(("seed", "resume."))
        ]
        differing = [
            key
            for key in dict.fromkeys([*set_here, *everywhere])
            if key in set_here or len({own[key] for own in params.values() if key in own}) > 1
        ]
        for part, own in params.items():
            if own and len(values) > 1:
                yield part, listed({key: own[key] for key in differing if key in own})


def _fusions(run: ReportedRun, rows: list[ResultRow]) -> Iterator[tuple[str, str]]:
    for name, fusion in (run.study.fusions if run.study else {}).items():
        if row := next(
            (row for row in rows if row.plan.members and (fusion.over, name) in row.position), None
        ):
            members = "; ".join(dict(member)[fusion.over] for member in row.plan.members)
            yield name, f"A fusion by the {fusion.rule} rule of: {members}"


def _resumes(rows: list[ResultRow]) -> Iterator[tuple[str, str]]:
    """Yields the runs that got more epochs than their row's settings say."""
    for record in (run.record for row in rows for run in row.runs):
        added = [
            int(n) for key, n in record.params.items() if re.fullmatch(r"resume\.\d+\.protocol\.epochs", key)
        ]
        if added:
            yield record.name, f"Resumed with protocol.epochs={max(added)}"


def _short(value: str) -> str:
    """Rounds a number that a sweep drew."""
    return f"{float(value):.3g}" if re.fullmatch(r"-?\d+\.\d{7,}(e-?\d+)?", value) else value
