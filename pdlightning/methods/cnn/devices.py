"""Chooses the device and the strategy that a network trains with."""

import re
import warnings
from typing import Any

import torch
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.strategies import DDPStrategy

from pdlightning.config.experiment import Experiment
from pdlightning.console import notice
from pdlightning.distributed import RankInfo
from pdlightning.inference.errors import UserError
from pdlightning.methods.cnn.batch_norm import SyncedBatchNorm
from pdlightning.methods.cnn.precision import PRECISION_TAG, precision_for

_PRECISION_NAMES = {"32-true": "float32", "bf16-mixed": "mixed bfloat16", "16-mixed": "mixed float16"}


def trainer_arguments(experiment: Experiment, rank_info: RankInfo, *plugins: Any) -> dict[str, Any]:
    """Returns the Trainer's arguments that depend on the hardware, with `plugins` among their own."""
    device, deterministic = device_for(experiment, rank_info), experiment.trainer.deterministic
    on_gpu, distributed = device.type == "cuda", rank_info.world_size > 1
    batch_norm = [SyncedBatchNorm()] if distributed and on_gpu else []
    return {
        "accelerator": device.type,
        # Lightning takes all nodes to be alike, so each rank counts as a node with one device.
        "devices": [device.index] if on_gpu else 1,
        "num_nodes": rank_info.world_size,
        # Besides allowing idle layers, this keeps DDP from regrouping gradients after a process's first
        # step. That would change the order of a sum, and a resumed run would differ from an unbroken one.
        "strategy": _OneDevicePerRank(find_unused_parameters=True) if distributed else "auto",
        "precision": precision_for(experiment, device),
        "deterministic": deterministic,
        "benchmark": not deterministic,
        "plugins": [_ExternalRanks(rank_info), *batch_norm, *plugins],
    }


def device_count(experiment: Experiment) -> int:
    """Returns the number of devices that a run uses on this machine."""
    wanted = experiment.trainer.devices
    if device_for(experiment, RankInfo()).type == "cpu":
        return 1 if wanted == "auto" else wanted
    present = torch.cuda.device_count()
    if wanted != "auto" and wanted > present:
        raise UserError(f"trainer.devices is {wanted}, but this machine has {present} GPUs. Lower it.")
    return present if wanted == "auto" else wanted


def device_for(experiment: Experiment, rank_info: RankInfo) -> torch.device:
    """Returns the device that a rank trains on, or raises UserError if the GPU that it needs can't work."""
    settings = experiment.trainer
    if settings.accelerator == "cpu":
        return torch.device("cpu")
    if problem := _gpu_problem(rank_info):
        # A lone process can go on without the GPU, and `announce_hardware` says why it does.
        if settings.accelerator == "auto" and settings.devices in (1, "auto") and rank_info.world_size == 1:
            return torch.device("cpu")
        raise UserError(f"{problem} To train without the GPU, set trainer.accelerator=cpu.")
    if torch.cuda.is_available():
        return torch.device("cuda", _gpu_index(rank_info))
    if settings.accelerator != "auto":
        raise UserError(
            f"trainer.accelerator is {settings.accelerator}, but torch finds no GPU. Set it to cpu or auto."
        )
    return torch.device("cpu")


def announce_hardware(experiment: Experiment, rank_info: RankInfo) -> dict[str, Any]:
    """Says which device and precision the training uses, and returns them as the run's tags."""
    device, ranks = device_for(experiment, rank_info), rank_info.world_size
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else "CPU"
    precision = precision_for(experiment, device)
    if experiment.trainer.accelerator == "auto" and (problem := _gpu_problem(rank_info)):
        notice(f"The GPU is not used. {problem}")
    notice(f"Device: {f'{ranks} × ' if ranks > 1 else ''}{name}, in {_PRECISION_NAMES[precision]} precision")
    return {"hardware.device": name, "hardware.devices": ranks, PRECISION_TAG: precision}


def _gpu_index(rank_info: RankInfo) -> int:
    visible = torch.cuda.device_count()
    if visible == 1:  # as when SLURM binds each task to a GPU of its own
        return 0
    if rank_info.local_rank >= visible:
        raise UserError(
            f"Rank {rank_info.rank} has no GPU: its node has {visible}, and more processes than that. "
            "Start one process for each GPU."
        )
    return rank_info.local_rank


def _gpu_problem(rank_info: RankInfo) -> str | None:
    """Says why torch can't use a GPU that is there. Returns None if it can, or if there is none."""
    build = f"torch {torch.__version__}"
    with warnings.catch_warnings(action="ignore"):  # torch's own account of the same faults
        if not torch.cuda.device_count():  # this asks the driver's NVML, which works when CUDA doesn't
            return None
        if not torch.cuda.is_available():
            return (
                f"This machine has a GPU, but {build} can't start CUDA {torch.version.cuda} on it. Most "
                "often the NVIDIA driver is too old: nvidia-smi shows the newest CUDA that it serves. Update "
                "the driver, or install a build of torch for that CUDA."
            )
        index = _gpu_index(rank_info)
        major, minor = torch.cuda.get_device_capability(index)
        built_for = torch.cuda.get_arch_list()
        if torch.version.hip or not built_for or any(_runs_on(code, major, minor) for code in built_for):
            return None
        return (
            f"The {torch.cuda.get_device_name(index)} has compute capability {major}.{minor}, and {build} "
            f"has code only for {', '.join(built_for)}. Install a build of torch for this card: an older "
            "card needs one for an older CUDA."
        )


def _runs_on(code: str, major: int, minor: int) -> bool:
    """Machine code (sm_86) runs on later cards of its generation, and PTX (compute_86) on all later ones."""
    needed = divmod(int(re.sub(r"\D", "", code)), 10)
    return needed <= (major, minor) and (code.startswith("compute") or needed[0] == major)


class _OneDevicePerRank(DDPStrategy):
    """DDP in which a process is given its own device, and not the list of its node's."""

    @property
    def root_device(self) -> torch.device:
        assert self.parallel_devices
        return self.parallel_devices[0]


class _ExternalRanks(LightningEnvironment):
    """Tells Lightning the ranks that exist already, so that it neither starts nor computes any."""

    def __init__(self, rank_info: RankInfo) -> None:
        super().__init__()
        self._rank_info = rank_info

    @property
    def creates_processes_externally(self) -> bool:
        return True

    def global_rank(self) -> int:
        return self._rank_info.rank

    def local_rank(self) -> int:
        return self._rank_info.local_rank

    def node_rank(self) -> int:
        return self._rank_info.node_rank

    def teardown(self) -> None:
        """Keeps the launcher's variables, since more folds may follow this fit."""
