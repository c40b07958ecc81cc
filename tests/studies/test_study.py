import json
import shutil
import signal
from pathlib import Path
from statistics import fmean

import pytest

from pdlightning.caveats import caveats_of
from pdlightning.tracking.notes import NOTE
from pdlightning.tracking.store import open_store
from tests.studies.helpers import CLASSICAL, TINY, checkpointed, stop
from tests.tiny import Command

pytestmark = pytest.mark.slow

GRID = "grid: {protocol.lr: [0.01, 0.001]}\n"


def write(text, scans):
    Path("study.yaml").write_text(f"{TINY}data.root: {scans}\n{text}")
    return "study.yaml"


def finished(runs):
    return sorted((run.tags["cell"], run.tags["seed"]) for run in runs if run.status == "FINISHED")


def test_cells_fusions_and_controls_are_children_of_one_parent(cli, scans):
    rows = "seeds: [1, 2]\nfusions: {vote: {rule: soft, over: protocol.lr}}\nheadline: vote\n"
    result = cli("study", write(GRID + rows, scans), "controls.permutations=2", "--json").json

    store = open_store()
    parent, children = store.run(result["run_id"]), store.children(result["run_id"])
    labels = ["lr=0.001", "lr=0.01", "vote"]
    expected = [(label, seed) for label in labels for seed in "12"]
    expected += [(f"{label}, shuffled labels", seed) for label in labels for seed in "01"]
    assert finished(children) == sorted(expected)
    assert sorted(result["runs"]) == sorted(run.id for run in children)
    assert (parent.status, parent.tags["kind"], parent.tags["phantom"]) == ("FINISHED", "study", "true")
    assert json.loads(parent.tags["grid_keys"]) == ["protocol.lr"]

    cells = [run for run in children if run.tags["role"] == "cell"]
    assert len({store.download(run.id, "split.csv").read_text() for run in cells}) == 1
    assert not any(store.download(run.id, "checkpoints/last.ckpt") for run in cells)
    controls = [run for run in children if run.tags.get("control_of") == "lr=0.01"]
    assert len({run.tags["dataset_digest"] for run in [*controls, cells[0]]}) == 3

    votes = [run for run in children if run.tags["cell"] == "vote"]
    for name in ("test/accuracy", "test/subject_accuracy", "test/auroc"):
        assert result["metrics"][name] == parent.metrics[name] == fmean(run.metrics[name] for run in votes)
    assert "test/accuracy_low" not in result["metrics"]
    assert set(caveats_of(parent.tags)) == {caveat for run in votes for caveat in caveats_of(run.tags)}
    assert "seed" not in parent.params and store.files(parent.id, ["report/report.html"])
    assert all(run.id in parent.tags[NOTE] for run in children)
    assert {run.name for run in votes} == {"study, vote, seed 1", "study, vote, seed 2"}
    assert all(run.name.startswith("[shuffled] study, ") for run in children if run.tags["role"] == "control")


def test_the_same_study_is_found_again_and_other_data_makes_a_new_one(cli, scans):
    first = cli("study", write("", scans), "--json").json
    shutil.copytree(scans, "moved")
    assert cli("study", "study.yaml", "data.root=moved", "workers=3", "--json").json == first
    assert "phantom" in cli("study", "study.yaml").out

    assert cli("predict", first["run_id"], min(scans.rglob("*.png")), "--json").json[0]["prediction"]

    extended = cli("study", "study.yaml", "seeds=[0,1]", "--json").json
    assert (extended["run_id"], extended["runs"][:1]) == (first["run_id"], first["runs"])
    assert len(extended["runs"]) == 2

    min(Path("moved").rglob("*.png")).unlink()
    changed = cli("study", "study.yaml", "data.root=moved", "--json").json
    assert changed["run_id"] != first["run_id"]
    assert not set(changed["runs"]) & set(first["runs"])
    assert open_store().run(changed["runs"][0]).name.startswith("study #2, ")


def test_a_failed_cell_stops_only_its_fusion_and_is_tried_again(cli, scans):
    import timm
    from safetensors.torch import save_file

    Path("weights.safetensors").write_text("half a download")
    rows = """
cells: {pretrained: {protocol.pretrained: true, model.weights: weights.safetensors}, plain: {}}
fusions: {vote: {rule: hard}}
headline: vote
"""
    printed = cli("study", write(rows, scans), "workers=1", "--json", code=1)
    assert list(printed.json["failed"]) == ["pretrained, seed 0", "vote, seed 0"]
    assert "doesn't hold weights" in printed.err
    assert printed.json["metrics"] == {}
    store, run_id = open_store(), printed.json["run_id"]
    assert (store.run(run_id).status, finished(store.children(run_id))) == ("FAILED", [("plain", "0")])
    note = store.run(run_id).tags[NOTE]
    assert "Failed after 1 of 3 runs" in note and "… doesn't hold weights" in note

    save_file(timm.create_model("test_resnet").state_dict(), "weights.safetensors")
    assert cli("study", "study.yaml", "--json").json["run_id"] == run_id
    assert [run.status for run in [store.run(run_id), *store.children(run_id)]] == ["FINISHED"] * 4


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("grid.model.backbone=[test_resnet,resnet5o]", "Did you mean resnet50"),
        ("data.root=nowhere", "nowhere"),
        ("trainer.num_nodes=2", "set ray=ADDRESS"),
        ("ray=auto", "Set MLFLOW_TRACKING_URI"),
    ],
)
def test_a_study_that_cannot_work_leaves_no_run(cli, scans, override, message):
    assert message in cli("study", write(GRID, scans), override, code=2).err
    assert open_store().search() == []


def test_a_study_stopped_by_ctrl_c_and_by_a_kill_ends_with_one_finished_child_per_cell(cli, scans):
    write("cells: {long: {protocol.epochs: 11}, longer: {protocol.epochs: 12}, last: {}}", scans)
    store = open_store()

    with Command(".", "study", "study.yaml", "workers=2") as study:
        broken = study.until(lambda: checkpointed(store, "longer"), pause=0.1)
        stop(study, signal.SIGINT)
    assert store.run(broken.id).status == store.run(broken.parent).status == "KILLED"
    assert "Traceback" not in study.err and "pdlightning resume" not in study.err

    with Command(".", "study", "study.yaml", "workers=2") as study:
        study.until(lambda: "resumes" in store.run(broken.id).tags, pause=0.1)
        stop(study, signal.SIGKILL)
    assert store.run(broken.id).status == store.run(broken.parent).status == "DIED"
    assert "Traceback" not in study.err

    result = cli("study", "study.yaml", "--json").json
    children = store.children(broken.parent)
    assert result["run_id"] == broken.parent and broken.id in result["runs"]
    assert finished(children) == [(cell, "0") for cell in ("last", "long", "longer")]
    assert len(store.search()) == 4
    shown = store.run(broken.parent).metrics  # of a study without a headline
    assert shown["test/auroc_of_best_row"] == max(run.metrics["test/auroc"] for run in children)
    assert [point.step for point in store.client.get_metric_history(broken.id, "val/loss")] == list(range(12))


def test_cells_wait_out_a_server_outage(scans, server):
    store = open_store()
    write(f"cells: {{before: {{{CLASSICAL}}}, after: {{{CLASSICAL}}}}}", scans)
    with Command(".", "study", "study.yaml", "workers=1", "--json") as study:
        study.run_id()
        server.stop()
        study.until(lambda: "Waiting for it" in study.err)
        server.start()
        study.finish()
    assert finished(store.children(json.loads(study.out)["run_id"])) == [("after", "0"), ("before", "0")]
