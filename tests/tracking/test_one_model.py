"""All that a run shows describes one model, however often it has gone on."""

import math
from pathlib import Path

import pytest

import pdlightning
from pdlightning.caveats import MEMBER_CHANGED
from pdlightning.config.experiment import OutputsConfig
from pdlightning.methods.cross_validation import Outcome
from pdlightning.tracking.logger import reopen_run, start_run
from pdlightning.tracking.store import WITHDRAWN, open_store
from pdlightning.training.finalize import finalize_run
from tests import tiny
from tests.proxies import page
from tests.studies.helpers import TINY


@pytest.fixture(params=["embedded", "server that deletes nothing"])
def store(request):
    if request.param != "embedded":
        request.getfixturevalue("proxy").refuse(page(403), "DELETE", "artifacts")
    return open_store()


def shown_by_mlflow(store, run_id):
    return {k: v for k, v in store.client.get_run(run_id).data.metrics.items() if not math.isnan(v)}


@pytest.mark.slow
def test_results_files_and_tags_of_an_earlier_model_are_withdrawn(store):
    with start_run(store, "one model", "run") as logger:
        logger.log_results({"test/auroc": 0.3, "test/auroc_low": 0.04, "temperature": 2.0, "val/kappa": 0.1})
        logger.set_tags({"one_class": True})
        for name in ("predictions/test.csv", "predictions/val.csv", "figures/a/b.png", "split.csv"):
            logger.log_text(name, "old")
    with reopen_run(store, store.run(logger.run_id)) as logger:
        logger.log_text("predictions/val.csv", "new")
        logger.withdraw(["predictions", "figures", "summary.json"], ["one_class", "absent"])
        logger.log_results({"test/auroc": 1.0, "val/kappa": math.nan})
    run = store.run(logger.run_id)
    assert run.metrics == logger.metrics == shown_by_mlflow(store, run.id) == {"test/auroc": 1.0}
    assert store.search(f"run_id = '{run.id}'")[0].metrics == run.metrics
    assert "one_class" not in run.tags | logger.tags
    assert store.files(run.id, ["predictions", "figures", "split.csv"]) == [
        "predictions/val.csv",
        "split.csv",
    ]
    assert [file.read_text() for file in store.download(run.id, "predictions").iterdir()] == ["new"]
    assert store.table(run.id, "predictions/test.csv") is None
    if not store.embedded:
        assert Path(store.client.download_artifacts(run.id, "figures/a/b.png", ".")).read_text() == WITHDRAWN


@pytest.mark.slow
def test_an_inexact_resume_replaces_the_dead_attempts_curve(store):
    with pytest.raises(KeyError), start_run(store, "one model", "run") as logger:
        for step, loss in enumerate([0.9, 0.8, 0.7, 0.6, 0.5]):
            logger.log_metrics({"train/loss": loss, "val/auroc": loss}, step)
        logger.set_tags({"diverged": True})
        raise KeyError
    with reopen_run(store, store.run(logger.run_id)) as logger:
        for step, loss in enumerate([0.9, 0.85, 0.75]):  # and it stops earlier
            logger.log_metrics({"train/loss": loss, "val/auroc": loss if step != 1 else math.nan}, step)
        logger.log_results({})
    run = store.run(logger.run_id)
    assert store.history(run.id, "train/loss") == {0: 0.9, 1: 0.85, 2: 0.75}
    assert store.history(run.id, "val/auroc") == {0: 0.9, 2: 0.75}
    assert run.metrics == logger.metrics == {"train/loss": 0.75, "val/auroc": 0.75}
    assert "diverged" not in run.tags
    if store.embedded:
        assert tiny.points_of(run.id)["train/loss"] == [(0, 0.9), (1, 0.85), (2, 0.75)]
        assert store.client.get_run(run.id).data.metrics == run.metrics


def test_a_run_that_ends_without_a_model_no_longer_offers_the_earlier_one(cli, trained):
    store = open_store()
    run, val = store.run(trained), store.table(trained, "predictions/val.csv")
    with reopen_run(store, run) as logger:
        finalize_run(logger, Outcome(None, None, val), run.classes, OutputsConfig(figures=False))
    assert "has no model" in cli("register", trained, "name", code=2).err


@pytest.mark.slow
def test_more_epochs_without_the_test_set_leave_nothing_of_the_old_score(cli, trained, scans):
    store = open_store()
    store.client.log_text(trained, "old", "figures/roc.png")
    store.client.log_text(trained, "old", "report/report.html")
    more = ["protocol.epochs=4", "outputs.test=false"]
    printed = cli("resume", trained, *more, "--json").json
    unbroken = pdlightning.train(tiny.experiment(scans, *more))
    run = store.run(trained)
    assert printed["metrics"] == run.metrics == unbroken.metrics and printed["summary"] is None
    assert tiny.points_of(trained) == tiny.points_of(unbroken.run_id)
    assert "one_class" not in run.tags and "Test set" not in run.tags["mlflow.note.content"]
    for folder in (None, "predictions"):
        now, fresh = (store.client.list_artifacts(each, folder) for each in (trained, unbroken.run_id))
        assert [entry.path for entry in now] == [entry.path for entry in fresh]
    assert cli("resume", trained, "--json").json["summary"] is None
    assert "has not scored its test set" in cli("compare", trained, unbroken.run_id, code=2).err


@pytest.mark.slow
def test_a_study_follows_more_seeds_and_a_member_that_has_changed(cli, scans):
    rows = (
        "grid: {protocol.lr: [0.01, 0.001]}\nfusions: {vote: {rule: soft, over: protocol.lr}}\nheadline: vote"
    )
    Path("study.yaml").write_text(f"{TINY}data.root: {scans}\ntracking.keep_checkpoint: true\n{rows}")
    command, store = ["study", "study.yaml", "workers=1", "--json"], open_store()
    first = cli(*command).json
    study, runs = first["run_id"], {row["cell"]: row["runs"][0] for row in first["rows"]}
    store.client.log_text(study, "old", "report/report.html")
    assert cli(*command).json == first and store.files(study, ["report"])

    cli("resume", runs["lr=0.01"], "protocol.epochs=3")
    marked = {run["run_id"] for run in cli("runs", "--json").json if MEMBER_CHANGED in run["marks"]}
    assert marked == {study, runs["vote"]} and not store.files(study, ["report"])

    extended = cli(*command, "seeds=[0,1]").json
    assert not any(MEMBER_CHANGED in run["marks"] for run in cli("runs", "--json").json)
    members = [store.table(runs[cell], "predictions/test.csv")["p_PD"] for cell in ("lr=0.01", "lr=0.001")]
    assert list(store.table(runs["vote"], "predictions/test.csv")["p_PD"]) == pytest.approx(
        list(sum(members) / 2)
    )
    assert "test/accuracy_low" in first["metrics"] and "test/accuracy_low" not in extended["metrics"]
    defined = {key: value for key, value in extended["metrics"].items() if value is not None}
    assert store.client.get_run(study).data.metrics == defined
