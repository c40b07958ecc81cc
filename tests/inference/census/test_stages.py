from itertools import product
from typing import get_args

import numpy as np
import pytest

from pdlightning.inference.census.presets import make_preset
from pdlightning.inference.census.stages import Scaler, StagedClassifiers
from pdlightning.inference.classical import read_fitted, write_fitted
from pdlightning.methods.census.config import Preset

GENERATOR = np.random.default_rng(0)
LABELS = np.repeat([0, 1, 2], [6, 12, 30])
COPIES = np.array([11, 3, 1])[LABELS]
FEATURES, ASKED = (GENERATOR.normal(size=(2, 48, 5)) + LABELS[:, None] / 2) * 10.0 ** np.arange(0, 25, 5)


def test_each_of_many_pairs_answers_as_its_two_stages_would_alone():
    pairs = list(product(["linear-svm", "medium-knn", "bagged-trees"], repeat=2))
    answers = StagedClassifiers.fit(pairs, FEATURES, LABELS, COPIES, seed=3).predict(ASKED)

    def stage(name, rows, labels):
        scaler = Scaler.fit(FEATURES[rows], COPIES[rows])
        return (
            make_preset(name, 3)
            .fit(scaler(FEATURES[rows]), labels[rows], COPIES[rows])
            .predict(scaler(ASKED))
        )

    for (first, second), found in zip(pairs, answers, strict=True):
        ill, which = stage(first, LABELS >= 0, LABELS > 0), stage(second, LABELS > 0, LABELS)
        assert np.array_equal(found, np.where(ill, which, 0))
    assert len(np.unique(answers, axis=0)) == len(pairs)


@pytest.mark.slow
def test_every_preset_answers_the_same_after_storage_and_one_row_at_a_time(tmp_path):
    fitted = StagedClassifiers.fit([(name,) for name in get_args(Preset)], FEATURES, LABELS, COPIES, seed=1)
    write_fitted(fitted.to_plain(), tmp_path)
    assert b"pdlightning" not in (tmp_path / "model.skops").read_bytes()
    loaded = StagedClassifiers.from_plain(read_fitted(tmp_path))
    alone = np.hstack([loaded.predict(row[None]) for row in ASKED[::6]])
    assert np.array_equal(alone, fitted.predict(ASKED)[:, ::6])


def test_a_feature_that_barely_varied_cannot_outweigh_the_rest():
    features = np.array([[0, 7.1, 1], [1e-9, 7.1, 2], [0, 7.1, 3]])
    scaler = Scaler.fit(features, np.array([3, 1, 7]))
    assert np.array_equal(scaler(np.array([5e3, 9, 2])), scaler(features[1]))
    assert not scaler(features)[:, 1].any()
