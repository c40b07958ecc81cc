"""Predictions tables with known properties."""

import numpy as np
import pandas as pd
from scipy.special import expit

from pdlightning.evaluation.predictions import make_predictions
from pdlightning.inference.predictor import ModelOutput

CLASSES = ["Control", "PD"]


def table_of(labels, probabilities, subjects=None, classes=CLASSES, repeat=0, prefix="s", kind=""):
    """`probabilities` is p(PD), or a row per sample. By default each sample has its own subject."""
    probabilities = np.asarray(probabilities, dtype=float)
    if probabilities.ndim == 1:
        probabilities = np.column_stack([1 - probabilities, probabilities])
    numbers = range(len(labels))
    rows = pd.DataFrame(
        {
            "sample": [f"{prefix}{i}" for i in numbers],
            "subject": [f"person{i}" for i in (numbers if subjects is None else subjects)],
            "label": np.array(classes)[np.asarray(labels, dtype=int)],
            "kind": kind,
        }
    )
    return make_predictions(rows, classes, ModelOutput.from_probabilities(probabilities), repeat)


def from_counts(true_positive, false_negative, false_positive, true_negative):
    """Labels and p(PD) with this confusion matrix."""
    counts = [true_positive, false_negative, false_positive, true_negative]
    return np.repeat([1, 1, 0, 0], counts), np.repeat([0.9, 0.1, 0.9, 0.1], counts)


def binormal(random, controls, patients, distance, visits=1, correlation=0.0):
    """Scores of unit variance, whose class means are `distance` apart: labels, p(PD), subjects.

    The true accuracy is Φ(distance / 2), and the true AUROC Φ(distance / √2). Subjects have `visits`
    samples on average, with this correlation.
    """
    count = controls + patients
    subjects = np.repeat(np.arange(count), random.integers(1, 2 * visits, size=count))
    labels = (subjects >= controls).astype(int)
    noise = random.normal(size=count)[subjects] * correlation**0.5
    noise += random.normal(size=len(subjects)) * (1 - correlation) ** 0.5
    return labels, expit(noise + distance * (labels - 0.5)), subjects
