"""Chooses the device, precision and strategy that a network trains with."""

from typing import Any

import torch
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.strategies import DDPStrategy

from pdlightning.config.experiment import Experiment
from pdlightning.distributed import RankInfo
from pdlightning.inference.errors import UserError


def trainer_arguments(experiment: Experiment, rank_info: RankInfo, *plugins: Any) -> dict[str, Any]:
    """Returns the Trainer's arguments that depend on the hardware, with `plugins` among their own."""
    device, deterministic = device_for(experiment, rank_info), experiment.trainer.deterministic
    return {
        "accelerator": device.type,
        "devices": rank_info.devices,
        "num_nodes": rank_info.nodes,
        "strategy": _strategy(rank_info),
        "precision": precision_for(experiment, device),
        "deterministic": deterministic,
        "benchmark": not deterministic,
        "sync_batchnorm": rank_info.world_size > 1 and device.type == "cuda",
        "plugins": [_ExternalRanks(rank_info), *plugins],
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
    """Returns the device that a rank trains on."""
    accelerator = experiment.trainer.accelerator
    if accelerator != "cpu" and torch.cuda.is_available():
        return torch.device("cuda", rank_info.local_rank)
    if accelerator not in ("cpu", "auto"):
        raise UserError(
            f"trainer.accelerator is {accelerator}, but torch finds no GPU. Set it to cpu or auto."
        )
    return torch.device("cpu")


def precision_for(experiment: Experiment, device: torch.device) -> Any:
    """Returns Lightning's name for the precision that a device trains in."""
    if experiment.trainer.precision != "auto":
        return experiment.trainer.precision
    has_bf16 = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    return "bf16-mixed" if has_bf16 else "32-true"


class _ExternalRanks(LightningEnvironment):
    """Tells Lightning that the ranks exist already, so that it neither starts nor guesses any."""

    def __init__(self, rank_info: RankInfo) -> None:
        super().__init__()
        self._rank_info = rank_info

    @property
    def creates_processes_externally(self) -> bool:
        return True

    def local_rank(self) -> int:
        return self._rank_info.local_rank

    def node_rank(self) -> int:
        return self._rank_info.rank // self._rank_info.devices

    def teardown(self) -> None:
        """Keeps the launcher's variables, since more folds may follow this fit."""


def _strategy(rank_info: RankInfo) -> DDPStrategy | str:
    if rank_info.world_size == 1:
        return "auto"
    # This keeps DDP from regrouping gradients after a process's first step. With three ranks or more,
    # that would change the order of a sum, and a resumed run would differ from an unbroken one.
    return DDPStrategy(find_unused_parameters=rank_info.world_size > 2)
