import numpy as np
import pandas as pd
import pytest
from scipy.special import logit
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from pdlightning.inference.ink.predictor import positive_probabilities
from pdlightning.methods.ink.features import DrawingFeatures
from pdlightning.methods.ink.linear import balanced_weights, fit_linear

POSITIVE, KINDS = np.arange(80) // 4 % 2, np.arange(80) % 2
ROWS = pd.DataFrame({"sample": range(80), "subject": np.arange(80) // 4, "label": POSITIVE})
# The first feature rises with the label, and the second falls.
FEATURES = np.random.default_rng(0).normal(size=(80, 5)) + POSITIVE[:, None] * [2, -2, 0, 0, 0]


def scores(view, features):
    line = fit_linear(view, DrawingFeatures(ROWS, KINDS, {view: features}), POSITIVE)
    return line, logit(positive_probabilities(line, features, KINDS))


def test_more_of_a_clinical_sign_never_speaks_for_health():
    measures, network = scores("measures", FEATURES)[0], scores("baseline", FEATURES)[0]
    assert (measures[:, :-1] >= 0).all()
    assert (measures[:, 0] > 0.5).all()
    assert (network[:, 1] < -0.5).all()


def test_each_kind_has_its_own_scale():
    shifted = np.where(KINDS[:, None] == 1, 5 * FEATURES + 30, FEATURES)
    assert scores("measures", shifted)[1] == pytest.approx(scores("measures", FEATURES)[1], abs=1e-3)


def test_the_baseline_is_scikit_learns_default_for_each_kind():
    for own in (KINDS == 0, KINDS == 1):
        plain = make_pipeline(StandardScaler(), LogisticRegression()).fit(FEATURES[own], POSITIVE[own])
        assert scores("baseline", FEATURES)[1][own] == pytest.approx(plain.decision_function(FEATURES[own]))


def test_classes_weigh_the_same_and_so_do_the_people_in_each():
    rows = pd.DataFrame({"sample": range(5), "subject": list("aaabc"), "label": list("PPPPH")})
    assert balanced_weights(rows) == pytest.approx(np.array([1, 1, 1, 3, 6]) * 5 / 12)


@pytest.mark.parametrize("view", ["measures", "baseline"])
def test_a_sources_share_of_patients_teaches_nothing(view):
    """The one feature shows the source. The large source is 90% patients, and the small one 20%."""
    large = np.arange(110) < 100
    positive = np.r_[np.arange(100) < 90, np.arange(10) < 2].astype(int)
    rows = pd.DataFrame({"sample": range(110), "subject": range(110), "label": positive, "site": large})
    assert pd.Series(balanced_weights(rows)).groupby([large, positive]).sum().tolist() == pytest.approx(
        [27.5] * 4
    )
    features, kinds = large[:, None].astype(float), np.zeros(110, int)
    line = fit_linear(view, DrawingFeatures(rows, kinds, {view: features}), positive)
    assert positive_probabilities(line, features, kinds) == pytest.approx(0.5, abs=1e-3)
