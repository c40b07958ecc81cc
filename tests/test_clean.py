import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import pdlightning
from pdlightning.cache import Cache
from pdlightning.storage import local_path
from pdlightning.tracking.logger import start_run
from pdlightning.tracking.store import CHECKPOINT, MODEL_ID, NO_MODEL, UNDELIVERED, open_store
from tests import tiny
from tests.proxies import page, proxy_for

SIZE = 5000


@pytest.fixture(autouse=True)
def _empty_cache(monkeypatch):
    monkeypatch.setenv("PDLIGHTNING_CACHE", str(Path("home").absolute()))


def files(folder="."):
    return {path for path in Path(folder).rglob("*") if path.is_file() and not path.name.startswith(".")}


def run_with_files(name, experiment="tests", params=None, parent=None, status="FINISHED", **tags):
    def write_model(folder):
        (folder / "artifacts").mkdir()
        (folder / "artifacts" / "weights").write_bytes(bytes(SIZE))
        (folder / "MLmodel").write_text(name)
        return name

    store = open_store()
    with start_run(
        store, experiment, name, params=params, tags={"kind": "run"} | tags, parent=parent
    ) as logger:
        logger.log_text(CHECKPOINT, "x" * SIZE)
        logger.log_text("split.csv", "sample")
        logger.log_model(write_model, [])
    store.client.set_terminated(logger.run_id, status)
    return store.run(logger.run_id)


def held(run):
    """Which of its checkpoint, its split and its model the store still has."""
    client = open_store().client
    model = run.artifact_uri.replace(run.id, f"models/{run.tags[MODEL_ID]}")
    found = client.files_at(run.artifact_uri) | client.files_at(model)
    return [name in found for name in (CHECKPOINT, "split.csv", "artifacts/weights")]


def test_only_old_caches_are_freed_and_nothing_else_in_their_folder(cli):
    old, recent, busy = (Cache("images", name, code=[]) for name in ("old", "recent", "busy"))
    for cache in (old, recent, busy):
        cache.arrays("a" * 16, lambda: {"values": np.zeros(SIZE)})
    key = old.folder.name
    released = [f"census/{key}.npz", f"images/{'f' * 16}/images.npy"]
    mine = [
        "images/scan.png",
        f"images/{key}.npy",
        f"images/{key}/notes.txt",
        f"models/{key}/a.pt",
        f"x/{key}/{key}",
    ]
    for name in released + mine + [f"../elsewhere/{key}"]:
        Path("home", name).parent.mkdir(parents=True, exist_ok=True)
        Path("home", name).write_text("data")
    Path("home/images", "e" * 16).symlink_to(Path("elsewhere").absolute())
    for file in files() - files(os.path.relpath(recent.folder)):
        os.utime(file, (time.time() - 40 * 86400,) * 2)

    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as user:
        busy.folder.with_suffix(".used").write_text(f"{user.pid}\n")
        before = files()
        assert "Nothing was deleted" in cli("clean").out and files() == before
        cli("clean", "--caches")
        gone = {Path(os.path.relpath(old.folder / f"{'a' * 16}.npz{end}")) for end in ("", ".lock")}
        assert before - files() == gone | {Path("home", name) for name in [*released, f"images/{key}.used"]}
        cli("clean", "--all", "--days", "0")
        assert files(busy.folder) and not recent.folder.exists()
        user.communicate(b"\n")
    pdlightning.clean(caches=True, days=0)
    assert files() == {Path("home", name) for name in mine} | {Path("elsewhere", key)}
    assert "--days is -1" in cli("clean", "--days", "-1", code=2).err


@pytest.mark.slow
def test_the_store_loses_only_what_nothing_needs(cli):
    store = open_store()
    unfinished = run_with_files("unfinished", status="KILLED")
    waiting = run_with_files("waiting")
    (store.work_folder / waiting.id / "messages").mkdir(parents=True)
    (store.work_folder / waiting.id / "messages" / "1.json").write_text("{}")
    kept = [
        *(unfinished, waiting),
        run_with_files("its fold", parent=unfinished.id),
        run_with_files("no model", **{NO_MODEL: "It can't be exported."}),
        run_with_files("refused"),
    ]
    store.client.set_tag(kept[-1].id, UNDELIVERED, "the model")
    start, member, deleted = map(run_with_files, ("start", "member", "deleted"))
    registered = run_with_files("registered", "gone", {"model.weights": f"dat/1#{start.tags[MODEL_ID]}"})
    with_experiment = run_with_files("with its experiment", "gone", status="FAILED")
    finished = run_with_files("finished", params={"fusion.members": member.id})
    store.client.create_registered_model("dat")
    model = store.client.get_logged_model(registered.tags[MODEL_ID])
    store.client.create_model_version("dat", model.artifact_location)
    store.client.log_text(deleted.id, "mine", "notes.txt")
    foreign = store.client.create_run(finished.experiment_id).info
    store.client.log_text(foreign.run_id, "x" * SIZE, CHECKPOINT)
    for run_id in (start.id, member.id, deleted.id, foreign.run_id):
        store.client.delete_run(run_id)
    store.client.delete_experiment(registered.experiment_id)

    before = files()
    shown = pdlightning.clean().set_index("what")
    assert shown.loc["Checkpoints of finished runs", ["count", "bytes"]].tolist() == [1, SIZE]
    assert shown["bytes"].sum() == sum(file.stat().st_size for file in before) and files() == before
    freed = {row["option"]: row["freed"] for row in cli("clean", "--deleted", "--json").json}
    assert freed["--deleted"] == shown.loc["Files of deleted runs", "bytes"] > 4 * SIZE and all(
        held(finished)
    )
    assert "can't get more epochs" in cli("clean", "--all").out

    assert held(finished) == [False, True, True] and not any(held(deleted) + held(with_experiment))
    assert all(all(held(run)) for run in [*kept, start, member, registered])
    assert [file.name for file in files(local_path(deleted.artifact_uri))] == ["notes.txt"]
    assert files(local_path(foreign.artifact_uri)) and files(store.work_folder)
    assert not pdlightning.clean(checkpoints=True, deleted=True)["freed"].any()


@pytest.mark.slow
def test_a_run_without_its_checkpoint_keeps_its_model_and_says_why_it_gets_no_more_epochs(
    cli, trained, scans
):
    file, probability = tiny.scored_file(trained, scans)
    assert pdlightning.clean(checkpoints=True)["freed"].sum() > 4_000_000
    assert "`pdlightning clean` freed" in cli("resume", trained, "protocol.epochs=9", code=2).err
    assert pdlightning.predict(trained, file)["p_PD"][0] == pytest.approx(probability, abs=1e-5)


@pytest.mark.slow
def test_a_checkpoint_holds_weights_that_are_both_the_last_and_the_best_once(scans):
    pdlightning.train(tiny.experiment(scans, "protocol.epochs=1"))
    sizes = pdlightning.clean().set_index("what")["bytes"]
    (weights,) = Path("mlruns").rglob("weights.safetensors")
    assert 3 < sizes["Checkpoints of finished runs"] / weights.stat().st_size < 3.3


@pytest.mark.slow
def test_on_a_server_only_ones_own_runs_are_freed_and_only_where_it_allows(cli, server, monkeypatch):
    own, others, deleted = map(run_with_files, ("own", "theirs", "deleted"))
    client = open_store().client
    client.set_tag(others.id, "mlflow.user", "another")
    client.delete_run(deleted.id)
    with proxy_for(server) as proxy, monkeypatch.context() as patch:
        proxy.refuse(page(403), "DELETE")
        patch.setenv("MLFLOW_TRACKING_URI", proxy.uri)
        assert "You may not delete" in cli("clean", "--all", "--everyone").err
    assert all(held(own) + held(others) + held(deleted))

    assert "--everyone" in cli("clean", "--all").out
    assert (held(own), held(others), held(deleted)) == ([False, True, True], [True] * 3, [False] * 3)
    assert [entry.path for entry in client.list_artifacts(own.id)] == ["split.csv"]
    cli("clean", "--checkpoints", "--everyone")
    assert held(others) == [False, True, True]
