"""Does a procedure beat chance when its labels are shuffled? An honest one can't."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from pdlightning.evaluation.bootstrap import Scorer
from pdlightning.evaluation.intervals import kish


@dataclass(frozen=True)
class ControlTest:
    balanced_accuracies: list[float]  # one per permutation
    chance: float
    p: float  # one-sided, before any correction


def against_chance(permutations: Sequence[pd.DataFrame], classes: Sequence[str]) -> ControlTest:
    """A t-test of the mean balanced accuracy, over the predictions of each permutation.

    A few permutations can agree by luck, so their variance is taken as at least that of guessing.
    A single permutation has only the latter, and gets a z-test.
    """
    from scipy.special import stdtr

    values = np.array([Scorer(table, classes).estimate()["balanced_accuracy"] for table in permutations])
    chance = float(np.mean([1 / table["label"].nunique() for table in permutations]))
    count, excess = len(values), values.mean() - chance
    variance = max(
        values.var(ddof=1) if count > 1 else 0, np.mean([_guessing_variance(t) for t in permutations])
    )
    p = stdtr(count - 1 or math.inf, -excess / math.sqrt(variance / count)) if variance > 0 else 1
    return ControlTest(values.tolist(), chance, float(p))


def _guessing_variance(table: pd.DataFrame) -> float:
    """Of the balanced accuracy, if each subject got one answer at random, at the model's own rates."""
    rates = table["prediction"].value_counts(normalize=True)
    by_class = [
        rates.get(name, 0) * (1 - rates.get(name, 0)) / kish(rows["subject"])
        for name, rows in table.groupby("label")
    ]
    return sum(by_class) / len(by_class) ** 2
