"""Fits a temperature and a decision threshold to a model's validation predictions."""

import math

import numpy as np

from pdlightning.inference.errors import UserError

_TEMPERATURES = (0.25, 50.0)
# Only errors show how far confidence may rise. With fewer than this, the temperature can only soften.
_ERRORS_TO_SHARPEN = 20


def fit_temperature(labels: np.ndarray, probabilities: np.ndarray) -> float:
    """Returns the T for softmax(log(p) / T) with the least cross-entropy, shrunk toward 1 on few samples."""
    from scipy.optimize import minimize_scalar
    from scipy.special import log_softmax

    labels, probabilities = np.asarray(labels), np.asarray(probabilities, dtype=np.float64)
    samples, classes = probabilities.shape
    # Laplace's rule: n right answers of n support a confidence of (n + 1) / (n + 2), not of 1.
    targets = (np.eye(classes)[labels] * samples + 1) / (samples + classes)
    possible = probabilities > 0  # no temperature moves a zero
    logits = np.log(probabilities, where=possible, out=np.full_like(probabilities, -np.inf))

    def cost(log_temperature: float) -> float:
        scaled = log_softmax(logits / math.exp(log_temperature), axis=1)
        return log_temperature**2 / 2 - float(targets[possible] @ scaled[possible])

    best = math.exp(minimize_scalar(cost, bounds=np.log(_TEMPERATURES), method="bounded").x)
    errors = (probabilities.argmax(axis=1) != labels).sum()
    return best if errors >= _ERRORS_TO_SHARPEN else max(best, 1.0)


def choose_threshold(labels: np.ndarray, probabilities: np.ndarray, sensitivity: float) -> float:
    """Returns the threshold on p(positive) that reaches this sensitivity with the fewest false alarms."""
    labels, probabilities = np.asarray(labels), np.asarray(probabilities, dtype=np.float64)
    if probabilities.shape[1] != 2:
        raise UserError(
            "outputs.target_sensitivity needs a task of two classes. Leave it out, or set data.task."
        )
    scores = probabilities[:, 1]
    positives = np.sort(scores[labels == 1])[::-1]
    if not len(positives):
        raise UserError("outputs.target_sensitivity needs positive validation samples, and there are none.")
    last_found = positives[max(1, math.ceil(sensitivity * len(positives) - 1e-9)) - 1]
    # Halfway to the next score decides the same here, and leaves a margin for new samples.
    next_lower = scores[scores < last_found].max(initial=0)
    halfway = (last_found + next_lower) / 2
    return float(halfway if halfway > next_lower else last_found)
