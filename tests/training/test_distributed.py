import json
import subprocess
from types import SimpleNamespace

import pytest

import pdlightning
from pdlightning import distributed
from pdlightning.tracking.store import open_store
from tests import forks, tiny
from tests.servers import free_port
from tests.tiny import Command

pytestmark = pytest.mark.slow


def assert_one_process_scores_the_same(run_id):
    """`val/…` comes from all ranks, and `best_val/…` from rank 0 alone with the same weights."""
    store = open_store()
    run = store.run(run_id)
    assert len(store.table(run_id, "predictions/val.csv")) % 2 == 1
    for name in ("loss", "accuracy", "ece", "brier"):
        together = store.history(run_id, f"val/{name}")[run.metrics["best_epoch"]]
        assert together == pytest.approx(run.metrics[f"best_val/{name}"], abs=1e-6)


def test_two_ranks_make_one_run_and_survive_the_death_of_one(cli, scans, monkeypatch):
    ranks = []

    def start_rank(*command, **options):
        ranks.append(forks.Popen(*command, **options))
        return ranks[-1]

    monkeypatch.setattr(distributed, "subprocess", SimpleNamespace(Popen=start_rank, PIPE=subprocess.PIPE))
    experiment = tiny.experiment(scans, "trainer.devices=2", "protocol.epochs=4", "split.val=0.24")
    unbroken = pdlightning.train(experiment).run_id
    assert [run.id for run in open_store().search()] == [unbroken]
    assert_one_process_scores_the_same(unbroken)

    def kill_rank_one(epoch, metrics):
        if epoch == 1:
            ranks[-1].kill()

    with pytest.raises(pdlightning.UserError, match="Another rank has died"):
        pdlightning.train(experiment, callbacks=[tiny.AfterEpoch(kill_rank_one)])
    broken = open_store().search(limit=1)[0]
    assert broken.status == "FAILED"
    cli("resume", broken.id)
    assert tiny.state_of(broken.id) == tiny.state_of(unbroken)

    cli("resume", broken.id, "trainer.devices=1", "protocol.epochs=5")
    assert list(open_store().history(broken.id, "val/loss")) == [0, 1, 2, 3, 4]


def train_on_two_nodes(scans, tmp_path, launch):
    line = [
        "train",
        tiny.QUICKSTART,
        *tiny.settings(scans, "trainer.num_nodes=2", "split.val=0.24"),
        "--json",
    ]
    with (
        Command(tmp_path, *line, GLOO_SOCKET_IFNAME="lo", **launch(0)) as first,
        Command(tmp_path / "other", *line, GLOO_SOCKET_IFNAME="lo", **launch(1)) as second,
    ):
        run_id = json.loads(first.finish().out)["run_id"]
        assert second.finish().out == ""
    assert [(run.id, run.status) for run in open_store().search()] == [(run_id, "FINISHED")]
    assert not (tmp_path / "other" / "mlruns").exists()
    assert_one_process_scores_the_same(run_id)


def test_two_torchrun_nodes_train_one_run(scans, tmp_path):
    torchrun = [
        "-m",
        "torch.distributed.run",
        "--nnodes=2",
        "--master-addr=127.0.0.1",
        f"--master-port={free_port()}",
    ]
    train_on_two_nodes(scans, tmp_path, lambda node: {"launcher": [*torchrun, f"--node-rank={node}"]})


def test_two_slurm_tasks_train_one_run(scans, tmp_path):
    step = {
        "SLURM_JOB_ID": "7",
        "SLURM_STEP_NUM_TASKS": "2",
        "SLURM_STEP_NUM_NODES": "2",
        "SLURM_LOCALID": "0",
    }
    step |= {"SLURM_NODELIST": "127.0.0.1", "MASTER_PORT": str(free_port())}
    train_on_two_nodes(scans, tmp_path, lambda node: step | {"SLURM_PROCID": str(node)})
