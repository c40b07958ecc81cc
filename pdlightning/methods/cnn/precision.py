"""Chooses the precision that a network trains in, by what its device really computes."""

from typing import Any

import torch
from timm.models import is_model_in_modules

from pdlightning.config.experiment import Experiment
from pdlightning.config.loading import load_experiment

PRECISION_TAG = "hardware.precision"
FULL, MIXED = "32-true", "bf16-mixed"
# timm's families of narrow depthwise convolutions. On a CPU they take twice as long in bfloat16.
_SLOWER_IN_BFLOAT16 = ["efficientnet", "mobilenetv3"]


def has_bfloat16(device: torch.device) -> bool:
    """Returns whether a device has instructions for bfloat16. Emulating them is far slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    # The second alone also says yes to emulation. The first alone overlooks ONEDNN_MAX_CPU_ISA.
    return torch.cpu._is_avx512_bf16_supported() and torch.ops.mkldnn._is_mkldnn_bf16_supported()


def precision_for(experiment: Experiment, device: torch.device, *, is_own_module: bool = False) -> Any:
    """Returns Lightning's name for the precision that a new run trains in."""
    wanted = experiment.trainer.precision
    if wanted != "auto":
        return MIXED if (wanted, device.type) == ("16-mixed", "cpu") else wanted  # as Lightning would
    is_slower = is_own_module or is_model_in_modules(experiment.model.backbone, _SLOWER_IN_BFLOAT16)
    return MIXED if has_bfloat16(device) and not (device.type == "cpu" and is_slower) else FULL


def with_precision(experiment: Experiment, device: torch.device, chosen: str | None) -> Experiment:
    """Replaces `auto` by the run's `chosen` precision, unless this device would have to emulate that."""
    if experiment.trainer.precision != "auto":
        return experiment
    # Version 0.1.0 recorded no choice, and mixed on a GPU only.
    is_mixed = chosen == MIXED if chosen else device.type == "cuda"
    precision = MIXED if is_mixed and has_bfloat16(device) else FULL
    return load_experiment(experiment, {"trainer.precision": precision})
