import json
import math
from functools import partialmethod

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import bootstrap, norm
from statsmodels.stats.proportion import proportion_confint

from pdlightning import UserError, score
from pdlightning.evaluation.bootstrap import Scorer
from pdlightning.evaluation.intervals import wilson
from pdlightning.evaluation.summary import Summary, point_metrics, summarize
from tests.predictions import CLASSES, binormal, from_counts, table_of


@given(st.integers(1, 2000), st.floats(0, 1))
def test_wilson_agrees_with_statsmodels(size, share):
    hits = round(share * size)
    assert wilson(hits / size, size) == pytest.approx(
        proportion_confint(hits, size, method="wilson"), abs=1e-12
    )


def test_with_one_sample_a_subject_proportions_get_plain_wilson_intervals():
    summary = summarize(table_of(*from_counts(80, 6, 3, 40)), CLASSES)
    counts = {"accuracy": (120, 129), "recall": (80, 86), "specificity": (40, 43), "precision": (80, 83)}
    for name, (hits, size) in counts.items():
        assert summary.intervals[name] == pytest.approx(proportion_confint(hits, size, method="wilson"))
    assert (summary.samples, summary.subjects, summary.majority) == (129, 129, pytest.approx(86 / 129))


def test_the_bootstrap_agrees_with_scipy():
    labels, scores, _ = binormal(np.random.default_rng(0), 100, 200, 1.5)
    errors = (scores - labels) ** 2
    expected = bootstrap(
        (errors[:100], errors[100:]),
        lambda a, b, axis: (a.sum(axis) + b.sum(axis)) / 300,
        method="percentile",
        random_state=0,
    )
    found = summarize(table_of(labels, scores), CLASSES).intervals["brier"]
    assert found == pytest.approx(tuple(expected.confidence_interval), abs=0.002)


def test_a_perfect_score_keeps_a_wide_interval_and_a_degenerate_bootstrap_says_so():
    summary = summarize(table_of(*from_counts(86, 0, 0, 43)), CLASSES)
    assert summary.intervals["accuracy"] == pytest.approx((0.9711, 1), abs=1e-4)
    assert summary.intervals["auroc"] is None
    assert summary.text("auroc") == "1.000 [unavailable]"


def test_a_class_of_one_subject_has_no_bootstrap():
    summary = summarize(
        table_of([0, 0, 1, 1, 1], [0.2, 0.7, 0.6, 0.9, 0.4], subjects=[0, 0, 1, 2, 3]), CLASSES
    )
    assert summary.intervals["auroc"] is None
    assert summary.intervals["accuracy"] is not None


@pytest.mark.parametrize("how", ["repeats", "copies", "visits"])
def test_the_same_answers_again_never_narrow_an_interval(how):
    labels, scores, _ = binormal(np.random.default_rng(1), 20, 30, 1.5)
    again = [
        table_of(labels, scores, repeat=i * (how == "repeats"), prefix=f"s{i * (how == 'visits')}-")
        for i in range(4)
    ]
    once, often = summarize(again[0], CLASSES), summarize(pd.concat(again), CLASSES)
    assert often.metrics == pytest.approx(once.metrics)
    for name, interval in once.intervals.items():
        assert often.intervals[name] == pytest.approx(interval), name
    assert (often.samples, often.subjects) == (200 if how == "visits" else 50, 50)


def test_repeated_holdouts_give_the_mean_of_their_metrics():
    random = np.random.default_rng(2)
    labels, scores, _ = binormal(random, 30, 50, 1.5)
    picks = [random.choice(80, size, replace=False) for size in (20, 25, 30)]
    table = pd.concat(table_of(labels, scores, repeat=i).iloc[rows] for i, rows in enumerate(picks))
    summary = summarize(table, CLASSES)
    expected = pd.DataFrame([score(labels[rows], scores[rows]) for rows in picks]).mean().to_dict()
    assert summary.metrics == pytest.approx(expected | {"subject_accuracy": expected["accuracy"]})
    assert (summary.samples, summary.repeats) == (len(set(np.concatenate(picks))), 3)
    assert all(low <= summary.metrics[name] <= high for name, (low, high) in summary.intervals.items())


def test_without_probabilities_the_prediction_column_is_scored():
    table = table_of(*from_counts(8, 2, 1, 9)).drop(columns=["p_Control", "p_PD"])
    summary = summarize(table, CLASSES)
    assert summary.metrics["accuracy"] == 0.85
    assert {name for name, value in summary.metrics.items() if math.isnan(value)} == {
        "auroc",
        "ece",
        "brier",
        "loss",
    }
    stored = json.loads(json.dumps(summary.to_dict(), allow_nan=False))
    assert Summary.from_dict(stored).lines() == summary.lines()
    with pytest.raises(UserError, match="newer"):
        Summary.from_dict(stored | {"format": 2})


def test_a_subject_is_judged_by_the_mean_of_their_probabilities():
    table = table_of([1, 1, 1, 0], [0.45, 0.45, 0.99, 0.1], subjects=[0, 0, 0, 1])
    metrics = point_metrics(table, CLASSES)
    assert (metrics["accuracy"], metrics["subject_accuracy"]) == (0.5, 1)
    assert point_metrics(table.drop(columns=["p_Control", "p_PD"]), CLASSES)["subject_accuracy"] == 0.5


def test_three_classes_of_which_one_is_absent():
    classes = ["Control", "Prodromal", "PD"]
    probabilities = np.random.default_rng(3).dirichlet([1, 1, 1], 30)
    summary = summarize(table_of([0, 2] * 15, probabilities, classes=classes), classes)
    assert summary.chance == 0.5
    assert all(summary.intervals.values())


def test_says_when_the_model_answers_one_class_or_is_at_chance():
    one_class = summarize(table_of(*from_counts(225, 0, 15, 0)), CLASSES)
    assert one_class.one_class
    assert "same answer for every sample" in one_class.lines()[-1]
    for distance, at_chance in ((0, True), (2, False)):
        summary = summarize(table_of(*binormal(np.random.default_rng(4), 40, 40, distance)), CLASSES)
        assert not summary.one_class
        assert ("at chance" in summary.lines()[-1]) == at_chance


@pytest.mark.slow
@pytest.mark.parametrize(
    ("controls", "patients", "visits", "auroc"), [(43, 86, 1, 0.9), (12, 15, 1, 0.8), (30, 60, 3, 0.9)]
)
def test_intervals_cover_the_truth_about_95_times_in_100(controls, patients, visits, auroc, monkeypatch):
    monkeypatch.setattr(Scorer, "resample", partialmethod(Scorer.resample, draws=400))
    random, distance = np.random.default_rng(0), norm.ppf(auroc) * 2**0.5
    truth, covered = {"accuracy": norm.cdf(distance / 2), "auroc": auroc}, []
    for _ in range(200):
        table = table_of(*binormal(random, controls, patients, distance, visits, correlation=0.7))
        intervals = summarize(table, CLASSES).intervals
        covered.append(
            {
                name: intervals[name][0] <= truth[name] <= intervals[name][1]
                for name in truth
                if intervals[name]
            }
        )
    assert pd.DataFrame(covered, dtype=float).mean().between(0.915, 0.985).all()
