import numpy as np
import pytest

from pdlightning.inference.errors import UserError
from pdlightning.inference.fusion import fuzzy_scores, vote
from pdlightning.inference.predictor import ModelOutput


def members(*positive):
    return [ModelOutput.from_probabilities(np.array([[1 - p, p]])) for p in positive]


@pytest.mark.parametrize(
    ("positive", "top_k", "scores"),
    [
        ((0.9, 0.8, 0.4, 0.45), 1, (0.5728, 0.3766)),
        ((0.9, 0.8, 0.4, 0.45), 2, (0.4973, 0.1196)),
        ((0.55, 0.55, 0.55, 0.05), 1, (0.7187, 0.3559)),
        ((0.55, 0.55, 0.55, 0.05), None, (0.1795, 0.3749)),
    ],
)
def test_fuzzy_fusion_gives_the_worked_values(positive, top_k, scores):
    answers = members(*positive)
    found = fuzzy_scores(np.stack([each.probabilities for each in answers]), top_k)
    assert tuple(found[0].round(4)) == scores
    fused = vote("fuzzy", answers, top_k)
    assert (fused.predicted.tolist(), fused.probabilities) == ([np.argmin(scores)], None)


def test_a_soft_vote_follows_the_mean_and_a_hard_vote_the_majority():
    answers = members(0.55, 0.55, 0.1)
    assert vote("soft", answers).probabilities == pytest.approx(np.array([[0.6, 0.4]]))
    assert (vote("soft", answers).predicted[0], vote("hard", answers).predicted[0]) == (0, 1)


def test_a_tied_hard_vote_goes_to_the_higher_mean_probability_or_else_to_pd():
    assert [vote("hard", members(*pair)).predicted[0] for pair in ((0.6, 0.1), (0.9, 0.4))] == [0, 1]
    assert vote(
        "hard", [ModelOutput(np.array([0, 0])), ModelOutput(np.array([1, 0]))]
    ).predicted.tolist() == [1, 0]


def test_a_rule_that_needs_probabilities_says_so():
    with pytest.raises(UserError, match="Use the rule hard"):
        vote("soft", [*members(0.5), ModelOutput(np.array([1]))])
