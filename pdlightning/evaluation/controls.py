"""Tests whether a procedure beats chance when its labels are shuffled. One without a leak can't."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from pdlightning.evaluation.bootstrap import estimates
from pdlightning.evaluation.intervals import kish_size
from pdlightning.evaluation.predictions import ScoredRows


@dataclass(frozen=True)
class ControlTest:
    """The result of testing runs with shuffled labels against chance."""

    balanced_accuracies: list[float]  # one per permutation
    chance: float
    p: float  # one-sided, before any correction


def against_chance(permutations: Sequence[pd.DataFrame], classes: Sequence[str]) -> ControlTest:
    """Tests the mean balanced accuracy of the permutations' predictions.

    It must stand out from the scatter of guessing (a z-test), since a few permutations can agree by luck,
    and from the permutations' own scatter (a t-test), which folds make wider. The larger p counts.
    """
    from scipy.special import ndtr, stdtr

    values = np.array(
        [estimates(ScoredRows.of(table, classes))["balanced_accuracy"] for table in permutations]
    )
    chance = float(np.mean([1 / table["label"].nunique() for table in permutations]))
    count, excess = len(values), values.mean() - chance
    guessing = np.mean([_guessing_variance(table) for table in permutations])
    p = ndtr(-excess / math.sqrt(guessing / count)) if guessing > 0 else 1
    if np.ptp(values) > 0:
        p = max(p, stdtr(count - 1, -excess / math.sqrt(values.var(ddof=1) / count)))
    return ControlTest(values.tolist(), chance, float(p))


def _guessing_variance(table: pd.DataFrame) -> float:
    """Returns the variance of the balanced accuracy if each subject were guessed at the model's rates."""
    rates = table["prediction"].value_counts(normalize=True)
    by_class = [
        rates.get(name, 0) * (1 - rates.get(name, 0)) / kish_size(rows["subject"])
        for name, rows in table.groupby("label")
    ]
    return sum(by_class) / len(by_class) ** 2
