from typing import get_args

import numpy as np
import pytest
from scipy.stats import multivariate_normal, norm
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

from pdlightning.inference.census.densities import RIDGE
from pdlightning.inference.census.presets import make_preset
from pdlightning.methods.census.config import Preset

PRESETS = get_args(Preset)


def overlapping(width=6, sizes=(20, 40, 90), gap=0.7):
    """Training rows with labels and copies, and rows to answer for."""
    generator = np.random.default_rng(0)
    labels = np.repeat([0, 1, 2], sizes)
    centres = generator.normal(0, gap, (3, width))
    features, asked = (centres[labels] + generator.normal(size=(len(labels), width)) for _ in range(2))
    return features, labels, np.array([5, 2, 1])[labels], asked


def answers(name, features, labels, copies, asked):
    return make_preset(name).fit(features, labels, copies).predict(asked)


def test_there_are_25_presets_and_one_more():
    assert len({*PRESETS} - {"fourier-svm"}) == 25
    with pytest.raises(KeyError, match="no preset 'fine-three'"):
        make_preset("fine-three")


STOCK = {
    "linear-svm": SVC(kernel="poly", degree=1, gamma=1 / 6, coef0=1),
    "quadratic-svm": SVC(kernel="poly", degree=2, gamma=1 / 6, coef0=1),
    "cubic-svm": SVC(kernel="poly", degree=3, gamma=1 / 6, coef0=1),
    "fine-gaussian-svm": SVC(gamma=16 / 6),
    "medium-gaussian-svm": SVC(gamma=1 / 6),
    "coarse-gaussian-svm": SVC(gamma=1 / 96),
    "fine-knn": KNeighborsClassifier(1),
    "medium-knn": KNeighborsClassifier(10),
    "coarse-knn": KNeighborsClassifier(100),
    "cosine-knn": KNeighborsClassifier(10, metric="cosine"),
    "cubic-knn": KNeighborsClassifier(10, p=3),
    "weighted-knn": KNeighborsClassifier(10, weights=lambda distances: distances**-2),
    "logistic": LogisticRegression(C=np.inf),
    "gaussian-bayes": GaussianNB(var_smoothing=1e-3),
    "coarse-tree": DecisionTreeClassifier(max_leaf_nodes=5, random_state=0),
}


@pytest.mark.parametrize("name", STOCK)
def test_weights_answer_as_stock_scikit_learn_does_on_real_copies(name):
    features, labels, copies, asked = overlapping()
    expected = STOCK[name].fit(features.repeat(copies, axis=0), labels.repeat(copies)).predict(asked)
    assert np.array_equal(answers(name, features, labels, copies, asked), expected)


@pytest.mark.parametrize("name", ["subspace-discriminant", "subspace-knn", "fourier-svm"])
def test_weights_answer_as_real_copies_do_in_random_subspaces(name):
    features, labels, copies, asked = overlapping()
    expected = answers(name, features.repeat(copies, axis=0), labels.repeat(copies), None, asked)
    assert np.array_equal(answers(name, features, labels, copies, asked), expected)


class RidgedCovariance:
    def fit(self, rows):
        self.covariance_ = np.cov(rows.T, bias=True) + RIDGE * np.eye(rows.shape[1])
        return self


@pytest.mark.parametrize("width", [6, 200])
def test_discriminants_equal_the_textbook_with_few_and_many_features(width):
    features, labels, copies, asked = overlapping(width, gap=1.5 / np.sqrt(width))
    rows, names = features.repeat(copies, axis=0), labels.repeat(copies)
    linear = LinearDiscriminantAnalysis("lsqr", covariance_estimator=RidgedCovariance()).fit(rows, names)
    assert np.array_equal(
        answers("linear-discriminant", features, labels, copies, asked), linear.predict(asked)
    )
    scores = [
        multivariate_normal(own.mean(axis=0), RidgedCovariance().fit(own).covariance_).logpdf(asked)
        + np.log(len(own))
        for own in (rows[names == label] for label in range(3))
    ]
    assert np.array_equal(
        answers("quadratic-discriminant", features, labels, copies, asked), np.argmax(scores, axis=0)
    )


def test_kernel_bayes_equals_the_textbook():
    features, labels, copies, asked = overlapping()
    scores = []
    for label in range(3):
        own = features.repeat(copies, axis=0)[labels.repeat(copies) == label]
        bandwidths = np.sqrt(own.var(axis=0) + 1e-3) * (4 / (3 * len(own))) ** 0.2
        scores.append(
            np.log(norm.pdf(asked[:, None], own, bandwidths).mean(axis=1)).sum(axis=1) + np.log(len(own))
        )
    assert np.array_equal(answers("kernel-bayes", features, labels, copies, asked), np.argmax(scores, axis=0))


@pytest.mark.parametrize("name", ["boosted-trees", "rusboosted-trees"])
def test_boosting_has_30_trees_of_20_splits(name):
    features, labels, copies, _ = overlapping(gap=0.2)
    members = make_preset(name).fit(features, labels, copies).model_.estimators_
    trees = [getattr(member, "estimators_", [member])[0] for member in members]
    assert [tree.get_n_leaves() for tree in trees] == [21] * 30


def test_rusboost_finds_more_of_a_rare_class():
    features, labels, _, asked = overlapping(sizes=(15, 150, 150), gap=0.5)
    found = [
        (answers(name, features, labels, None, asked)[:15] == 0).sum()
        for name in ("boosted-trees", "rusboosted-trees")
    ]
    assert found[1] > found[0]


@pytest.mark.parametrize("name", PRESETS)
def test_each_preset_learns_under_scikit_learn_s_own_tools(name):
    features, labels, _, _ = overlapping(sizes=(120, 120, 120), gap=3)
    names = np.array(["Control", "Prodromal", "PD"])[labels]
    assert cross_val_score(make_preset(name), features / features.std(axis=0), names, cv=2).min() > 0.85


@pytest.mark.parametrize("name", PRESETS)
def test_degenerate_training_sets_still_give_answers(name):
    blank = np.zeros((2, 4))
    assert list(answers(name, blank, np.array([1, 2]), np.array([1, 3]), blank)) == [2, 2]
    assert list(answers(name, np.eye(2), np.array([2, 2]), None, np.eye(2))) == [2, 2]
    one_row_a_class = np.eye(3, 8)  # fewer rows than k, and than features
    assert set(answers(name, one_row_a_class, np.arange(3), None, one_row_a_class)) <= {0, 1, 2}
    contradictory = np.array([[0.0], [0], [1], [1]])  # no tree beats chance
    assert set(answers(name, contradictory, np.array([1, 2, 1, 2]), None, contradictory)) <= {1, 2}
