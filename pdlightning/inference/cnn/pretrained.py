"""Builds timm backbones with weights from the hub or from a file, and never with random ones."""

import difflib
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import timm
import torch
from torch import Tensor, nn
from torch.nn.modules.module import register_module_module_registration_hook

from ..errors import UserError


def backbone_config(name: str) -> Any:
    """Returns timm's pretrained config of a backbone, or raises UserError with similar names."""
    if not timm.is_model(name):
        close = difflib.get_close_matches(name.lower(), timm.list_models(), n=3)
        hint = f" Did you mean {' or '.join(close)}?" if close else ""
        raise UserError(f"model.backbone is {name!r}, which timm doesn't have.{hint}")
    try:
        return timm.models.get_pretrained_cfg(name) or timm.models.PretrainedCfg()
    except RuntimeError as error:
        raise UserError(f"model.backbone is {name!r}: {error}") from None


def classifier_parameters(backbone: Any) -> list[nn.Parameter]:
    """Returns the parameters of a backbone's final layers. Distilled ones and some others have several."""
    if not hasattr(backbone, "get_classifier"):  # it was built to give features only
        return []
    layers, names = backbone.get_classifier(), backbone.pretrained_cfg.get("classifier") or ()
    layers = list(layers) if isinstance(layers, tuple) else [layers]
    names = [names] if isinstance(names, str) else names
    layers += [layer for name, layer in backbone.named_modules() if name in names]
    return list(nn.ModuleList(layers).parameters())


def pretrained_backbone(name: str, weights: Path | None = None, **options: Any) -> nn.Module:
    """Builds a backbone with weights from a file or the hub, or raises UserError if any stay unloaded."""
    backbone_config(name)
    if weights is not None and not weights.is_file():
        raise UserError(f"model.weights: {weights} is no file.")
    try:
        if weights is None:
            return timm.create_model(name, pretrained=True, **options)
        return _from_file(name, weights, options)
    except Exception as error:  # the hub, torch and safetensors each have their own
        cause = f"{type(error).__name__}: {' '.join(str(error).split())[:200]}"
        if weights:
            raise UserError(
                f"model.weights: {weights} doesn't hold weights for {name} ({cause}). Give that backbone's "
                "tensors, as safetensors or as a checkpoint that holds no Python objects."
            ) from None
        raise UserError(
            f"The pretrained weights of {name} could not be fetched: the hub doesn't offer them to this "
            f"machine, or can't be reached ({cause}). Give a copy as model.weights=FILE."
        ) from None


def read_weights(file: Path) -> dict[str, Tensor]:
    """Returns the tensors in a safetensors file, a state dict or a checkpoint. It runs no pickled code."""
    state = timm.models.load_state_dict(str(file), weights_only=True)
    return {name: value for name, value in state.items() if isinstance(value, Tensor)}


def _from_file(name: str, file: Path, options: dict[str, Any]) -> nn.Module:
    source: dict[str, Any] = {"file": str(file)}  # for JAX's .npz, which timm reads by each model's own code
    if file.suffix != ".npz":
        source = {"state_dict": _in_timm_names(read_weights(file), name)}
    with _unloaded_tensors() as unloaded:
        backbone = timm.create_model(name, pretrained=True, pretrained_cfg_overlay=source, **options)
    final = set(classifier_parameters(backbone))
    needed = {key: value for key, value in backbone.state_dict(keep_vars=True).items() if value not in final}
    if missing := [key for key, value in needed.items() if value in unloaded]:
        raise ValueError(f"it lacks {len(missing)} of the {len(needed)} tensors, such as {missing[0]}")
    if broken := [key for key, value in needed.items() if value.isnan().any()]:
        raise ValueError(f"{broken[0]} is not a number")
    return backbone


def _in_timm_names(state: dict[str, Tensor], name: str) -> dict[str, Tensor]:
    """Finds the backbone within a larger module's weights, such as those under `network.backbone.`."""
    if not state:
        raise ValueError("it has no tensors")
    with torch.device("meta"):
        # timm's feature extractors write `_` for `.` in some names.
        known = {key.replace(".", "_"): key for key in timm.create_model(name).state_dict()}
    prefixes = Counter(
        key[:start]
        for key in state
        for start in range(len(key))
        if (start == 0 or key[start - 1] == ".") and key[start:].replace(".", "_") in known
    )
    prefix = max(prefixes, key=prefixes.__getitem__, default="")
    inner = {key.removeprefix(prefix): value for key, value in state.items() if key.startswith(prefix)}
    return {known.get(key.replace(".", "_"), key): value for key, value in inner.items()}


@contextmanager
def _unloaded_tensors() -> Iterator[set[Tensor]]:
    """Collects what `load_state_dict` misses in the modules that the block builds.

    timm adapts the weights and loads them in one call, which tolerates missing ones and doesn't name them.
    """
    unloaded: set[Tensor] = set()
    loads: list[tuple[nn.Module, list[str]]] = []

    def record(module: nn.Module, keys: Any) -> None:
        loads.append((module, keys.missing_keys))

    def watch(parent: nn.Module, name: str, child: nn.Module) -> None:
        hooks.enter_context(parent.register_load_state_dict_post_hook(record))

    with ExitStack() as hooks, register_module_module_registration_hook(watch):
        yield unloaded
    if loads:
        model, missing = loads[-1]  # the outermost module's hook runs last
        unloaded.update(value for key, value in model.state_dict(keep_vars=True).items() if key in missing)
