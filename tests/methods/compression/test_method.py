from pathlib import Path

import numpy as np
import pytest
from sklearn.decomposition import PCA

from pdlightning.evaluation.predictions import probabilities_of
from pdlightning.evaluation.summary import point_metrics
from pdlightning.inference.compression.predictor import encode
from pdlightning.inference.errors import UserError
from pdlightning.inference.predictor import load_predictor, save_predictor
from pdlightning.methods.compression import fitting, method
from pdlightning.methods.compression.config import CompressionConfig
from pdlightning.methods.compression.fitting import fit_encoder
from pdlightning.phantoms import synth
from tests.methods.fitting import split_and_fit

QUICK = ["compression.epochs=30", "compression.size=16", "compression.inner_folds=2"]


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    folder = tmp_path_factory.mktemp("large")
    synth("large", folder, subjects=50, effect=1.5)
    return folder


def run(root, *settings):
    return split_and_fit("model.method=compression", f"data.root={root}", *QUICK, *settings)


def test_the_encoders_keep_what_varies():
    generator = np.random.default_rng(0)
    causes = generator.normal(size=(200, 3))
    pixels = 0.5 + causes @ generator.normal(0, 0.05, (3, 100)) + generator.normal(0, 0.005, (200, 100))
    pca, learnt = (
        encode(pixels, fit_encoder(pixels, CompressionConfig(encoder=name, latent=3), 0))
        for name in ("pca", "autoencoder")
    )
    assert np.abs(pca) == pytest.approx(np.abs(PCA(3).fit_transform(pixels)), abs=1e-4)
    assert learnt.shape == (200, 3)
    residuals = np.linalg.lstsq(np.column_stack([learnt, np.ones(200)]), causes)[1]
    assert residuals.max() / 200 < 0.05


@pytest.mark.slow
@pytest.mark.parametrize(
    ("encoder", "classifier"),
    [
        ("autoencoder", "rbf-svm"),
        ("pca", "linear-svm"),
        ("none", "logistic"),
        ("pca", "random-forest"),
        ("pca", "xgboost"),
    ],
)
def test_each_classifier_learns_and_its_stored_model_repeats_the_run(root, tmp_path, encoder, classifier):
    splits, outcome = run(root, f"compression.encoder={encoder}", f"compression.classifier={classifier}")
    assert point_metrics(outcome.test, splits.cohort.classes)["auroc"] > 0.85
    save_predictor(outcome.predictor, tmp_path)
    loaded = load_predictor(tmp_path)
    alone = [
        loaded.predict([loaded.preprocess(Path(path))]).probabilities for path in splits.folds[0].test["path"]
    ]
    assert np.vstack(alone) == pytest.approx(probabilities_of(outcome.test, loaded.classes), abs=1e-9)


@pytest.mark.slow
def test_folds_fit_their_own_training_sides_and_the_model_all_subjects(root, monkeypatch):
    sizes = []

    def counting(pixels, settings, seed):
        sizes.append(len(pixels))
        return fit_encoder(pixels, settings, seed)

    monkeypatch.setattr(fitting, "fit_encoder", counting)
    splits, outcome = run(root, "split.folds=3", "compression.encoder=pca", "data.task=all")
    everyone = list(splits.cohort.table["sample"])
    assert sizes == [*(len(everyone) - len(fold.test) for fold in splits.folds), len(everyone)]
    assert sorted(outcome.test["sample"]) == everyone
    assert outcome.val.merge(outcome.test, on=["fold", "subject"]).empty
    assert list(outcome.details.tables["compression_choices"]) == ["repeat", "fold", "C"]


@pytest.mark.slow
def test_without_xgboost_the_message_names_the_extra(root, monkeypatch):
    monkeypatch.setattr(method, "find_spec", lambda name: None)
    with pytest.raises(UserError, match="pip install xgboost"):
        run(root, "compression.classifier=xgboost")
