import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from sklearn.tree import DecisionTreeClassifier

from pdlightning.inference.census.cart import Grower, tree_answers


@given(seed=st.integers(0, 1000), splits=st.integers(1, 12), classes=st.integers(2, 4))
def test_a_tree_equals_scikit_learn_s_on_its_rows(seed, splits, classes):
    generator = np.random.default_rng(seed)
    labels = generator.integers(classes, size=200)
    features = (generator.normal(size=(200, 5)) + labels[:, None] / 2).round(1)  # with equal values
    weights = generator.random(200) * (generator.random(200) > 0.2)
    stock = DecisionTreeClassifier(max_leaf_nodes=splits + 1).fit(features, labels, weights)
    tree = Grower(features, labels, generator).grow(weights, splits)
    seen = features[weights > 0]
    assert len(tree) == stock.tree_.node_count
    assert np.array_equal(tree_answers(tree, seen), stock.predict(seen))


def test_a_full_tree_fits_every_row_though_most_features_are_constant():
    generator = np.random.default_rng(0)
    labels, features = generator.integers(3, size=50), np.zeros((50, 30))
    features[:, 17] = generator.normal(size=50)
    tree = Grower(features, labels, generator).grow(np.ones(50), tries=1)
    assert np.array_equal(tree_answers(tree, features), labels)
