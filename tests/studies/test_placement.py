import pytest

from pdlightning.config.loading import load_experiment
from pdlightning.inference.errors import UserError
from pdlightning.studies.executors.placement import Machine, gpu_share, worker_environments

GB = 2**30


@pytest.fixture(autouse=True)
def _no_thread_limit(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)


def placed(*overrides, cores=16, memory=128, gpus=(), runs=100, workers=None):
    machine = Machine(cores, memory * GB, {f"gpu{index}": size * GB for index, size in enumerate(gpus)})
    return worker_environments(machine, [load_experiment({"data.root": "."}, overrides)], runs, workers)


def cards(*overrides, **machine):
    return [worker.get("CUDA_VISIBLE_DEVICES") for worker in placed(*overrides, **machine)]


def threads(*overrides, **machine):
    return [int(worker["OMP_NUM_THREADS"]) for worker in placed(*overrides, **machine)]


def test_cores_are_split_between_as_many_workers_as_runs_and_memory_allow():
    assert threads(cores=2) == [1, 1]
    assert threads(runs=2) == [8, 8]
    assert threads(memory=16) == [4] * 4
    assert threads(cores=2, memory=2) == [2]
    assert threads(cores=2, workers=3) == [1] * 3
    assert threads("trainer.devices=2", cores=4) == [1, 1]


def test_the_users_thread_count_stands(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    assert threads(runs=2) == [3, 3]


def test_workers_go_round_the_gpus_and_share_only_large_ones():
    assert cards(gpus=[80, 80]) == ["gpu0", "gpu1"] * 3
    assert cards(gpus=[80, 80], runs=2) == cards(gpus=[8, 80]) == ["gpu0", "gpu1"]
    assert cards("trainer.cuda_graph=true", gpus=[80]) == ["gpu0"]
    assert cards(gpus=[8], workers=2) == ["gpu0", "gpu0"]


def test_a_ddp_run_gets_gpus_of_its_own():
    assert cards("trainer.devices=2", gpus=[80] * 5) == ["gpu0,gpu1", "gpu2,gpu3"]
    assert cards("trainer.devices=auto", gpus=[80] * 2) == ["gpu0,gpu1"]
    with pytest.raises(UserError, match="this machine has 1 GPUs"):
        cards("trainer.devices=2", gpus=[80])


def test_runs_that_use_no_gpu_are_placed_by_cores():
    assert (
        cards("model.method=census", gpus=[80]) == cards("trainer.accelerator=cpu", gpus=[80]) == [None] * 16
    )


def test_the_share_of_a_gpu_that_a_ray_task_asks_for():
    assert [gpu_share(gpus=4, devices=1, workers=workers) for workers in (2, 4, 8, 9)] == [1, 1, 0.5, 0.33]
    assert gpu_share(gpus=4, devices=2, workers=8) == 2
    assert gpu_share(gpus=0, devices=1, workers=8) == 0
