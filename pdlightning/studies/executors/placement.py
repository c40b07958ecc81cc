"""How many workers this machine gets, and the cores and GPUs of each."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass

import psutil

from pdlightning.config.experiment import Experiment
from pdlightning.inference.cores import count_cores
from pdlightning.inference.errors import UserError

_GB = 2**30
_MEMORY_PER_WORKER = 4 * _GB
_GPU_MEMORY_PER_WORKER = 12 * _GB
# A batch of 16 leaves a GPU waiting for Python, so a few workers can share one.
_MOST_WORKERS_PER_GPU = 3


@dataclass(frozen=True)
class Machine:
    """The cores, memory and GPUs that workers share."""

    cores: int
    memory: int
    gpus: dict[str, int]  # memory, by the name that CUDA_VISIBLE_DEVICES takes


def this_machine(experiments: Sequence[Experiment]) -> Machine:
    """Returns what this machine has for these runs. Only looking for GPUs takes torch."""
    gpus = {}
    if may_use_gpus(experiments):
        from torch import cuda

        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        for index in range(cuda.device_count() if cuda.is_available() else 0):  # an old driver still counts
            name = visible.split(",")[index] if visible else str(index)
            gpus[name] = cuda.get_device_properties(index).total_memory
    return Machine(count_cores(whole_machine=True), psutil.virtual_memory().total, gpus)


def may_use_gpus(experiments: Sequence[Experiment]) -> bool:
    """Says whether any of the runs would train on a GPU if there were one."""
    return any(one.method.trains_by_epochs and one.trainer.accelerator != "cpu" for one in experiments)


def devices_per_run(experiments: Sequence[Experiment], available: int) -> int:
    """Returns the largest `trainer.devices` of the runs, where `auto` means all that are available."""
    asked = [one.trainer.devices for one in experiments if one.method.trains_by_epochs]
    return max([1, *(available if devices == "auto" else int(devices) for devices in asked)])


def worker_environments(
    machine: Machine, experiments: Sequence[Experiment], runs: int, workers: int | None
) -> list[dict[str, str]]:
    """Returns the environment variables that give each worker its threads and GPUs."""
    gpus = list(machine.gpus) if may_use_gpus(experiments) else []
    devices = devices_per_run(experiments, len(gpus))
    if 0 < len(gpus) < devices:
        raise UserError(f"trainer.devices is {devices}, but this machine has {len(gpus)} GPUs. Lower it.")
    groups = [gpus[start : start + devices] for start in range(0, len(gpus) - devices + 1, devices)]

    if workers is None:
        workers = min(machine.cores, machine.memory // _MEMORY_PER_WORKER) // devices
        if groups:
            keeps_gpu_busy = devices > 1 or any(one.trainer.cuda_graph for one in experiments)
            fit = min(machine.gpus.values()) // _GPU_MEMORY_PER_WORKER
            sharing = 1 if keeps_gpu_busy else min(fit, _MOST_WORKERS_PER_GPU)
            workers = max(len(groups), min(workers, len(groups) * sharing))
    workers = max(1, min(workers, runs))

    threads = str(max(1, machine.cores // (workers * devices)))
    shared = {name: os.environ.get(name) or threads for name in ("OMP_NUM_THREADS", "NUMBA_NUM_THREADS")}
    if not groups:
        return [shared] * workers
    return [shared | {"CUDA_VISIBLE_DEVICES": ",".join(groups[n % len(groups)])} for n in range(workers)]


def gpu_share(gpus: int, devices: int, workers: int) -> float:
    """Returns the GPUs that a Ray task asks for: a fraction where workers share, whole ones for DDP."""
    if not gpus:
        return 0
    return devices if devices > 1 else max(1, 100 // math.ceil(workers / gpus)) / 100
