import json
import math

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import bootstrap, norm
from statsmodels.stats.proportion import proportion_confint

from pdlightning import UserError, score
from pdlightning.evaluation.bootstrap import estimates
from pdlightning.evaluation.credits import METRICS, Credits
from pdlightning.evaluation.intervals import effective_size, wilson
from pdlightning.evaluation.predictions import is_correct, with_threshold
from pdlightning.evaluation.summary import Summary, point_metrics, summarize
from tests.predictions import CLASSES, binormal, from_counts, table_of
from tests.simulation import Design, auroc_coverage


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
    assert found == pytest.approx(tuple(expected.confidence_interval), abs=0.007)


@pytest.mark.parametrize(
    "counts",
    [
        (86, 0, 0, 43),
        (0, 86, 43, 0),
        (22, 0, 17, 0),
        (0, 22, 0, 17),
        (20, 0, 0, 2),
        (3, 0, 0, 1),
    ],
)
def test_every_defined_metric_has_an_interval_with_some_width(counts):
    summary = summarize(table_of(*from_counts(*counts)), CLASSES)
    for name, value in summary.metrics.items():
        if math.isnan(value):
            assert summary.intervals[name] is None, name
        else:
            low, high = summary.intervals[name]
            assert low <= value <= high and high - low > 0.01, name


def test_a_metric_that_one_class_fixes_has_no_interval():
    summary = summarize(table_of(*from_counts(5, 0, 0, 0)), CLASSES)
    assert (summary.text("precision_weighted"), summary.text("auroc")) == ("1.000 [unavailable]", "undefined")


def test_the_ece_of_a_constant_answer_is_as_unsure_as_the_share_of_patients():
    summary = summarize(table_of([0] * 17 + [1] * 22, [1.0] * 39), CLASSES)
    assert summary.intervals["ece"] == pytest.approx(wilson(17 / 39, 39), abs=0.04)


def test_a_perfect_auroc_is_as_sure_as_the_smaller_class_allows():
    lows = [summarize(table_of(*from_counts(225, 0, 0, n)), CLASSES).intervals["auroc"] for n in (2, 15, 225)]
    assert np.ravel(lows) == pytest.approx([0.21, 1, 0.82, 1, 0.987, 1], abs=0.01)


@given(st.integers(0, 1000), st.sampled_from([(4, 9), (3, 4, 5)]))
def test_the_credits_add_up_to_the_metrics(seed, sizes):
    (scored,) = Design(sizes, 0.7, samples=3, repeats=2, ties=seed % 2).draw(np.random.default_rng(seed))
    for name in METRICS:
        assert Credits.of(scored, name).estimate == pytest.approx(estimates(scored)[name])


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


def test_a_subject_is_judged_by_the_threshold_of_their_fold():
    table = table_of([1, 1, 0, 0, 0], [0.1, 0.4, 0.1, 0.21, 0.05], subjects=[0, 0, 1, 1, 2])
    table["prediction"] = np.where(table["p_PD"] >= 0.2, "PD", "Control")
    assert point_metrics(with_threshold(table, 0.2), CLASSES)["subject_accuracy"] == 1
    assert point_metrics(table.assign(threshold=np.nan), CLASSES)["subject_accuracy"] == pytest.approx(2 / 3)


def test_says_when_the_model_answers_one_class():
    summary = summarize(table_of(*from_counts(225, 0, 15, 0)), CLASSES)
    assert summary.one_class
    assert "same answer for every sample" in summary.lines()[-1]


@pytest.mark.parametrize(
    ("counts", "verdict"),
    [
        ((30, 30, 30, 30), "at chance"),
        ((3, 3, 3, 3), "too few"),
        ((20, 0, 0, 2), "too few"),
        ((18, 2, 2, 18), ""),
    ],
)
@pytest.mark.parametrize("dropped", [[], ["p_Control", "p_PD"]])
def test_only_a_narrow_interval_is_at_chance(counts, verdict, dropped):
    summary = summarize(table_of(*from_counts(*counts)).drop(columns=dropped), CLASSES)
    assert summary.at_chance() == (verdict == "at chance")
    text = summary.lines()[-1]
    assert [words for words in ("at chance", "too few") if words in text] == [verdict] * bool(verdict)


@pytest.mark.parametrize(
    ("design", "widest"),
    [
        (Design((43, 86), 0.9), 0.14),
        (Design((15, 225), 0.97), 0.2),
        (Design((15, 225), 0.85, spread=3), 0.35),
        (Design((2, 20), 0.8), 0.85),
        (Design((15, 60), 0.9, ties=True), 0.25),
        (Design((12, 15), 0.8, samples=5, repeats=2), 0.4),
        (Design((8, 10, 30), 0.9), 0.23),
    ],
    ids=str,
)
def test_the_aurocs_interval_covers_the_truth(design, widest):
    covered, width = auroc_coverage(design, trials=400)
    assert covered >= 0.93 and width < widest


def test_the_accuracys_interval_covers_the_truth_when_subjects_repeat():
    random, covered = np.random.default_rng(0), []
    for _ in range(200):
        table = table_of(*binormal(random, 30, 60, 2, visits=3, correlation=0.7))
        low, high = wilson(is_correct(table).mean(), effective_size(table, is_correct(table)))
        covered.append(low <= norm.cdf(1) <= high)
    assert 0.915 < np.mean(covered) < 0.985
