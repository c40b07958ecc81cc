"""Tests of the difference between models that were scored on the same samples."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import pandas as pd

from pdlightning.evaluation.credits import METRICS, Credits, placements
from pdlightning.evaluation.intervals import Interval
from pdlightning.evaluation.predictions import ScoredRows, is_correct, labels_of, probabilities_of

SIGN_FLIP = "sign-flip"

_LEVEL = 0.05
_DRAWS = 2**14  # the least p is about 1 / draws, which Holm's correction multiplies by the count of pairs
_SEED = 0
_ROUNDING = 1e-12


@dataclass(frozen=True)
class Difference:
    """One test of the difference between two models in one metric."""

    first: int  # positions in the list of tables
    second: int
    metric: str
    test: str  # sign-flip, McNemar or DeLong
    difference: float  # the second minus the first
    interval: Interval | None
    p: float
    p_holm: float = math.nan


def _scored_samples(table: pd.DataFrame) -> frozenset[tuple[str, ...]]:
    """Returns a table's samples with their subjects and labels. Tables can be paired if these are equal."""
    return frozenset(zip(table["sample"], table["subject"], table["label"], strict=True))


def paired_differences(
    tables: Sequence[pd.DataFrame], classes: Sequence[Sequence[str]], pairs: Iterable[tuple[int, int]]
) -> list[Difference]:
    """Tests those of the pairs that share samples and labels. Holm's correction is per metric and test."""
    samples = [(_scored_samples(table), tuple(own)) for table, own in zip(tables, classes, strict=True)]

    @cache
    def credits_of(index: int) -> dict[str, Credits | None]:
        scored = ScoredRows.of(tables[index], classes[index])
        return {metric: Credits.of(scored, metric) for metric in METRICS}

    found = []
    for first, second in pairs:
        if samples[first] != samples[second]:
            continue
        classical = _classical_tests(tables[first], tables[second], classes[first])
        for metric in METRICS:
            before, after = credits_of(first)[metric], credits_of(second)[metric]
            if not (before and after):
                continue
            difference = after.estimate - before.estimate
            found.append(Difference(first, second, metric, SIGN_FLIP, difference, *sign_flip(before, after)))
            if metric in classical:
                test, p = classical[metric]
                found.append(Difference(first, second, metric, test, difference, None, p))
    p_values = pd.Series([each.p for each in found], dtype=float)
    corrected = p_values.groupby([f"{each.metric} {each.test}" for each in found]).transform(holm)
    return [replace(each, p_holm=float(p)) for each, p in zip(found, corrected, strict=True)]


def sign_flip(before: Credits, after: Credits, draws: int = _DRAWS) -> tuple[Interval, float]:
    """Returns the 95% interval of the second model's gain, and the two-sided p of a sign-flip test.

    If the models are equally good, each subject's gain is as likely as its negative. The interval leaves
    out zero exactly when p is at most 0.05.
    """
    difference, middle = after.estimate - before.estimate, (after.estimate + before.estimate) / 2
    gains = after.earned - before.earned - middle * (after.weights - before.weights)
    # Each class is also flipped alone, and the largest p counts. In the AUROC, a few controls that change
    # places move every patient's placement a little, which is no further evidence.
    strata = np.unique(before.strata)
    parts = [gains, *(gains[before.strata == stratum] for stratum in strata if len(strata) > 1)]
    p, critical = map(float, np.max([_flip_signs(part, abs(difference), draws) for part in parts], axis=0))

    low, high = _newcombe_interval(before, after)
    if p > _LEVEL:
        return (min(low, 0), max(high, 0)), p
    # Where only the test rules out zero, the bound on that side is the test's own.
    if difference > 0:
        return (low if low > 0 else difference - critical, high), p
    return (low, high if high < 0 else difference + critical), p


def holm(p_values: Iterable[float]) -> np.ndarray:
    """Applies Holm's step-down correction. An undefined p stays so, and is not counted."""
    given = np.array(list(p_values), dtype=float)
    order = np.argsort(given)[: np.isfinite(given).sum()]
    corrected = np.full(len(given), np.nan)
    corrected[order] = np.minimum(1, np.maximum.accumulate(given[order] * np.arange(len(order), 0, -1)))
    return corrected


def mcnemar(first_right: np.ndarray, second_right: np.ndarray) -> float:
    """Returns the two-sided p of McNemar's exact test, from the samples that only one model gets right."""
    from scipy.special import bdtr

    alone = int((first_right & ~second_right).sum()), int((second_right & ~first_right).sum())
    return min(1.0, 2 * float(bdtr(min(alone), sum(alone), 0.5)))


def delong(positive: np.ndarray, first: np.ndarray, second: np.ndarray) -> float:
    """Returns the two-sided p of DeLong's test of two AUROCs, from two models' scores of the same samples."""
    if min(positive.sum(), (~positive).sum()) < 2:
        return math.nan
    gains = [
        placements(second[side], second[~side]) - placements(first[side], first[~side])
        for side in (positive, ~positive)
    ]
    variance = sum(gain.var(ddof=1) / len(gain) for gain in gains)
    if variance < 1e-20:
        return 1.0 if abs(gains[0].mean()) < 1e-12 else math.nan
    return math.erfc(abs(gains[0].mean()) / math.sqrt(2 * variance))


def _flip_signs(gains: np.ndarray, observed: float, draws: int) -> tuple[float, float]:
    """Returns how often the gains' sum reaches `observed` under flipped signs, and its 95th percentile."""
    gains = gains[np.abs(gains) > _ROUNDING]
    if len(gains) <= math.log2(draws):
        sums = _all_sums(gains)
    else:
        rng, sums = np.random.default_rng(_SEED), np.zeros(draws)
        for eight in np.pad(gains, (0, -len(gains) % 8)).reshape(-1, 8):  # a random byte picks their signs
            sums += _all_sums(eight)[rng.integers(256, size=draws, dtype=np.uint8)]
        sums[0] = gains.sum()  # with the signs as they are among the draws, p is never 0
    sums = np.sort(np.abs(sums))
    return float(np.mean(sums >= observed - _ROUNDING)), float(sums[-1 - int(_LEVEL * len(sums))])


def _all_sums(gains: np.ndarray) -> np.ndarray:
    return _all_signs(len(gains)) @ gains


@cache
def _all_signs(count: int) -> np.ndarray:
    return 1.0 - 2 * (np.arange(2**count)[:, None] >> np.arange(count) & 1)


def _newcombe_interval(before: Credits, after: Credits) -> Interval:
    """Joins the two models' own intervals, allowing for their correlation, as Newcombe (1998) does."""
    # A little variance of their own keeps a few shared errors from proving the two models the same.
    imagined = 0.1 / max(before.size, after.size) ** 2
    squares = [float(each.residuals @ each.residuals) + imagined for each in (before, after)]
    correlation = float(before.residuals @ after.residuals) / math.sqrt(math.prod(squares))

    def margin(one: float, other: float) -> float:
        return math.sqrt(one**2 + other**2 - 2 * correlation * one * other)

    (before_low, before_high), (after_low, after_high) = before.interval(), after.interval()
    below = margin(after.estimate - after_low, before_high - before.estimate)
    above = margin(after_high - after.estimate, before.estimate - before_low)
    difference = after.estimate - before.estimate
    return max(-1, difference - below), min(1, difference + above)


def _classical_tests(
    first: pd.DataFrame, second: pd.DataFrame, classes: Sequence[str]
) -> dict[str, tuple[str, float]]:
    """Runs McNemar's and DeLong's tests, by metric. They assume independence, so need a row per subject."""
    if not (first["subject"].is_unique and second["subject"].is_unique):
        return {}
    tables = [table.sort_values("subject") for table in (first, second)]
    tests = {"accuracy": ("McNemar", mcnemar(*map(is_correct, tables)))}
    before, after = (probabilities_of(table, classes) for table in tables)
    if len(classes) == 2 and before is not None and after is not None:
        tests["auroc"] = ("DeLong", delong(labels_of(tables[0], classes) == 1, before[:, 1], after[:, 1]))
    return tests
