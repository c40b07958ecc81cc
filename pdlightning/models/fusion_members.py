"""The members of a fusion, and the checks that joining them is sound."""

from dataclasses import dataclass
from functools import cached_property
from itertools import permutations

import pandas as pd

from pdlightning.caveats import AS_PUBLISHED
from pdlightning.evaluation.ensembles import row_keys
from pdlightning.inference.errors import UserError
from pdlightning.tracking.stored_run import StoredRun

POOL = "pool"

_SAME_SPLIT = "Train them on the same data, with the same split.* settings"


@dataclass(frozen=True)
class Members:
    """The runs that a fusion joins."""

    runs: list[StoredRun]

    @property
    def classes(self) -> list[str]:
        """The classes, which all members share."""
        return self.runs[0].record.classes

    @cached_property
    def splits(self) -> list[pd.DataFrame]:
        """Each member's split.csv."""
        return [_split_of(run) for run in self.runs]

    @cached_property
    def kinds(self) -> list[str] | None:
        """Each member's kind of drawing, where each has its own. Else they must share their samples."""
        each = [set(split.get("kind", [""])) for split in self.splits]
        kinds = [min(own) for own in each]
        distinct = all(len(own) == 1 for own in each) and len(set(kinds) - {""}) == len(kinds)
        return kinds if distinct else None

    def check(self, rule: str) -> None:
        """Raises a UserError unless the rule can join these runs without a leak."""
        # Runs that all keep their test sets unseen can be fused on their validation sets.
        if any(run.test is not None or run.val is None for run in self.runs):
            for run in self.runs:
                run.scored()
        self._check_classes()
        self._check_labels()
        # As published, the members leak already, and the fusion is marked as they are.
        if not all(AS_PUBLISHED in run.caveats for run in self.runs):
            self._check_leaks()
        if self.kinds is None:
            self._check_same_samples(rule)
        else:
            self._check_same_folds(rule)

    def _check_classes(self) -> None:
        for other in self.runs[1:]:
            if other.record.classes != self.classes:
                raise UserError(
                    f"Run {self.runs[0].title} has the classes {self.classes}, and {other.title} has "
                    f"{other.record.classes}. Fuse runs of one task."
                )

    def _check_labels(self) -> None:
        # A diagnosis may change between a subject's visits, but not between their drawings.
        key = "sample" if self.kinds is None else "subject"
        if differing := (pd.concat(self.splits).groupby(key)["label"].nunique() > 1).sum():
            raise UserError(
                f"These runs disagree on the labels of {differing} {key}s. "
                "Fuse runs on the same labels; controls need the same seed."
            )

    def _check_leaks(self) -> None:
        tested, seen = ([_subjects(split, test) for split in self.splits] for test in (True, False))
        for scored, trained in permutations(range(len(self.runs)), 2):
            if leaked := {subject for *_, subject in tested[scored] & seen[trained]}:
                raise UserError(
                    f"Run {self.runs[trained].title} was trained or tuned on {len(leaked)} test subjects "
                    f"of {self.runs[scored].title}, so their fusion would leak. {_SAME_SPLIT}."
                )

    def _check_same_samples(self, rule: str) -> None:
        rows = [set(row_keys(split[split["part"] == "test"])) for split in self.splits]
        for other, own in zip(self.runs, rows, strict=True):
            if own != rows[0]:
                raise UserError(
                    f"Runs {self.runs[0].title} and {other.title} have different test samples. "
                    f"{_SAME_SPLIT}, or give one run for spirals and one for waves."
                )
        if rule == POOL:
            raise UserError("pool would count each of these runs' samples twice. Use soft, hard or fuzzy.")

    def _check_same_folds(self, rule: str) -> None:
        if len({frozenset(zip(split["repeat"], split["fold"], strict=True)) for split in self.splits}) > 1:
            raise UserError(f"These runs have different folds or repeats. {_SAME_SPLIT}.")
        if rule == "fuzzy":
            raise UserError("These runs are on different kinds of drawing. Join them by soft, hard or pool.")


def _split_of(run: StoredRun) -> pd.DataFrame:
    if run.split is None:
        raise UserError(f"Run {run.title} has no split.csv to check for leaks. Fuse runs that were trained.")
    return run.split


def _subjects(split: pd.DataFrame, test: bool) -> set[tuple[int, int, str]]:
    """Returns each fold's test subjects, or all its other subjects."""
    rows = split[(split["part"] == "test") == test]
    return set(zip(rows["repeat"], rows["fold"], rows["subject"], strict=True))
