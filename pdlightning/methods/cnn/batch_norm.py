"""Batch norm over all GPUs, in a network that otherwise stays the same."""

from lightning.pytorch.plugins import LayerSync
from timm.layers import BatchNormAct2d, convert_sync_batchnorm
from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm

from pdlightning.console import notice

# What timm's converter can stand in for. It would drop whatever else a subclass does in its `forward`.
_CONVERTIBLE = (_BatchNorm.forward, BatchNormAct2d.forward)


class SyncedBatchNorm(LayerSync):
    """Swaps in synchronised layers for a fit, and puts the network's own layers back after it.

    Lightning's plugin strips the activation from timm's BatchNormAct2d, on the way in and on the way back.
    """

    def __init__(self) -> None:
        self._originals: dict[nn.Module, nn.Module] = {}  # by the layer that stands in for each

    def apply(self, model: nn.Module) -> nn.Module:
        """Converts the batch-norm layers in place. The weights keep their names."""
        layers = [layer for layer in model.modules() if isinstance(layer, _BatchNorm)]
        synced: dict[nn.Module, nn.Module] = {
            layer: convert_sync_batchnorm(layer) for layer in layers if type(layer).forward in _CONVERTIBLE
        }
        left = (layer for layer in layers if layer not in synced and not isinstance(layer, nn.SyncBatchNorm))
        if names := sorted({type(layer).__name__ for layer in left}):
            notice(f"{', '.join(names)} has a `forward` of its own, so it normalises on each GPU separately.")
        self._originals = {stand_in: layer for layer, stand_in in synced.items()}
        return _replace(model, synced)

    def revert(self, model: nn.Module) -> nn.Module:
        """Restores the original layers, with the weights and statistics that training has reached."""
        originals, self._originals = self._originals, {}
        for stand_in, layer in originals.items():
            layer.training = stand_in.training
            # A move between devices replaces tensors, so the two layers may no longer share them.
            for name in ("weight", "bias", "running_mean", "running_var", "num_batches_tracked"):
                setattr(layer, name, getattr(stand_in, name))
        return _replace(model, originals)


def _replace(model: nn.Module, replacements: dict[nn.Module, nn.Module]) -> nn.Module:
    for name, layer in list(model.named_modules(remove_duplicate=False)):
        if layer in replacements:
            model.set_submodule(name, replacements[layer])
    return model
