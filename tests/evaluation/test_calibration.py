import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax

from pdlightning import UserError, score
from pdlightning.evaluation.calibration import choose_threshold, fit_temperature


def scaled(probabilities, temperature):
    return softmax(np.log(probabilities) / temperature, axis=1)


def two_columns(positive):
    return np.column_stack([1 - np.asarray(positive), positive])


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("temperature", [0.5, 1, 3])
def test_a_large_set_gives_the_true_temperature(classes, temperature):
    random = np.random.default_rng(0)
    true = softmax(1.5 * random.normal(size=(5000, classes)), axis=1)
    labels, reported = random.multinomial(1, true).argmax(axis=1), scaled(true, 1 / temperature)
    fitted = fit_temperature(labels, reported)
    assert fitted == pytest.approx(temperature, rel=0.08)
    assert score(labels, scaled(reported, fitted))["ece"] < 0.025


@given(st.integers(1, 500), st.floats(0.51, 1 - 1e-12))
def test_a_perfectly_separated_set_never_raises_confidence(samples, confidence):
    labels = np.arange(samples) % 2
    assert fit_temperature(labels, two_columns(np.where(labels, confidence, 1 - confidence))) >= 1


def test_ten_right_answers_do_not_support_certainty():
    labels = np.arange(10) % 2
    probabilities = two_columns(np.where(labels, 0.99999, 0.00001))
    assert 0.9 < scaled(probabilities, fit_temperature(labels, probabilities)).max() < 0.99


def test_a_small_set_with_a_few_errors_does_not_sharpen():
    assert fit_temperature(np.array([1] * 18 + [0] * 2), two_columns([0.6] * 20)) == 1


def test_exact_zeros_leave_the_temperature_alone():
    assert fit_temperature(np.array([0, 1, 1]), two_columns([0.0, 1.0, 0.0])) == pytest.approx(1, abs=1e-3)


@given(st.lists(st.tuples(st.booleans(), st.integers(0, 20)), max_size=40), st.integers(1, 100))
def test_the_threshold_reaches_the_sensitivity_with_the_fewest_alarms(samples, percent):
    labels, scores = np.array([(1, 10), *samples]).T
    scores, target = scores / 20, percent / 100
    threshold = choose_threshold(labels, two_columns(scores), target)
    enough = [cut for cut in scores if (scores[labels == 1] >= cut).mean() >= target]
    assert np.array_equal(scores >= threshold, scores >= max(enough))


def test_a_threshold_needs_two_classes_and_a_positive_sample():
    with pytest.raises(UserError, match="two classes"):
        choose_threshold(np.array([0, 1]), np.full((2, 3), 1 / 3), 0.9)
    with pytest.raises(UserError, match="positive validation samples"):
        choose_threshold(np.array([0, 0]), np.full((2, 2), 0.5), 0.9)
