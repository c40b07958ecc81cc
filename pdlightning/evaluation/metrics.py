"""The metrics. They take a weight per row, so one formula serves an estimate and all its resamples."""

from typing import Any

import numpy as np

from pdlightning.inference.errors import UserError

NAMES = (
    "loss", "accuracy", "balanced_accuracy", "auroc", "ece", "precision", "recall", "specificity", "f1",
    "precision_weighted", "recall_weighted", "f1_weighted", "brier", "kappa",
)  # fmt: skip
BINS = 10

_SUM_TOLERANCE = 0.02  # a bfloat16 softmax, or probabilities rounded to two places, miss 1 by about 0.01


def score(labels: Any, probabilities: Any) -> dict[str, float]:
    """Returns all metrics, with NaN where one is undefined.

    `labels` are column indices into `probabilities`, which is [samples, classes]. Of two classes,
    class 1 is the positive one, and its probability alone may be given.
    """
    probabilities = _checked_probabilities(probabilities)
    labels = _checked_labels(labels, *probabilities.shape)
    weights = np.ones((1, len(labels)))
    values = weighted_metrics(
        labels, probabilities.argmax(axis=1), probabilities, probabilities.shape[1], weights
    )
    return {name: float(value[0]) for name, value in values.items()}


def weighted_metrics(
    labels: np.ndarray,
    predicted: np.ndarray,
    probabilities: np.ndarray | None,
    classes: int,
    weights: np.ndarray,
) -> dict[str, np.ndarray]:
    """Returns each metric under each row of `weights`, which is [draws, samples]."""
    cells = np.eye(classes * classes)[labels * classes + predicted]
    values = _from_confusion((weights @ cells).reshape(-1, classes, classes))
    if probabilities is not None:
        values |= _from_probabilities(labels, probabilities, weights)
    return {name: values.get(name, np.full(len(weights), np.nan)) for name in NAMES}


def confusion_matrix(labels: np.ndarray, predicted: np.ndarray, classes: int) -> np.ndarray:
    """Counts the samples in each cell, as [true, predicted]."""
    return np.bincount(labels * classes + predicted, minlength=classes * classes).reshape(classes, classes)


def confidence_bins(confidence: np.ndarray) -> np.ndarray:
    """Returns the index of each confidence's bin, among Guo's (0, 0.1], ..., (0.9, 1]."""
    return np.searchsorted(np.arange(1, BINS) / BINS, confidence)


def ratio(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    """Divides, giving NaN where the denominator is zero."""
    return numerator / np.where(denominator == 0, np.nan, denominator)


def mean_where_defined(values: np.ndarray) -> np.ndarray:
    """Averages over the first axis like `np.nanmean`, but without a warning where all are NaN."""
    return ratio(np.nansum(values, axis=0), np.isfinite(values).sum(axis=0))


def _from_confusion(counts: np.ndarray) -> dict[str, np.ndarray]:
    hits, support, predicted = np.einsum("dcc->dc", counts), counts.sum(axis=2), counts.sum(axis=1)
    total = support.sum(axis=1, keepdims=True)
    by_class = {
        "precision": ratio(hits, predicted),
        "recall": ratio(hits, support),
        "specificity": 1 - ratio(predicted - hits, total - support),
        "f1": ratio(2 * hits, support + predicted),
    }
    # In an average over classes, one that is never answered has precision 0, as in the paper's tables.
    averaged = by_class | {"precision": np.nan_to_num(by_class["precision"])}
    macro = {
        name: mean_where_defined(np.where(support > 0, each, np.nan).T) for name, each in averaged.items()
    }
    shares = ratio(support, total)
    accuracy = ratio(hits.sum(axis=1), total[:, 0])
    by_chance = (shares * ratio(predicted, total)).sum(axis=1)
    return {
        "accuracy": accuracy,
        "balanced_accuracy": macro["recall"],
        **({name: each[:, 1] for name, each in by_class.items()} if counts.shape[1] == 2 else macro),
        "precision_weighted": (shares * averaged["precision"]).sum(axis=1),
        "recall_weighted": accuracy,
        "f1_weighted": (shares * np.nan_to_num(by_class["f1"])).sum(axis=1),
        "kappa": ratio(accuracy - by_chance, 1 - by_chance),
    }


def _from_probabilities(
    labels: np.ndarray, probabilities: np.ndarray, weights: np.ndarray
) -> dict[str, np.ndarray]:
    classes = probabilities.shape[1]
    truth = np.eye(classes, dtype=bool)[labels]
    total = weights.sum(axis=1)
    confidence = probabilities.max(axis=1)
    gaps = (
        np.eye(BINS)[confidence_bins(confidence)]
        * ((probabilities.argmax(axis=1) == labels) - confidence)[:, None]
    )
    judged = [1] if classes == 2 else list(range(classes))
    return {
        "loss": ratio(weights @ -np.log(np.maximum(probabilities[truth], np.finfo(float).eps)), total),
        "brier": ratio(weights @ ((probabilities - truth)[:, judged] ** 2).sum(axis=1), total),
        "ece": ratio(np.abs(weights @ gaps).sum(axis=1), total),
        "auroc": mean_where_defined(
            np.stack([_auroc(truth[:, c], probabilities[:, c], weights) for c in judged])
        ),
    }


def _auroc(positive: np.ndarray, scores: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Returns the weighted share of (positive, negative) pairs in the right order. A tie counts half."""
    negatives = np.flatnonzero(~positive)
    negatives = negatives[np.argsort(scores[negatives])]
    below = np.zeros((len(weights), len(negatives) + 1))
    np.cumsum(weights.take(negatives, axis=1), axis=1, out=below[:, 1:])
    first, last = (np.searchsorted(scores[negatives], scores[positive], side) for side in ("left", "right"))
    positives = weights.compress(positive, axis=1)
    pairs = np.einsum("dn,dn->d", positives, below.take(first, axis=1) + below.take(last, axis=1)) / 2
    return ratio(pairs, positives.sum(axis=1) * below[:, -1])


def _numbers(given: Any, name: str) -> np.ndarray:
    if hasattr(given, "detach"):  # a tensor, perhaps on a GPU or in bfloat16
        given = given.detach().cpu().double()
    try:
        return np.asarray(given, dtype=np.float64)
    except (TypeError, ValueError) as error:
        hint = (
            "column indices such as 0 and 1, not class names" if name == "labels" else "rows of equal length"
        )
        raise UserError(f"score: {name} must be numbers ({hint}): {error}") from None


def _checked_probabilities(given: Any) -> np.ndarray:
    values = _numbers(given, "probabilities")
    if values.ndim not in (1, 2) or values.size == 0:
        raise UserError(
            f"score: probabilities has shape {values.shape}; give a row per sample, and at least one."
        )
    if not np.isfinite(values).all():
        raise UserError("score: probabilities holds NaN or infinity. Did the training diverge?")
    if values.min() < 0 or values.max() > 1 + 1e-6:
        raise UserError(
            f"score: probabilities range from {values.min():.3g} to {values.max():.3g}, outside 0 to 1. "
            "If they are logits, apply softmax first."
        )
    if values.ndim == 1 or values.shape[1] == 1:
        return np.column_stack([1 - values, values])
    worst = np.abs(values.sum(axis=1) - 1).argmax()
    if abs(values[worst].sum() - 1) > _SUM_TOLERANCE:
        raise UserError(
            f"score: row {worst} of probabilities sums to {values[worst].sum():.3g}, not 1. "
            "Give a row per sample and a column per class, after softmax."
        )
    return values


def _checked_labels(given: Any, samples: int, classes: int) -> np.ndarray:
    values = _numbers(given, "labels")
    if values.shape not in ((samples,), (samples, 1)):
        raise UserError(
            f"score: labels has shape {values.shape}; give one index for each of {samples} samples."
        )
    strays = values[~np.isin(values, np.arange(classes))]
    if len(strays):
        raise UserError(f"score: the label {strays[0]:g} is not a column index; give 0 to {classes - 1}.")
    return values.ravel().astype(np.int64)
