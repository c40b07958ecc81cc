"""Runs side by side, with paired tests between those that were scored on the same samples."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

from pdlightning.evaluation.paired import Difference
from pdlightning.reports.differences import differences_of
from pdlightning.reports.rows import ResultRow
from pdlightning.tracking.store import open_store
from pdlightning.tracking.stored_run import open_runs


@dataclass(frozen=True)
class Comparison:
    """The runs that were compared, and the tests between them."""

    rows: list[ResultRow]
    differences: list[Difference]
    untested: list[tuple[int, int]]  # pairs whose samples or labels differ

    def to_dict(self) -> dict[str, Any]:
        """Returns what `compare --json` prints."""
        ids = [row.first.record.id for row in self.rows]
        return {
            "runs": [
                {"run_id": run_id, "name": row.label, "marks": row.caveats, **row.summary.to_dict()}
                for run_id, row in zip(ids, self.rows, strict=True)
            ],
            "tests": [
                vars(each) | {"first": ids[each.first], "second": ids[each.second]}
                for each in self.differences
            ],
            "untested": [[ids[first], ids[second]] for first, second in self.untested],
        }


def compare(names: Sequence[str]) -> Comparison:
    """Compares the runs with these ids or prefixes, pair by pair."""
    runs = open_runs(open_store(create=False), names, "compare")
    rows = [ResultRow(run.record.name, [run]) for run in runs]
    pairs = list(combinations(range(len(rows)), 2))
    differences = differences_of(rows, pairs)
    tested = {(each.first, each.second) for each in differences}
    return Comparison(rows, differences, [pair for pair in pairs if pair not in tested])
