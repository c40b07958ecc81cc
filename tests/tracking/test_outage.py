import signal
import threading
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import pytest

import pdlightning
from pdlightning.tracking import heartbeat, uploader
from pdlightning.tracking.logger import reopen_run, start_run
from pdlightning.tracking.sender import TakenOverError
from pdlightning.tracking.store import open_store
from tests import forks, tiny
from tests.servers import free_port, wait_for
from tests.tiny import Command


def artifacts_of(run_id):
    folders = (None, "predictions", "checkpoints")
    return {entry.path for folder in folders for entry in open_store().client.list_artifacts(run_id, folder)}


@pytest.mark.slow
def test_a_run_ends_without_its_server_and_sync_delivers_everything(cli, server, scans, capfd, monkeypatch):
    monkeypatch.setattr(uploader, "PATIENCE_SECONDS", 0)
    unbroken = pdlightning.train(tiny.experiment(scans))
    result = pdlightning.train(tiny.experiment(scans), callbacks=[tiny.AfterEpoch(lambda *_: server.stop())])
    assert "pdlightning sync" in capfd.readouterr().err
    assert result.metrics == unbroken.metrics
    assert "can't be reached" in cli("sync", code=2).err
    server.start()
    with monkeypatch.context() as later:
        later.setattr(heartbeat, "has_died", lambda tags: True)
        assert "run pdlightning sync" in pdlightning.runs(limit=1)["cause"][0]
    assert cli("sync", "--json").json == {result.run_id: "delivered"}
    delivered = open_store().run(result.run_id)
    assert delivered.status == "FINISHED" and "sync" not in delivered.tags["mlflow.note.content"]
    assert tiny.state_of(result.run_id) == tiny.state_of(unbroken.run_id)
    assert artifacts_of(result.run_id) == artifacts_of(unbroken.run_id)
    assert len(cli("predict", result.run_id, next(scans.rglob("*.png")), "--json").json) == 1
    assert not list(Path("mlruns/work").iterdir())


@pytest.mark.slow
def test_a_frozen_server_does_not_hold_up_training(server, scans):
    def freeze_until_the_last_epoch(epoch, metrics):
        server.send(signal.SIGCONT if epoch == 5 else signal.SIGSTOP)

    thaw = threading.Timer(60, server.send, [signal.SIGCONT])  # reached only if training waits
    thaw.start()
    result = pdlightning.train(
        tiny.experiment(scans, "protocol.epochs=6"), callbacks=[tiny.AfterEpoch(freeze_until_the_last_epoch)]
    )
    assert thaw.is_alive()
    thaw.cancel()
    assert list(open_store().history(result.run_id, "val/loss")) == list(range(6))


def test_a_store_out_of_reach_is_a_clear_error_without_the_password(cli, scans, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://ada:secret@127.0.0.1:{free_port()}")
    printed = cli("train", tiny.QUICKSTART, *tiny.settings(scans), code=2)
    assert "can't be reached" in printed.err and "secret" not in printed.err


@pytest.mark.slow
def test_a_process_that_was_taken_over_stops_writing(server, tmp_path, monkeypatch):
    monkeypatch.setattr(heartbeat, "HEARTBEAT_SECONDS", 0)
    monkeypatch.setattr(uploader, "_ROUND_SECONDS", 0.1)
    with pytest.raises(TakenOverError), start_run(open_store(), "e", "first") as first:
        monkeypatch.chdir(tmp_path.parent)
        reopen_run(open_store(), open_store().run(first.run_id), force=True)
        wait_for(lambda: first.set_tags({"still": "here"}), 20)
    assert open_store().run(first.run_id).status == "RUNNING"


@pytest.mark.slow
def test_eight_runs_at_once_on_a_new_embedded_store(scans, tmp_path):
    start = partial(forks.Popen, migrate=True)
    with ExitStack() as stack:
        lines = (
            ["train", tiny.QUICKSTART, *tiny.settings(scans, f"seed={seed}", "protocol.epochs=1")]
            for seed in range(8)
        )
        for command in [stack.enter_context(Command(tmp_path, *line, start=start)) for line in lines]:
            command.finish()
    runs = open_store().search()
    assert sorted((run.params["seed"], run.status) for run in runs) == [
        (str(n), "FINISHED") for n in range(8)
    ]
    assert all("test/accuracy" in run.metrics for run in runs)
