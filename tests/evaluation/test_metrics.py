import math
import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as reference

from pdlightning import UserError, score
from pdlightning.evaluation.metrics import NAMES, weighted_metrics
from tests.predictions import from_counts


@st.composite
def scored_samples(draw, classes):
    """Every class is present. Small whole weights make ties, zeros, ones and bin edges common."""
    count = draw(classes)
    labels = [*range(count), *draw(st.lists(st.integers(0, count - 1), max_size=30))]
    row = st.lists(st.integers(0, 9), min_size=count, max_size=count).filter(any)
    weights = np.array(draw(st.lists(row, min_size=len(labels), max_size=len(labels))))
    return np.array(labels), weights / weights.sum(axis=1, keepdims=True)


def plain_ece(labels, probabilities):
    total = 0
    for m in range(10):
        members = [
            (row.argmax() == label, row.max()) for label, row in zip(labels, probabilities, strict=True)
        ]
        members = [
            (right, confidence) for right, confidence in members if m / 10 < confidence <= (m + 1) / 10
        ]
        if members:
            accuracy, confidence = np.mean(members, axis=0)
            total += len(members) / len(labels) * abs(accuracy - confidence)
    return total


@pytest.mark.parametrize(
    ("counts", "row", "places"),
    [
        ((83, 3, 0, 43), (0.9767, 0.9783, 0.9769), 4),
        ((85, 1, 0, 43), (0.9922, 0.9924, 0.9923), 4),
        ((225, 0, 71, 0), (0.760, 0.578, 0.657), 3),
        ((225, 0, 15, 0), (0.938, 0.879, 0.907), 3),
    ],
)
def test_gives_the_rows_of_the_datspect_paper(counts, row, places):
    scores = score(*from_counts(*counts))
    assert (
        tuple(round(scores[name], places) for name in ("accuracy", "precision_weighted", "f1_weighted"))
        == row
    )
    assert scores["recall_weighted"] == scores["accuracy"]


@given(scored_samples(st.integers(2, 4)))
def test_agrees_with_scikit_learn_and_a_plain_ece(samples):
    labels, probabilities = samples
    predicted, two = probabilities.argmax(axis=1), probabilities.shape[1] == 2
    scores = probabilities[:, 1] if two else probabilities
    counts = reference.multilabel_confusion_matrix(labels, predicted)
    specificities = counts[:, 0, 0] / counts[:, 0].sum(axis=1)
    expected = {
        "loss": reference.log_loss(labels, probabilities),
        "accuracy": reference.accuracy_score(labels, predicted),
        "balanced_accuracy": reference.balanced_accuracy_score(labels, predicted),
        "auroc": reference.roc_auc_score(labels, scores, multi_class="ovr"),
        "ece": plain_ece(labels, probabilities),
        "specificity": specificities[1] if two else specificities.mean(),
        "brier": reference.brier_score_loss(labels, scores),
        "kappa": reference.cohen_kappa_score(labels, predicted),
    }
    for suffix, average, undefined in (
        ("", "binary" if two else "macro", np.nan if two else 0),
        ("_weighted", "weighted", 0),
    ):
        values = reference.precision_recall_fscore_support(
            labels, predicted, average=average, zero_division=undefined
        )
        expected |= {
            name + suffix: value for name, value in zip(("precision", "recall", "f1"), values, strict=False)
        }
    assert score(labels, probabilities) == pytest.approx(expected, abs=1e-9, nan_ok=True)


@given(scored_samples(st.integers(2, 3)), st.integers(0, 1000))
def test_a_weight_counts_as_that_many_copies(samples, seed):
    labels, probabilities = samples
    copies = np.random.default_rng(seed).integers(0, 4, len(labels)) + np.eye(len(labels), dtype=int)[0]
    weighted = weighted_metrics(
        labels, probabilities.argmax(axis=1), probabilities, probabilities.shape[1], copies[None]
    )
    expected = score(labels.repeat(copies), probabilities.repeat(copies, axis=0))
    assert {name: values[0] for name, values in weighted.items()} == pytest.approx(
        expected, abs=1e-9, nan_ok=True
    )


def test_a_confidence_of_one_stays_in_the_last_bin():
    assert score([0, 1], [1.0, 0.95])["ece"] == pytest.approx(0.475)


def test_what_is_undefined_is_nan_without_a_warning():
    with warnings.catch_warnings(action="error"):
        scores = score([0, 0], [0.1, 0.2])
    assert list(scores) == list(NAMES)
    assert {name for name in scores if math.isnan(scores[name])} == {
        "auroc",
        "precision",
        "recall",
        "f1",
        "kappa",
    }


def test_a_class_that_is_absent_is_left_out_of_the_means():
    scores = score([0, 0, 2], [[0.8, 0.1, 0.1], [0.3, 0.6, 0.1], [0.1, 0.1, 0.8]])
    assert (scores["balanced_accuracy"], scores["auroc"]) == (0.75, 1)


def test_takes_lists_frames_booleans_and_the_positive_probability_alone():
    both = np.array([[0.75, 0.25], [0.5, 0.5], [0.125, 0.875]])
    expected = score(np.array([0, 1, 1]), both)
    assert score([False, True, True], both.tolist()) == expected
    assert score(pd.Series([0.0, 1, 1], index=[7, 3, 5]), pd.DataFrame(both)) == expected
    assert score([[0], [1], [1]], both[:, 1]) == score((0, 1, 1), both[:, 1:]) == expected


def test_takes_tensors_as_a_training_loop_has_them():
    import torch

    logits = torch.tensor([[2.0, 0.3], [0.1, 0.4]], requires_grad=True)
    assert score(torch.tensor([0, 1]), logits.bfloat16().softmax(1))["accuracy"] == 1


@pytest.mark.parametrize(
    ("labels", "probabilities", "cause"),
    [
        ([0, 1], [[2.0, -1.0], [0.1, 3.0]], "logits"),
        ([0, 1], [[0.2, 0.8], [0.3, 0.3]], "row 1 of probabilities sums to 0.6"),
        ([0, 1], [0.2, float("nan")], "NaN"),
        ([0, 1, 1], [0.2, 0.8], "each of 2 samples"),
        ([[1, 0], [0, 1]], [0.2, 0.8], r"shape \(2, 2\)"),
        ([], [], "at least one"),
        ([1, 2], [0.2, 0.8], "label 2 is not a column index"),
        ([0, 0.5], [0.2, 0.8], "label 0.5"),
        (["PD", "Control"], [0.2, 0.8], "not class names"),
        ([0, 1], [[0.5, 0.5], [1.0]], "equal length"),
    ],
)
def test_bad_input_is_refused_with_its_cause(labels, probabilities, cause):
    with pytest.raises(UserError, match=cause):
        score(labels, probabilities)
