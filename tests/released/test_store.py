"""Today's code opens a store of the released commit, and answers as that commit did.

Only the public surface is used. Intervals, p-values and the wording of messages are free to change.
"""

from pathlib import Path
from urllib.parse import urlparse
from urllib.request import url2pathname

import numpy as np
import pandas as pd
import pytest
import torch
from mlflow import MlflowClient
from PIL import Image
from torch.optim.optimizer import register_optimizer_step_post_hook

import pdlightning

pytestmark = pytest.mark.slow

MODELS = ["network", "folds", "fusion", "compression", "census", "ink", "person"]


def client():
    return MlflowClient(f"sqlite:///{Path('mlruns/mlflow.db').absolute()}")


def artifacts(run_id):
    return Path(url2pathname(urlparse(client().get_run(run_id).info.artifact_uri).path))


def checkpoint(run_id):
    return torch.load(artifacts(run_id) / "checkpoints" / "last.ckpt", weights_only=True)


def predictions(run_id):
    return pd.read_csv(artifacts(run_id) / "predictions" / "test.csv", dtype=str)  # to the last digit


def curves(run_id):
    """Every point, so that one logged twice shows."""
    keys = [key for key in client().get_run(run_id).data.metrics if key.startswith(("train/", "val/"))]
    return {key: sorted((m.step, m.value) for m in client().get_metric_history(run_id, key)) for key in keys}


def children(released, name):
    runs = sorted(released.runs, key=lambda run: run["name"])
    return [run["run_id"] for run in runs if run["parent"] == released.ids[name]]


def assert_same_scores(now, before):
    """Later releases may add metrics."""
    kept = [key for key in before if key.startswith("test/") and not key.endswith(("_low", "_high"))]
    assert "test/accuracy" in kept
    assert {key: now.get(key) for key in kept} == pytest.approx({key: before[key] for key in kept}, abs=1e-9)


def assert_same_rows(now, before, without=()):
    """Later releases may add columns."""
    before = pd.DataFrame(before).drop(columns=list(without))
    assert len(before)
    pd.testing.assert_frame_equal(pd.DataFrame(now)[before.columns], before, check_exact=True)


def assert_same_training(run_id, unbroken):
    now, before = curves(run_id), curves(unbroken)
    assert "val/loss" in before
    assert {key: now.get(key) for key in before} == before
    assert_same_rows(predictions(run_id), predictions(unbroken))
    assert client().get_run(run_id).info.status == "FINISHED"


def assert_same_weights(run_id, unbroken):
    now, before = (list(checkpoint(each)["state_dict"].values()) for each in (run_id, unbroken))
    torch.testing.assert_close(now, before, rtol=0, atol=0)


@pytest.fixture
def steps():
    """An entry for each optimiser step. A run that started anew would end alike, but take more of them."""
    taken = []
    with register_optimizer_step_post_hook(lambda *_: taken.append(1)):
        yield taken


def test_runs_are_listed(cli, old):
    listed = cli("runs", "--json").json
    assert_same_rows(listed, old.runs)
    unfinished = {run["name"] for run in listed if run["status"] == "DIED"}
    assert unfinished == {"killed", "killed folds", "fold 1", "undelivered"}


def test_models_are_listed_with_their_cards(cli, old):
    assert_same_rows(cli("models", "--json").json, old.models)
    for name in MODELS:
        shown = cli("models", f"{name}@champion", "--json").json
        assert shown["run_id"] == old.ids[name]
        assert shown["card"] == (artifacts(old.ids[name]) / "model_card.md").read_text()


@pytest.mark.parametrize("name", MODELS)
def test_a_registered_model_predicts(cli, old, name):
    assert_same_rows(cli("predict", f"{name}@champion", *old.inputs[name], "--json").json, old.answers[name])


def test_a_model_loads_in_python(old):
    table = pdlightning.load_model("network/1").predict(old.inputs["network"])
    assert list(table["p_PD"]) == [row["p_PD"] for row in old.answers["network"]]


def test_a_network_explains(cli, old, tmp_path):
    cli("predict", "network@champion", *old.inputs["network"], "--explain", tmp_path / "overlays")
    now, before = (
        {file.name: np.asarray(Image.open(file)) for file in (folder / "overlays").iterdir()}
        for folder in (tmp_path, old.folder)
    )
    assert len(before) == len(old.inputs["network"])
    np.testing.assert_equal(now, before)


def test_runs_are_compared(cli, old):
    before = old.comparison
    now = cli("compare", *(run["run_id"] for run in before["runs"]), "--json").json
    for run, earlier in zip(now["runs"], before["runs"], strict=True):
        for key in ("run_id", "name", "samples", "subjects", "majority"):
            assert run[key] == earlier[key]
        assert {key: run["metrics"][key] for key in earlier["metrics"]} == pytest.approx(earlier["metrics"])
    differences, earlier = (
        {(test["first"], test["second"], test["metric"]): test["difference"] for test in each["tests"]}
        for each in (now, before)
    )
    assert earlier and differences == pytest.approx(earlier)
    assert now["untested"] == before["untested"] != []


@pytest.mark.parametrize("name", ["network", "folds", "fusion", "study", "sweep"])
def test_a_report_has_the_same_cells(cli, moved, name):
    cli("report", moved.ids[name], "-o", "report.html")
    files = list((moved.folder / "reports" / f"{name}-tables").glob("*.csv"))
    assert any(
        file.name.startswith("shares-of-variance" if name == "study" else "headline") for file in files
    )
    for file in files:
        now, before = pd.read_csv(Path("report-tables", file.name)), pd.read_csv(file)
        if file.name == "settings.csv":  # a report no longer shows where the data is
            before = before[before["Key"] != "data.root"].reset_index(drop=True)
        kept = [column for column in before if not column.endswith((" low", " high")) and column[:3] != "p ("]
        if file.name.startswith(("gain", "differences")):  # a pair now has the marks of both its rows
            kept = [column for column in kept if column != "Marks"]
        pd.testing.assert_frame_equal(now[kept], before[kept], rtol=1e-9, obj=file.name)
    pictures = len(list(artifacts(moved.ids[name]).glob("figures/*.png")))
    assert Path("report.html").read_text().count("data:image/") >= pictures >= (name == "network")


def test_a_killed_run_resumes_to_the_unbroken_one(cli, moved, steps):
    killed, unbroken = moved.ids["killed"], moved.ids["network"]
    missing = checkpoint(unbroken)["global_step"] - checkpoint(killed)["global_step"]
    result = cli("resume", killed, "--json").json
    assert len(steps) == missing > 0
    assert artifacts(killed).is_relative_to(Path.cwd())
    assert_same_scores(result["metrics"], moved.printed["network"]["metrics"])
    assert_same_training(killed, unbroken)
    assert_same_weights(killed, unbroken)


def test_killed_folds_resume_to_the_unbroken_ones(cli, moved, steps):
    pairs = list(zip(children(moved, "killed folds"), children(moved, "folds"), strict=True))
    missing = sum(checkpoint(whole)["global_step"] - checkpoint(cut)["global_step"] for cut, whole in pairs)
    result = cli("resume", moved.ids["killed folds"], "--json").json
    assert len(steps) == missing > 0
    assert_same_scores(result["metrics"], moved.printed["folds"]["metrics"])
    for cut, whole in pairs:
        assert_same_training(cut, whole)
        assert_same_weights(cut, whole)
    answers = cli("predict", result["run_id"], *moved.inputs["folds"], "--json").json
    assert_same_rows(answers, moved.answers["folds"], without=["model"])


def test_a_run_without_a_checkpoint_scores_its_test_set_later(cli, moved, steps):
    run_id = moved.ids["untested"]
    assert not list(artifacts(run_id).glob("checkpoints/*")) + list(artifacts(run_id).glob("*/test.csv"))
    result = cli("resume", run_id, "outputs.test=true", "--json").json
    assert not steps
    assert_same_scores(result["metrics"], moved.printed["network"]["metrics"])
    assert_same_training(run_id, moved.ids["network"])


def test_a_finished_run_gives_its_result_again(cli, moved):
    for name in ("network", "folds", "compression", "census", "ink"):
        result = cli("resume", moved.ids[name], "--json").json
        assert result["run_id"] == moved.ids[name]
        assert_same_scores(result["metrics"], moved.printed[name]["metrics"])


def test_sync_delivers_what_an_outage_held_back(cli, moved):
    run_id = moved.ids["undelivered"]
    assert "test/accuracy" not in client().get_run(run_id).data.metrics
    assert cli("sync", "--json").json[run_id] == "delivered"
    assert_same_scores(client().get_run(run_id).data.metrics, moved.printed["network"]["metrics"])
    assert_same_training(run_id, moved.ids["network"])
    answers = cli("predict", run_id, *moved.inputs["network"], "--json").json
    assert_same_rows(answers, moved.answers["network"], without=["model"])


@pytest.mark.parametrize("command", ["study", "sweep"])
def test_the_same_command_continues_its_parent_run(cli, moved, command):
    now, before = cli(command, moved.folder / f"{command}.yaml", "--json").json, moved.printed[command]
    assert (now["run_id"], sorted(now["runs"])) == (before["run_id"], sorted(before["runs"]))
    assert_same_scores(now["metrics"], before["metrics"])
    if command == "study":
        assert_same_rows(now["rows"], before["rows"], without=["metrics"])
    else:
        assert_same_rows(now["trials"], before["trials"])
        assert now["winner"] == before["winner"]
    assert len(cli("runs", "--json").json) == len(moved.runs)


def test_a_model_is_evaluated_on_another_cohort(cli, moved):
    other = moved.folder / "data" / "other"
    result = cli("evaluate", "network@champion", other, "--json").json
    assert_same_scores(result["metrics"], moved.evaluation["metrics"])


def test_a_run_is_registered_as_the_next_version(cli, moved):
    version = cli("register", moved.ids["network"], "network", "--alias", "next", "--json").json
    assert (version["version"], version["run_id"]) == (2, moved.ids["network"])
    answers = cli("predict", "network@next", *moved.inputs["network"], "--json").json
    before = pd.DataFrame(moved.answers["network"]).assign(model="network/2")
    pd.testing.assert_frame_equal(pd.DataFrame(answers)[before.columns], before, rtol=0, atol=1e-5)  # as ONNX


@pytest.mark.parametrize(
    ("name", "members"), [("fusion", ["network", "compression"]), ("person", ["ink", "wave"])]
)
def test_runs_are_fused(cli, moved, name, members):
    result = cli("fuse", *(moved.ids[member] for member in members), "--json").json
    assert_same_scores(result["metrics"], moved.printed[name]["metrics"])
    assert_same_rows(predictions(result["run_id"]), predictions(moved.ids[name]))
    answers = cli("predict", result["run_id"], *moved.inputs[name], "--json").json
    assert_same_rows(answers, moved.answers[name], without=["model"])


@pytest.mark.parametrize("pair", range(4))
def test_census_runs_are_fused_with_their_stored_classifiers(cli, moved, pair):
    before = moved.census_fusions[pair]
    result = cli("fuse", *(moved.ids[name] for name in before["members"]), "--rule", "hard", "--json").json
    assert_same_scores(result["metrics"], before["result"]["metrics"])
    model = result["run_id"]
    if pair == 0:  # registering starts a process, so one pair stands for all
        cli("register", model, "fused", "--alias", "champion")
        model = "fused@champion"
    answers = cli("predict", model, *moved.inputs["census"], "--json").json
    assert len({row["prediction"] for row in before["answers"]}) > 1
    assert_same_rows(answers, before["answers"], without=["model"])
