"""Paired differences between rows."""

from dataclasses import dataclass, replace
from functools import cached_property

from pdlightning.evaluation.paired import SIGN_FLIP, Difference, holm, paired_differences
from pdlightning.evaluation.predictions import by_subject
from pdlightning.reports.rows import ResultRow

Pair = tuple[ResultRow, ResultRow]  # the second minus the first


@dataclass(frozen=True)
class PairedTests:
    """Pairs of rows that answer one question, and so share Holm's correction."""

    title: str
    pairs: list[Pair]
    of_fusions: bool = False  # each pair is a member and its fusion

    @property
    def missing(self) -> list[ResultRow]:
        """The rows without a result that the pairs name."""
        return list(dict.fromkeys(row for pair in self.pairs for row in pair if not row.runs))

    @cached_property
    def testable(self) -> list[Pair]:
        """The pairs whose rows both have a result."""
        return [pair for pair in self.pairs if all(row.runs for row in pair)]

    @cached_property
    def is_per_subject(self) -> bool:
        """Whether subjects' answers are compared: a fusion of spirals and waves shares only its subjects."""
        samples = ([set(row.predictions["sample"]) for row in pair] for pair in self.testable)
        return self.of_fusions and any(member != fusion for member, fusion in samples)

    @cached_property
    def results(self) -> dict[Pair, dict[str, Difference]]:
        """The sign-flip test of each metric, for the pairs that have the same test samples."""
        rows = list(dict.fromkeys(row for pair in self.testable for row in pair))
        tables = [
            by_subject(row.predictions, row.classes) if self.is_per_subject else row.predictions
            for row in rows
        ]
        pairs = [(rows.index(first), rows.index(second)) for first, second in self.testable]
        found = paired_differences(tables, [row.classes for row in rows], pairs)
        results: dict[Pair, dict[str, Difference]] = {}
        for each in (each for each in found if each.test == SIGN_FLIP):
            results.setdefault((rows[each.first], rows[each.second]), {})[each.metric] = each
        # A pair without a result still counts, so that deleting a run can't make the others significant.
        absent = [1.0] * (len(self.pairs) - len(self.testable))
        for metric in {each.metric for each in found}:
            tested = [tests for tests in results.values() if metric in tests]
            for tests, p in zip(tested, holm([tests[metric].p for tests in tested] + absent), strict=False):
                tests[metric] = replace(tests[metric], p_holm=float(p))
        return results
