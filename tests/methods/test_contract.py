"""What every Method must do, as scikit-learn's `check_estimator` checks for estimators."""

import pickle
import subprocess
import sys
from dataclasses import replace
from importlib import import_module
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from pdlightning import UserError, load_experiment, load_model
from pdlightning.config import methods as registry
from pdlightning.data.splits import Fold, make_splits
from pdlightning.evaluation.predictions import output_of
from pdlightning.inference import predictor as predictors
from pdlightning.inference.errors import InputError
from pdlightning.inference.forms import InputForm
from pdlightning.methods.base import Context
from pdlightning.methods.cross_validation import cross_validate
from pdlightning.phantoms import synth
from pdlightning.tracking.logger import start_run
from pdlightning.tracking.store import open_store
from pdlightning.training.runner import checked_method
from tests import tiny
from tests.census_cohorts import QUICK
from tests.methods.toy import ToyMethod

# For each method, its phantoms and the settings that make it quick.
CASES = {
    "cnn": ("small", [*tiny.TINY, "protocol.epochs=2"]),
    "compression": ("small", ["compression.encoder=pca", "compression.size=16", "compression.inner_folds=2"]),
    "census": ("fmri", [*QUICK, "census.counts=2"]),
    "ink": ("drawings", ["ink.candidates=[measures]", "data.kind=spiral"]),
    "sbr": ("clinical", ["sbr.inner_folds=2"]),
    "toy": ("small", ["toy.size=6"]),
}
each_method = pytest.mark.parametrize("name", CASES)


@pytest.fixture(autouse=True)
def _with_the_toy(monkeypatch):
    monkeypatch.setattr(registry, "_registered", dict(registry.known_methods()))
    registry.register_method(ToyMethod)


@pytest.fixture(scope="module")
def roots(tmp_path_factory, scans):
    folder = tmp_path_factory.mktemp("contract")
    synth("fmri", folder / "fmri", subjects=18)
    synth("drawings", folder / "drawings", subjects=8, effect=3)
    synth("clinical", folder / "clinical", subjects=16)
    return {"small": scans} | {kind: folder / kind for kind in ("fmri", "drawings", "clinical")}


def fitted(experiment, splits):
    method = checked_method(experiment, splits)
    if not method.trains_by_epochs:
        return cross_validate(method, splits.folds, Context())
    with start_run(open_store(), "contract", "fit") as logger:
        return cross_validate(method, splits.folds, Context(logger))


def test_every_method_has_a_case():
    assert set(registry.known_methods()) == set(CASES)


@each_method
def test_its_declarations_hold(name):
    method = registry.known_methods()[name]
    experiment = load_experiment({"data.root": ".", "model.method": name})
    core = {"format", "seed", "control", "data", "split", "model", "tracking", "outputs"}
    assert set(experiment.settings()) == core | set(method.sections)
    assert pickle.loads(pickle.dumps(experiment)) == experiment == load_experiment(experiment.settings())
    assert method.inputs and set(method.inputs) <= set(InputForm)
    assert all(import_module(module) for module in method.heavy_modules)
    assert not (method.trains_by_epochs and method.fits_in_parallel)


@pytest.mark.slow
@each_method
def test_it_learns_nothing_from_the_test_set_and_its_stored_model_repeats_the_run(name, roots, tmp_path):
    phantoms, settings = CASES[name]
    experiment = load_experiment({"model.method": name, "data.root": roots[phantoms]}, settings)
    splits = make_splits(experiment)
    (fold,), classes = splits.folds, splits.cohort.classes
    outcome = fitted(experiment, splits)
    assert list(outcome.test["sample"]) == list(fold.test["sample"])
    assert len(outcome.val) and not set(outcome.val["subject"]) & set(outcome.test["subject"])
    assert outcome.details.procedure

    # With all test samples but one taken out, and that one mislabelled, it must fit the same model.
    one = fold.test.head(1).assign(label=lambda rows: classes[classes.index(rows["label"].iloc[0]) - 1])
    cohort = splits.cohort.with_rows(pd.concat([fold.train, fold.val, one]).sort_values("sample"))
    misled = fitted(experiment, replace(splits, cohort=cohort, folds=[Fold(0, 0, fold.train, fold.val, one)]))
    pd.testing.assert_frame_equal(misled.val, outcome.val, check_exact=True)
    expected = outcome.test.head(1).drop(columns="label")
    pd.testing.assert_frame_equal(misled.test.drop(columns="label"), expected, atol=1e-6)

    predictors.save_predictor(outcome.predictor, tmp_path / "model")
    assert {file.suffix for file in (tmp_path / "model").iterdir()} <= {".json", ".safetensors", ".skops"}
    loaded, in_run = predictors.load_predictor(tmp_path / "model"), output_of(outcome.test, classes)
    again = loaded.predict([loaded.preprocess(Path(path)) for path in fold.test["path"]])
    assert list(again.predicted) == list(in_run.predicted)
    if in_run.probabilities is not None:
        np.testing.assert_allclose(again.probabilities, in_run.probabilities, atol=1e-6)
    with pytest.raises(InputError):
        loaded.preprocess(b"no scan and no picture")


@pytest.mark.slow
@each_method
def test_it_refuses_another_form_of_input_before_there_is_a_run(name, roots):
    wrong = roots["small" if CASES[name][0] == "fmri" else "fmri"]
    experiment = load_experiment({"model.method": name, "data.root": wrong})
    with pytest.raises(UserError, match=f"model.method={name} needs .* set model.method to"):
        checked_method(experiment, make_splits(experiment))


@pytest.mark.slow
def test_a_new_method_trains_in_folds_and_is_reported_without_a_change_to_the_engine(cli, scans):
    Path("toy.yaml").write_text("{model: {method: toy}, toy: {size: 10}, split: {folds: 3}}")
    result = cli("train", "toy.yaml", f"data.root={scans}", "outputs.figures=false", "--json").json
    assert result["metrics"]["test/samples"] == 37 and result["metrics"]["test/auroc"] > 0.7
    run = open_store().run(result["run_id"])
    assert run.params["toy.size"] == "10" and "protocol.lr" not in run.params

    cli("report", run.id, "-o", "toy.html")
    assert len(pd.read_csv("toy-tables/toy-spread.csv")) == len(pd.read_csv("toy-tables/folds.csv")) == 3
    assert load_model(run.id).predict(sorted(scans.rglob("*.png"))[:2])["error"].eq("").all()
    assert "Did you mean" in cli("train", "toy.yaml", f"data.root={scans}", "toy.sise=3", code=2).err


@pytest.mark.parametrize("stored_as", predictors._PREDICTORS)
def test_each_stored_predictor_s_module_path_leads_to_its_class(stored_as):
    module, name = predictors._PREDICTORS[stored_as]
    assert getattr(import_module(f"pdlightning.inference.{module}"), name).stored_as == stored_as


def test_reading_a_config_imports_no_heavy_library():
    script = "import sys, pdlightning; pdlightning.load_experiment({'data.root': '.'}); print(*sys.modules)"
    imported = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout.split()
    assert "pdlightning.methods.census.method" in imported
    assert not {"numpy", "pandas", "sklearn", "torch", "mlflow"} & set(imported)
