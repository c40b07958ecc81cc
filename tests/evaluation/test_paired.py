import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest, norm, ttest_1samp
from statsmodels.formula.api import ols
from statsmodels.stats import contingency_tables
from statsmodels.stats.anova import anova_lm
from statsmodels.stats.multitest import multipletests

from pdlightning.evaluation.controls import against_chance
from pdlightning.evaluation.credits import METRICS
from pdlightning.evaluation.paired import delong, holm, mcnemar, paired_differences
from pdlightning.evaluation.variance import variance_shares
from tests.predictions import CLASSES, binormal, from_counts, table_of
from tests.simulation import Design, paired_results


def differences(*tables):
    found = paired_differences(tables, [CLASSES] * len(tables), [(0, i) for i in range(1, len(tables))])
    return {(each.second, each.metric, each.test): each for each in found}


@pytest.mark.parametrize("p_values", [[0.3], [0.01, 0.04, 0.03, 0.005], [0.02, 0.9, 0.02, 0.6, 0, 0.021]])
def test_holm_agrees_with_statsmodels(p_values):
    assert holm(p_values) == pytest.approx(multipletests(p_values, method="holm")[1])


def test_holm_does_not_count_an_undefined_p():
    assert holm([0.04, np.nan, 0.01]) == pytest.approx([0.04, np.nan, 0.02], nan_ok=True)


@given(st.lists(st.integers(0, 60), min_size=4, max_size=4))
def test_mcnemar_agrees_with_statsmodels(counts):
    first, second = (
        np.repeat([True, True, False, False], counts),
        np.repeat([True, False, True, False], counts),
    )
    assert mcnemar(first, second) == pytest.approx(
        contingency_tables.mcnemar(np.reshape(counts, (2, 2))).pvalue
    )


@given(st.integers(0, 1000))
def test_delong_agrees_with_a_jackknife(seed):
    """For a two-sample U-statistic, DeLong's variance is the jackknife's within each class."""
    random = np.random.default_rng(seed)
    positive = np.arange(19) >= 8
    first, second = (np.round(random.normal(size=19) + positive * 0.8, 1) for _ in range(2))

    def gain(kept):
        pairs = [scores[kept & positive, None] - scores[kept & ~positive] for scores in (first, second)]
        return (np.sign(pairs[1]).mean() - np.sign(pairs[0]).mean()) / 2

    without = np.array([gain(np.arange(19) != i) for i in range(19)])
    variance = sum((side.sum() - 1) * without[side].var() for side in (positive, ~positive))
    expected = 2 * norm.sf(abs(gain(np.ones(19, bool))) / variance**0.5)
    assert delong(positive, first, second) == pytest.approx(expected)


def test_on_many_subjects_the_sign_flip_test_agrees_with_the_classical_tests():
    random = np.random.default_rng(5)
    first, second = (table_of(*binormal(random, 200, 300, distance)) for distance in (1.2, 1.4))
    found = differences(first, second.sample(frac=1, random_state=0))
    alone = pd.crosstab(*(table["label"] == table["prediction"] for table in (first, second))).to_numpy()
    assert found[1, "accuracy", "McNemar"].p == pytest.approx(
        binomtest(alone[0, 1], alone[0, 1] + alone[1, 0]).pvalue
    )
    assert found[1, "accuracy", "sign-flip"].p == pytest.approx(found[1, "accuracy", "McNemar"].p, abs=0.02)
    assert found[1, "auroc", "sign-flip"].p == pytest.approx(found[1, "auroc", "DeLong"].p, abs=0.02)


def test_pairing_finds_a_small_steady_gain_and_holm_counts_the_pairs():
    labels, scores, _ = binormal(np.random.default_rng(6), 40, 40, 1)
    worse, better = table_of(labels, scores), table_of(labels, scores * 0.98 + 0.02 * labels)
    found = differences(worse, better, worse)
    gain = found[1, "auroc", "sign-flip"]
    assert 0 < gain.interval[0] < gain.difference < 0.04
    assert gain.p_holm == pytest.approx(2 * gain.p)
    assert all(each.p == 1 and each.difference == 0 for key, each in found.items() if key[0] == 2)


def test_repeated_subjects_get_only_the_sign_flip_test_and_other_samples_no_test():
    labels, scores, subjects = binormal(np.random.default_rng(7), 10, 10, 1, visits=2)
    table = table_of(labels, scores, subjects)
    others = [
        table_of(labels, scores[::-1], subjects),
        table.iloc[1:],
        table_of(1 - labels, scores, subjects),
    ]
    assert set(differences(table, *others)) == {(1, metric, "sign-flip") for metric in METRICS}


@pytest.mark.parametrize("differing", range(8))
@pytest.mark.parametrize("visits", [1, 4])
def test_a_few_subjects_who_differ_get_the_p_of_as_many_coins(differing, visits):
    subjects = np.arange(120).repeat(visits)
    worse, better = (
        table_of(*np.repeat(from_counts(80, 0, wrong, 40 - wrong), visits, axis=1), subjects)
        for wrong in (differing, 0)
    )
    for (*_, test), each in differences(worse, better).items():
        if test == "sign-flip":
            low, high = each.interval
            assert each.p == pytest.approx(min(1, 2 / 2**differing), abs=0.01)
            assert low < each.difference < high and (low > 0) == (each.p < 0.05)


@pytest.mark.parametrize(
    ("design", "agreement"),
    [(Design((43, 86), 0.9), 0.98), (Design((15, 225), 0.97), 0.8), (Design((25, 35), 0.8, samples=5), 0.5)],
    ids=str,
)
def test_equal_models_differ_at_most_5_times_in_100(design, agreement):
    for p, low, high in paired_results(design, agreement, trials=150).values():
        assert np.mean(p <= 0.05) < 0.07
        assert np.array_equal(p <= 0.05, (low > 0) | (high < 0))


def test_a_control_is_a_t_test_where_permutations_vary_more_than_guessing():
    tables = [table_of(*from_counts(hits, 100 - hits, 100 - hits, hits)) for hits in (50, 70, 62, 45, 66)]
    test = against_chance(tables, CLASSES)
    assert test.balanced_accuracies == pytest.approx([0.5, 0.7, 0.62, 0.45, 0.66])
    assert test.p == pytest.approx(ttest_1samp(test.balanced_accuracies, 0.5, alternative="greater").pvalue)


@pytest.mark.parametrize(
    ("counts", "permutations", "leak"),
    [
        ((6, 4, 4, 6), 3, False),
        ((30, 0, 10, 0), 5, False),
        ((20, 0, 0, 20), 1, True),
        ((18, 2, 2, 18), 2, True),
    ],
)
def test_controls_that_agree_exactly_are_judged_against_guessing(counts, permutations, leak):
    assert (against_chance([table_of(*from_counts(*counts))] * permutations, CLASSES).p < 0.05) == leak


def test_variance_shares_agree_with_an_anova():
    values = np.random.default_rng(8).normal(size=(3, 4, 2)) + np.arange(3)[:, None, None]
    frame = pd.DataFrame(
        [(*index, value) for index, value in np.ndenumerate(values)], columns=["a", "b", "seed", "y"]
    )
    squares = anova_lm(ols("y ~ C(a) * C(b)", frame).fit())["sum_sq"]
    assert variance_shares(values) == pytest.approx(tuple(squares / squares.sum()))
    assert np.isnan(variance_shares(values[..., :1])[3])
    assert np.isnan(variance_shares(np.full((2, 2, 2), 0.9))).all()
