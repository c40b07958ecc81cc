"""Metrics of scored rows, as they are and under resampling of their subjects."""

import math
from dataclasses import replace

import numpy as np

from pdlightning.evaluation.intervals import IMAGINED_WEIGHT, Interval
from pdlightning.evaluation.metrics import NAMES, mean_where_defined, weighted_metrics
from pdlightning.evaluation.predictions import ScoredRows
from pdlightning.inference.predictor import ModelOutput

DRAWS = 2000

_SEED = 0
_WEIGHTS_AT_ONCE = 500_000  # few enough to stay in the processor's cache
_IMAGINED_CONFIDENCE = 0.99


def estimates(scored: ScoredRows) -> dict[str, float]:
    """Returns each metric's mean over the repeats."""
    repeats = [_metrics(scored, rows, np.ones((1, len(rows)))) for rows in scored.repeats]
    return {name: float(value[0]) for name, value in _mean(repeats).items()}


def bootstrap_intervals(scored: ScoredRows, draws: int = DRAWS) -> dict[str, Interval | None]:
    """Returns each metric's 95% interval from Rubin's Bayesian bootstrap over subjects.

    Resampling alone sees no uncertainty where all subjects are right, or all get the same answer. So half
    of the draws add imagined subjects who are confidently wrong, and half ones who are right. The interval
    spans the percentile intervals of both.
    """
    rng, intervals = np.random.default_rng(_SEED), dict[str, Interval | None].fromkeys(NAMES)
    halves = [_resample(scored, right, draws // 2, rng) for right in (False, True)]
    for name, estimate in estimates(scored).items():
        if math.isfinite(estimate):
            ends = np.nanquantile([half[name] for half in halves], [0.025, 0.975], axis=1)
            low, high = min(ends.min(), estimate), max(ends.max(), estimate)
            if name == "ece":  # noise only ever adds to it, so it may lie as far below as the draws lie above
                low = max(0, min(low, 2 * estimate - high))
            # A test set of one class fixes some metrics, whatever the answers.
            intervals[name] = (float(low), float(high)) if high - low > 1e-9 else None
    return intervals


def _resample(scored: ScoredRows, right: bool, draws: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
    cells = [
        (label, answer)
        for label in np.unique(scored.labels)
        for answer in range(scored.classes)
        if (label == answer) == right
    ]
    labels, answers = np.array(cells).T
    doubt = (1 - _IMAGINED_CONFIDENCE) / (scored.classes - 1)
    probabilities = np.where(np.eye(scored.classes, dtype=bool)[answers], _IMAGINED_CONFIDENCE, doubt)
    output = ModelOutput(answers, None if scored.output.probabilities is None else probabilities)
    output = ModelOutput.concatenate([scored.output, output])
    extended = replace(scored, labels=np.concatenate([scored.labels, labels]), output=output)
    added = len(scored.labels) + np.arange(len(cells))

    batches, at_once = [], max(1, _WEIGHTS_AT_ONCE // max(map(len, scored.repeats)))
    for start in range(0, draws, at_once):
        count, repeats = min(at_once, draws - start), []
        real = rng.standard_exponential((count, scored.subjects))
        # Each class gets one imagined subject, with as many rows as the average real one.
        imagined = rng.standard_gamma(IMAGINED_WEIGHT * len(set(labels)) / len(cells), (count, len(cells)))
        for rows in scored.repeats:
            weights = real.take(scored.subject[rows], axis=1), imagined * len(rows) / scored.subjects
            repeats.append(_metrics(extended, np.concatenate([rows, added]), np.hstack(weights)))
        batches.append(_mean(repeats))
    return {name: np.concatenate([batch[name] for batch in batches]) for name in NAMES}


def _metrics(scored: ScoredRows, rows: np.ndarray, weights: np.ndarray) -> dict[str, np.ndarray]:
    predicted, probabilities = scored.output.predicted[rows], scored.output.probabilities
    probabilities = None if probabilities is None else probabilities[rows]
    return weighted_metrics(scored.labels[rows], predicted, probabilities, scored.classes, weights)


def _mean(repeats: list[dict[str, np.ndarray]]) -> dict[str, np.ndarray]:
    return {name: mean_where_defined(np.stack([each[name] for each in repeats])) for name in NAMES}
