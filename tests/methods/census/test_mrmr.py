import numpy as np
import pytest
from sklearn.metrics import mutual_info_score

from pdlightning.methods.census.mrmr import mutual_information, rank_slices


def test_mutual_information_equals_scikit_learn_s_on_real_copies():
    generator = np.random.default_rng(0)
    variables, other = generator.integers(4, size=(3, 60)), generator.integers(3, size=60)
    copies = generator.integers(1, 9, 60)
    expected = [mutual_info_score(one.repeat(copies), other.repeat(copies)) / np.log(2) for one in variables]
    assert mutual_information(variables, other, copies) == pytest.approx(expected)


def test_a_slice_that_repeats_a_better_one_falls_behind_one_that_adds_something():
    generator = np.random.default_rng(0)
    labels = np.repeat([0, 1, 2], 200)
    values = generator.normal(size=(600, 5, 6))
    values[:, 1] += 5 * (labels > 0)[:, None]
    values[:, 2] = values[:, 1]
    values[:, 3] += 1.2 * (labels == 1)[:, None]
    values[:, 4] = 7  # a blank slice
    ranking = rank_slices(values, labels, np.ones(600, int)).set_index("position")
    assert list(ranking.index[:2]) == [1, 3]
    assert (
        ranking["relevance"][2] > ranking["relevance"][3] > ranking["relevance"][0] > ranking["relevance"][4]
    )
    assert ranking["score"][1] == ranking["relevance"][1]
