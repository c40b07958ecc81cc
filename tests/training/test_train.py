import json
import re
import sqlite3
from pathlib import Path

import numpy as np
import pandas as pd
import pydicom
import pytest

import pdlightning
from pdlightning.data.splits import make_splits
from pdlightning.evaluation import figures
from pdlightning.phantoms import synth
from pdlightning.signals import Pruned
from pdlightning.tracking.store import MODEL_ID, open_store
from tests import tiny

METRICS = {"loss", "accuracy", "balanced_accuracy", "auroc", "ece", "recall", "specificity", "brier", "kappa"}


def assert_model_repeats_run(cli, model, run_id, experiment):
    stored = open_store().table(run_id, "predictions/test.csv")
    paths = make_splits(experiment).cohort.table.set_index("sample")["path"][stored["sample"]]
    answers = pd.DataFrame(cli("predict", model, *paths, "--json").json)
    columns = [name for name in stored if name.startswith(("p_", "calibrated_"))]
    assert len(columns) == 4 and list(answers["prediction"]) == list(stored["prediction"])
    np.testing.assert_allclose(answers[columns], stored[columns], atol=1e-5, rtol=0)


def test_a_run_records_what_a_team_compares(cli, scans):
    settings = tiny.settings(scans, "tracking.tags.site=Zürich", "trainer.precision=32-true")
    printed = cli("train", tiny.QUICKSTART, *settings, "--json").json
    store = open_store()
    run = store.run(printed["run_id"][:6])
    assert run.status == "FINISHED" and run.name.startswith("test_resnet optimized")
    assert printed["metrics"] == run.metrics
    assert {f"{part}/{name}" for part in ("train", "val", "test") for name in METRICS} <= set(run.metrics)
    assert (
        run.metrics["test/accuracy_low"] <= run.metrics["test/accuracy"] <= run.metrics["test/accuracy_high"]
    )
    assert list(store.history(run.id, "val/ece")) == [0, 1, 2]
    assert len(store.history(run.id, "test/accuracy")) == 1
    best = store.history(run.id, "val/loss")[run.metrics["best_epoch"]]
    assert run.metrics["best_val/loss"] == pytest.approx(best, abs=1e-5)
    assert (
        run.params.items()
        >= {"model.backbone": "test_resnet", "protocol.base": "optimized", "seed": "0"}.items()
    )
    assert run.tags.items() >= {"phantom": "true", "site": "Zürich", "as_published": "false"}.items()
    assert {"dataset_digest", "split_digest", "version.torch"} <= set(run.tags)
    for name in (
        "config.yaml",
        "split.csv",
        "predictions/val.csv",
        "predictions/test.csv",
        "checkpoints/last.ckpt",
    ):
        assert store.download(run.id, name).stat().st_size
    linked = {
        metric.key: metric.value for metric in store.client.get_logged_model(run.tags[MODEL_ID]).metrics
    }
    assert linked["test/accuracy"] == run.metrics["test/accuracy"]
    assert not list(store.work_folder.iterdir())
    assert re.search(rf"{run.id[:8]} +FINISHED.*phantom", cli("runs").out)


@pytest.mark.slow
def test_real_spirals_from_folder_to_registered_model(cli, real_data):
    root = real_data / "drawings" / "spiral"
    printed = cli("train", tiny.QUICKSTART, f"data.root={root}", "protocol.epochs=2", "outputs.figures=false")
    assert "shares subjects" in printed.err
    run_id = re.search(r"Run (\w{32})", printed.out)[1]
    assert open_store().table(run_id, "split.csv").groupby("subject")["part"].nunique().max() == 1
    assert "repeats its run's answers" in cli("register", run_id, "spirals", "--alias", "champion").out
    assert_model_repeats_run(cli, "spirals@champion", run_id, tiny.experiment(root))


@pytest.mark.slow
@pytest.mark.parametrize("effect", [0, 1])
def test_phantoms_are_learnt_only_where_they_have_a_signal(tmp_path, effect):
    synth("ppmi", tmp_path / "scans", effect=effect)
    shorter = ["protocol.epochs=12", "protocol.restart_epochs=12", "outputs.figures=false"]
    summary = pdlightning.train(tiny.QUICKSTART, ["data.root=scans", *shorter]).summary
    assert summary.metrics["auroc"] >= 0.9 if effect else summary.verdict()  # its interval covers chance


@pytest.mark.slow
def test_dicom_to_model_leaves_no_name_id_or_path_in_the_store(cli, volumes):
    more = ["outputs.figures=true", "data.stack=true"]
    run_id = cli("train", tiny.QUICKSTART, *tiny.settings(volumes, *more), "--json").json["run_id"]
    assert_model_repeats_run(cli, run_id, run_id, tiny.experiment(volumes))
    drawn = {file.stem for file in open_store().download(run_id, "figures").iterdir()}
    assert drawn == {
        "learning_curves",
        "roc",
        "confusion_matrix",
        "reliability",
        "confidence",
        "gradcam",
        "attention",
    }

    secrets = set()
    for file in volumes.rglob("*.dcm"):
        header = pydicom.dcmread(file, stop_before_pixels=True)
        secrets |= {
            str(header.PatientName),
            header.PatientID,
            header.StudyDate,
            header.SOPInstanceUID,
            file.name,
        }
    assert len(secrets) > 60 and "" not in secrets
    pattern = re.compile(
        rb"(?<![0-9a-f.])(%s)(?![0-9a-f])" % b"|".join(re.escape(s.encode()) for s in secrets)
    )
    contents = [file.read_bytes() for file in Path("mlruns").rglob("*") if file.is_file()]
    contents.append("\n".join(sqlite3.connect("mlruns/mlflow.db").iterdump()).encode())
    assert not [found[0] for content in contents if (found := pattern.search(content))]


@pytest.mark.slow
def test_a_figure_that_fails_does_not_cost_the_run(cli, scans, monkeypatch):
    monkeypatch.setattr(figures, "learning_curves", lambda *_: 1 / 0)
    printed = cli("train", tiny.QUICKSTART, *tiny.settings(scans, "outputs.figures=true"), "--json")
    assert "learning_curves.png was left out" in printed.err
    assert open_store().run(printed.json["run_id"]).status == "FINISHED"
    assert open_store().download(printed.json["run_id"], "figures/gradcam.png")


@pytest.mark.slow
def test_folds_are_children_and_the_parent_holds_each_sample_once(cli, scans):
    result = pdlightning.train(tiny.experiment(scans, "split.folds=3", "protocol.epochs=1"))
    store = open_store()
    children = store.children(result.run_id)
    assert [(run.name[:10], run.status) for run in children] == [
        (f"fold {i} of ", "FINISHED") for i in range(3)
    ]
    table = store.table(result.run_id, "predictions/test.csv")
    assert sorted(table["sample"]) == sorted(make_splits(tiny.experiment(scans)).cohort.table["sample"])
    own = store.table(children[1].id, "predictions/test.csv")
    pd.testing.assert_frame_equal(table[table["fold"] == 1].reset_index(drop=True), own)

    file = next(scans.rglob("*.png"))
    votes = [pdlightning.load_model(run.id).predict(file).filter(like="p_") for run in children]
    pd.testing.assert_frame_equal(
        pdlightning.load_model(result.run_id).predict(file).filter(like="p_"), sum(votes) / 3
    )
    assert "soft vote" in cli("models", result.run_id).out

    pdlightning.resume(result.run_id, ["protocol.epochs=2"])
    assert [list(store.history(run.id, "val/loss")) for run in store.children(result.run_id)] == [[0, 1]] * 3


@pytest.mark.slow
def test_the_test_set_can_stay_unseen_until_asked_for(scans):
    hidden = tiny.experiment(scans, "outputs.test=false", "tracking.keep_checkpoint=false")
    first, store = pdlightning.train(hidden, resume_key="trial"), open_store()
    assert first.summary is None and not [key for key in first.metrics if key.startswith("test/")]
    assert store.download(first.run_id, "checkpoints/last.ckpt") is None
    scored = pdlightning.train(hidden, ["outputs.test=true"], resume_key="trial")
    assert scored.run_id == first.run_id
    assert scored.metrics == pdlightning.train(tiny.experiment(scans)).metrics
    with pytest.raises(pdlightning.UserError, match="kept only its best weights"):
        pdlightning.resume(first.run_id, ["protocol.epochs=9"])


def test_a_pruned_run_is_finished_and_tagged(scans):
    def prune(epoch, metrics):
        raise Pruned

    with pytest.raises(Pruned):
        pdlightning.train(tiny.experiment(scans), callbacks=[tiny.AfterEpoch(prune)])
    (run,) = open_store().search()
    assert (run.status, run.tags["pruned"]) == ("FINISHED", "true")


def test_a_threshold_reaches_its_sensitivity_on_validation_data(cli, scans):
    result = pdlightning.train(tiny.experiment(scans, "outputs.target_sensitivity=1"))
    assert result.metrics["best_val/recall"] == 1
    table = open_store().table(result.run_id, "predictions/test.csv")
    assert set(table["threshold"]) == {result.metrics["threshold"]}  # which subject_accuracy follows
    assert_model_repeats_run(cli, result.run_id, result.run_id, tiny.experiment(scans))


def test_as_published_is_marked_and_fits_nothing_more_to_the_test_set(cli, scans):
    printed = cli("train", tiny.QUICKSTART, *tiny.settings(scans, "split.as_published=true"), "--json").json
    assert "as published" in printed["marks"] and "temperature" not in printed["metrics"]
    assert printed["metrics"]["best_val/loss"] == printed["metrics"]["test/loss"]


def test_a_model_that_answers_one_class_says_so(cli, scans):
    printed = cli("train", tiny.QUICKSTART, *tiny.settings(scans, "protocol.lr=1e-12", "protocol.epochs=1"))
    assert "same answer for every sample" in printed.out
    assert open_store().search()[0].tags["one_class"] == "true"


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("data.root=nowhere", "nowhere"),
        ("model.backbone=resnet5", "Did you mean"),
        ("trainer.devices=9", "can't share a batch of 8"),
        ("tracking.tags.phantom=false", "sets that tag itself"),
        ("data.stack=true", "needs a volume"),
    ],
)
def test_a_mistake_exits_2_and_leaves_no_run(cli, scans, override, message):
    printed = cli("train", tiny.QUICKSTART, *tiny.settings(scans, override), code=2)
    assert message in printed.err and "Traceback" not in printed.err
    assert json.loads(cli("runs", "--json").out) == []


def test_divergence_is_a_clear_error(cli, scans):
    assert (
        "Lower protocol.lr"
        in cli("train", tiny.QUICKSTART, *tiny.settings(scans, "protocol.lr=1e30"), code=2).err
    )
    assert open_store().search()[0].status == "FAILED"
