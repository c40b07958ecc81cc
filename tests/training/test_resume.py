import os
import random
import resource
import shutil
import signal
import time
from pathlib import Path

import pytest

import pdlightning
from pdlightning import signals
from pdlightning.tracking import heartbeat
from pdlightning.tracking.store import open_store
from tests import tiny
from tests.servers import wait_for
from tests.tiny import Command

KILLS = int(os.environ.get("PDLIGHTNING_TEST_KILLS", 3))


def interrupted(experiment, after_epoch=1, **options):
    def interrupt(epoch, metrics):
        if epoch == after_epoch:
            signal.raise_signal(signal.SIGTERM)

    with pytest.raises(SystemExit) as stop:
        pdlightning.train(experiment, callbacks=[tiny.AfterEpoch(interrupt)], **options)
    assert stop.value.code == 128 + signal.SIGTERM
    return open_store().search(limit=1)[0].id


ON_GPU = ["trainer.accelerator=cuda", "trainer.deterministic=true"]


@pytest.mark.parametrize(
    "device",
    [
        [],
        pytest.param(ON_GPU, marks=pytest.mark.gpu),
        pytest.param([*ON_GPU, "trainer.cuda_graph=true"], marks=pytest.mark.gpu),
    ],
)
def test_a_resumed_run_equals_an_unbroken_one(cli, scans, capfd, device):
    experiment = tiny.experiment(scans, "protocol.epochs=5", *device)
    run_id = interrupted(experiment)
    assert f"pdlightning resume {run_id}" in capfd.readouterr().err
    assert open_store().run(run_id).status == "KILLED"
    assert "Resuming after 2 epochs" in cli("resume", run_id[:8]).err
    assert open_store().run(run_id).status == "FINISHED"
    assert tiny.state_of(run_id) == tiny.state_of(pdlightning.train(experiment).run_id)


@pytest.mark.slow
def test_epochs_can_be_added_to_a_finished_run(cli, scans):
    short, long = (pdlightning.train(tiny.experiment(scans, f"protocol.epochs={n}")) for n in (2, 4))
    assert "finished already" in cli("resume", short.run_id).err
    assert cli("resume", short.run_id, "protocol.epochs=4", "--json").json["metrics"] == long.metrics
    assert tiny.state_of(short.run_id)["weights"] == tiny.state_of(long.run_id)["weights"]
    assert open_store().run(short.run_id).params["resume.1.protocol.epochs"] == "4"


@pytest.mark.slow
def test_moved_data_is_accepted_and_other_changes_are_refused(cli, scans, tmp_path):
    run_id = interrupted(tiny.experiment(shutil.copytree(scans, tmp_path / "old")))
    moved = shutil.move(tmp_path / "old", tmp_path / "new place")
    assert "old" in cli("resume", run_id, code=2).err
    assert "another experiment" in cli("resume", run_id, f"data.root={moved}", "protocol.lr=0.1", code=2).err
    assert "not take any away" in cli("resume", run_id, f"data.root={moved}", "protocol.epochs=1", code=2).err
    lost = next(moved.rglob("*.png"))
    shutil.move(lost, tmp_path / "lost.png")
    assert "digest" in cli("resume", run_id, f"data.root={moved}", code=2).err
    shutil.move(tmp_path / "lost.png", lost)
    assert cli("resume", run_id, f"data.root={moved}", "--json").json["run_id"] == run_id


@pytest.mark.slow
def test_a_resume_key_continues_the_same_command(cli, scans):
    run_id = interrupted(tiny.experiment(scans), resume_key="job 'a'")
    line = ["train", tiny.QUICKSTART, *tiny.settings(scans), "--resume-key", "job 'a'", "--json"]
    first, again = cli(*line).json, cli(*line).json
    assert first == again and first["run_id"] == run_id
    assert "another experiment" in cli(*line, "seed=1", code=2).err
    assert len(open_store().search()) == 1


@pytest.mark.slow
def test_a_fresh_heartbeat_from_elsewhere_needs_force(cli, scans):
    run_id, client = interrupted(tiny.experiment(scans)), open_store().client
    client.update_run(run_id, "RUNNING")
    client.set_tag(run_id, heartbeat.OWNER, "elsewhere/1 7 0 abc")
    client.set_tag(run_id, heartbeat.HEARTBEAT, time.time() - 600)
    assert cli("runs", "--json").json[0]["status"] == "DIED"
    client.set_tag(run_id, heartbeat.HEARTBEAT, time.time())
    assert "--force" in cli("resume", run_id, code=2).err
    assert cli("resume", run_id, "--force", "--json").json["run_id"] == run_id


@pytest.mark.slow
def test_a_damaged_checkpoint_is_never_a_silent_restart(cli, scans):
    run_id = interrupted(tiny.experiment(scans))
    os.truncate(open_store().download(run_id, "checkpoints/last.ckpt"), 1000)
    assert "damaged" in cli("resume", run_id, code=2).err


@pytest.mark.slow
def test_a_full_disk_is_a_clear_error_and_keeps_the_last_checkpoint(cli, scans):
    run_id = interrupted(tiny.experiment(scans, "protocol.epochs=4"))
    file = open_store().download(run_id, "checkpoints/last.ckpt")
    before, limits = file.read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(before) - 100_000, limits[1]))
    try:
        printed = cli("resume", run_id, code=2)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "disk is full" in printed.err and "Traceback" not in printed.err
    assert file.read_bytes() == before and list(file.parent.iterdir()) == [file]
    assert cli("resume", run_id, "--json").json["run_id"] == run_id


@pytest.mark.slow
def test_a_moved_store_still_lists_resumes_and_predicts(cli, scans, tmp_path, monkeypatch):
    (tmp_path / "old").mkdir()
    monkeypatch.chdir(tmp_path / "old")
    finished, broken = pdlightning.train(tiny.experiment(scans)).run_id, interrupted(tiny.experiment(scans))
    cli("register", finished, "m", "--alias", "champion")
    before = cli("predict", "m@champion", scans).out
    monkeypatch.chdir(shutil.move(tmp_path / "old", tmp_path / "né w 100%"))
    assert "split.csv" in {entry.path for entry in open_store().client.list_artifacts(finished)}
    assert cli("predict", "m@champion", scans).out == before
    cli("resume", broken)
    assert tiny.state_of(broken) == tiny.state_of(finished)
    assert not (tmp_path / "old").exists()


@pytest.mark.slow
def test_slurm_requeues_into_the_same_run(scans, tmp_path, monkeypatch):
    scontrol = tmp_path / "scontrol"
    scontrol.write_text(f'#!/bin/sh\necho "$@" > {tmp_path}/asked\n')
    scontrol.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.setenv("SLURM_JOB_ID", "41")
    with pytest.raises(SystemExit):
        pdlightning.train(
            tiny.experiment(scans),
            callbacks=[tiny.AfterEpoch(lambda *_: signal.raise_signal(signal.SIGUSR1))],
        )
    assert (tmp_path / "asked").read_text() == "requeue 41\n"
    monkeypatch.setenv("SLURM_ARRAY_JOB_ID", "41")  # the array's last task has the array's own id
    monkeypatch.setenv("SLURM_ARRAY_TASK_ID", "3")
    with pytest.raises(SystemExit), signals.stoppable():
        signal.raise_signal(signal.SIGUSR1)
    assert (tmp_path / "asked").read_text() == "requeue 41_3\n"
    monkeypatch.setenv("SLURM_RESTART_COUNT", "1")
    pdlightning.train(tiny.experiment(scans))
    assert [(run.status, run.tags["resumes"]) for run in open_store().search()] == [("FINISHED", "1")]


@pytest.mark.slow
def test_ctrl_c_saves_and_says_how_to_go_on(scans, tmp_path):
    with Command(
        tmp_path,
        "train",
        tiny.QUICKSTART,
        *tiny.settings(scans, "protocol.epochs=9999", "tracking.upload_seconds=0"),
    ) as command:
        run_id = command.run_id()
        command.until(lambda: open_store().download(run_id, "checkpoints/last.ckpt"))
        command.process.send_signal(signal.SIGINT)
        command.finish(128 + signal.SIGINT)
    assert f"pdlightning resume {run_id}" in command.err and "Traceback" not in command.err
    assert open_store().run(run_id).status == "KILLED"
    saved = len(tiny.checkpoint_of(run_id)["pdlightning"]["history"])
    assert saved - len(open_store().history(run_id, "val/loss")) in (0, 1)


@pytest.mark.slow
@pytest.mark.parametrize("first_seed", range(0, KILLS, 3))
def test_sigkill_at_any_moment_then_resume_in_a_fresh_folder(cli, server, scans, tmp_path, first_seed):
    # Enough epochs for a save and an upload to be hit.
    line = ["train", tiny.QUICKSTART, *tiny.settings(scans, "protocol.epochs=30")]
    uploads = server.folder / "artifacts"
    for seed in range(first_seed, first_seed + 3):
        folder = tmp_path / f"machine {seed}"
        with Command(folder, *line, "tracking.upload_seconds=0") as command:
            run_id = command.run_id()
            uploaded, saving, uploading = (
                lambda root=root, pattern=pattern: any(root.glob(pattern))
                for root, pattern in (
                    (uploads, f"*/{run_id}/artifacts/checkpoints/last.ckpt"),
                    (folder, "mlruns/work/*/checkpoints/.*partial*"),
                    (uploads, f"*/{run_id}/artifacts/checkpoints/.artifact.uploading*"),
                )
            )
            if seed % 3:
                command.until(uploaded)
                command.until(saving if seed % 3 == 1 else uploading, pause=0.001)
            else:
                command.until(lambda: any(folder.glob("mlruns/work/*/checkpoints")))  # noqa: B023
                time.sleep(random.Random(seed).uniform(0, 1))
        assert open_store().run(run_id).status == "DIED"
        resumed = cli("resume", run_id, "tracking.upload_seconds=60")
        assert "Resuming after" in resumed.err or seed % 3 == 0
        if seed == first_seed:
            unbroken = tiny.state_of(cli(*line, "--json").json["run_id"])
        assert tiny.state_of(run_id) == unbroken
        wait_for(lambda: not uploading(), 10)  # noqa: B023

    # What the dead machine still holds must not touch the run that went on without it.
    os.chdir(folder)
    assert "resumed elsewhere" in cli("sync").out
    assert tiny.state_of(run_id) == unbroken
    assert Path("mlruns/work", run_id).exists()
