"""Tests of the difference between models that were scored on the same samples."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import pandas as pd

from pdlightning.evaluation.bootstrap import BootstrapScorer
from pdlightning.evaluation.intervals import Interval, bootstrap_interval
from pdlightning.evaluation.predictions import is_correct, labels_of, probabilities_of

COMPARED = ("accuracy", "balanced_accuracy", "auroc")

_DRAWS = 10_000  # the least p is 2 / draws, which Holm's correction multiplies by the count of pairs


@dataclass(frozen=True)
class Difference:
    """One test of the difference between two models in one metric."""

    first: int  # positions in the list of tables
    second: int
    metric: str
    test: str  # bootstrap, McNemar or DeLong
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
    def resampled(index: int) -> tuple[dict[str, float], dict[str, np.ndarray] | None]:
        scorer = BootstrapScorer(tables[index], classes[index])
        return scorer.estimate(), scorer.resample(_DRAWS) if scorer.can_resample() else None

    found = []
    for first, second in pairs:
        if samples[first] != samples[second]:
            continue
        (before, draws_before), (after, draws_after) = resampled(first), resampled(second)
        exact = _exact_tests(tables[first], tables[second], classes[first])
        for metric in COMPARED:
            if math.isnan(difference := after[metric] - before[metric]):
                continue
            draws = draws_after[metric] - draws_before[metric] if draws_before and draws_after else None
            interval, p = _interval_and_p(difference, draws)
            found.append(Difference(first, second, metric, "bootstrap", difference, interval, p))
            if metric in exact:
                test, p = exact[metric]
                found.append(Difference(first, second, metric, test, difference, None, p))
    p_values = pd.Series([each.p for each in found], dtype=float)
    corrected = p_values.groupby([f"{each.metric} {each.test}" for each in found]).transform(holm)
    return [replace(each, p_holm=float(p)) for each, p in zip(found, corrected, strict=True)]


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
        _placements(second[side], second[~side]) - _placements(first[side], first[~side])
        for side in (positive, ~positive)
    ]
    variance = sum(gain.var(ddof=1) / len(gain) for gain in gains)
    if variance < 1e-20:
        return 1.0 if abs(gains[0].mean()) < 1e-12 else math.nan
    return math.erfc(abs(gains[0].mean()) / math.sqrt(2 * variance))


def _placements(scores: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Returns, for each score, the share of the other class's scores below it. A tie counts half."""
    others = np.sort(others)
    first, last = (np.searchsorted(others, scores, side) for side in ("left", "right"))
    return (first + last) / (2 * len(others))


def _interval_and_p(difference: float, draws: np.ndarray | None) -> tuple[Interval | None, float]:
    """Returns a difference's interval, and as its p twice the share of draws on the rarer side of zero."""
    if draws is None:
        return None, math.nan
    interval = bootstrap_interval(difference, draws)
    if interval is None and abs(difference) > 1e-12:
        return None, math.nan
    draws = draws[np.isfinite(draws)]
    rarer = min((draws <= 1e-12).sum(), (draws >= -1e-12).sum())
    return interval, min(1.0, float(2 * (rarer + 1) / (len(draws) + 1)))


def _exact_tests(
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
