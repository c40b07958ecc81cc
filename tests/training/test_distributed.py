import json
import subprocess
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from lightning.pytorch.callbacks import LambdaCallback
from torch.distributed import DistBackendError, DistNetworkError

import pdlightning
from pdlightning import distributed
from pdlightning.methods.cnn import checkpoints
from pdlightning.tracking.store import open_store
from tests import forks, tiny
from tests.servers import free_port
from tests.tiny import Command

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def _in_float32(monkeypatch):
    """The final scores are always in float32, and are compared here with those of training."""
    monkeypatch.setattr(tiny, "TINY", [*tiny.TINY, "trainer.precision=32-true"])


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
    leave, saved_epochs = torch.distributed.destroy_process_group, []

    def leave_the_group():
        newest = max(Path("mlruns").rglob("last.ckpt"), key=lambda file: file.stat().st_mtime)
        saved_epochs.append(torch.load(newest, weights_only=True)["epoch"])
        leave()

    monkeypatch.setattr(torch.distributed, "destroy_process_group", leave_the_group)
    monkeypatch.setattr(checkpoints, "_PAUSE_FACTOR", 1e6)  # so that only the first epoch's is written early
    experiment = tiny.experiment(scans, "trainer.devices=2", "protocol.epochs=4", "split.val=0.24")
    unbroken = pdlightning.train(experiment).run_id
    assert ranks[0].returncode == 0
    assert [run.id for run in open_store().search()] == [unbroken]
    assert_one_process_scores_the_same(unbroken)

    kill_rank_one = LambdaCallback(
        on_train_epoch_start=lambda fit, _: fit.current_epoch == 2 and ranks[-1].kill()
    )
    kill_rank_one.rank_zero_only = True

    with pytest.raises(pdlightning.UserError, match="Another rank has died"):
        pdlightning.train(experiment, callbacks=[kill_rank_one])
    broken = open_store().search(limit=1)[0]
    assert broken.status == "FAILED"
    assert saved_epochs == [3, 1]  # NCCL can hang when it leaves, so the last epoch is on disk by then
    cli("resume", broken.id)
    assert tiny.state_of(broken.id) == tiny.state_of(unbroken)

    cli("resume", broken.id, "trainer.devices=1", "protocol.epochs=5")
    assert list(open_store().history(broken.id, "val/loss")) == [0, 1, 2, 3, 4]


def test_a_rank_without_the_store_gets_the_weights_to_fine_tune(trained, scans, tmp_path, monkeypatch):
    def start_rank(*command, **options):
        return forks.Popen(*command, cwd=tmp_path / "other", **options)

    (tmp_path / "other").mkdir()
    monkeypatch.setattr(distributed, "subprocess", SimpleNamespace(Popen=start_rank, PIPE=subprocess.PIPE))
    # Each rank computes a frozen backbone's features before DDP has copied any weights.
    frozen = ["model.frozen=true", "protocol.copies=1", f"model.weights={trained}", "protocol.epochs=1"]
    run = pdlightning.train(tiny.experiment(scans, *frozen, "trainer.devices=2", "split.val=0.24"))
    assert_one_process_scores_the_same(run.run_id)
    assert not (tmp_path / "other" / "mlruns").exists()


def train_on_two_nodes(scans, tmp_path, launches):
    line = [
        "train",
        tiny.QUICKSTART,
        *tiny.settings(scans, "trainer.num_nodes=2", "split.val=0.24"),
        "--json",
    ]
    folders = [tmp_path, *[tmp_path / "other"] * (len(launches) - 1)]
    with ExitStack() as stack:
        first, *others = (
            stack.enter_context(Command(folder, *line, GLOO_SOCKET_IFNAME="lo", **launch))
            for folder, launch in zip(folders, launches, strict=True)
        )
        run_id = json.loads(first.finish().out)["run_id"]
        assert all(other.finish().out == "" for other in others)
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
    train_on_two_nodes(scans, tmp_path, [{"launcher": [*torchrun, f"--node-rank={node}"]} for node in (0, 1)])


def test_three_slurm_tasks_on_uneven_nodes_in_cyclic_order_train_one_run(scans, tmp_path):
    step = {"SLURM_JOB_ID": "7", "SLURM_NTASKS": "3", "SLURM_STEP_NUM_TASKS": "3"}
    step |= {"SLURM_STEP_NODELIST": "127.0.0.1", "MASTER_PORT": str(free_port())}
    tasks = [
        step | {"SLURM_PROCID": str(rank), "SLURM_NODEID": str(rank % 2), "SLURM_LOCALID": str(rank // 2)}
        for rank in range(3)
    ]
    train_on_two_nodes(scans, tmp_path, tasks)


@pytest.mark.parametrize(
    "error",
    [
        DistBackendError("NCCL error in: ProcessGroupNCCL.cpp\nncclRemoteError: remote process exited"),
        DistNetworkError("Connection reset by peer"),
        RuntimeError("NCCL communicator was aborted on rank 0."),
    ],
)
def test_an_error_of_nccl_is_a_lost_rank(error):
    with pytest.raises(distributed.LostRankError, match=str(error)[-20:]), distributed.translate_lost_rank():
        raise error
    with pytest.raises(RuntimeError, match="shapes"), distributed.translate_lost_rank():
        raise RuntimeError("the shapes differ")
