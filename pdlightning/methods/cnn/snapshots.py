"""Copies training state into tensors and plain values, which `torch.load` reads without unpickling code."""

from collections import Counter, OrderedDict, deque
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch

from pdlightning.inference.errors import UserError

_SCALARS = (type(None), bool, int, float, complex, str, bytes, torch.Size, torch.dtype, torch.device)
_TYPE = "pdlightning.type"
# Other types that callbacks and modules often keep: how each is written, and read back.
_ENCODED: dict[str, tuple[type, Callable[[Any], Any], Callable[[Any], Any]]] = {
    "array": (np.ndarray, lambda array: torch.from_numpy(array.copy()), torch.Tensor.numpy),
    "path": (Path, str, Path),
    "deque": (deque, lambda items: (list(items), items.maxlen), lambda stored: deque(*stored)),
}


def snapshot(state: Any, name: str = "checkpoint") -> Any:
    """Returns a copy of the state that later training can't change. Raises UserError if it isn't plain."""
    if isinstance(state, torch.Tensor):
        return state.detach().clone()
    if type(state) in _SCALARS:
        return state
    if isinstance(state, np.generic):
        return state.item()
    if isinstance(state, Mapping):
        items = {snapshot(key, name): snapshot(value, f"{name}[{key!r}]") for key, value in state.items()}
        return type(state)(items) if type(state) in (OrderedDict, Counter) else items  # type: ignore[call-arg]
    for container in (list, tuple, set):
        if isinstance(state, container):
            return container(snapshot(item, name) for item in state)
    for label, (kind, write, _) in _ENCODED.items():
        if isinstance(state, kind):
            return {_TYPE: label, "value": snapshot(write(state), name)}
    raise UserError(
        f"{name} holds a {type(state).__name__}, which a resume could load only by unpickling it. "
        "Save tensors, arrays, numbers and text, alone or in lists and dicts."
    )


def restore(state: Any) -> Any:
    """Returns the state that `snapshot` copied."""
    if isinstance(state, dict):
        if _TYPE in state:
            return _ENCODED[state[_TYPE]][2](restore(state["value"]))
        return type(state)({key: restore(value) for key, value in state.items()})
    return type(state)(map(restore, state)) if type(state) in (list, tuple) else state
