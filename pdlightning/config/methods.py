"""The methods that `model.method` can name."""

import pkgutil
from collections.abc import Mapping
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING, Any, TypeVar

from pdlightning.inference.forms import InputForm

if TYPE_CHECKING:
    from pdlightning.methods.base import Method

M = TypeVar("M", bound="type[Method[Any]]")

_registered: dict[str, "type[Method[Any]]"] = {}


def register_method(method: M) -> M:
    """Makes a Method class available under its `name`, with its config sections. Use it as a decorator."""
    _registered[method.name] = method
    return method


def known_methods() -> dict[str, "type[Method[Any]]"]:
    """Returns the Method classes by name: that of each folder in `methods`, and any registered since."""
    _import_method_folders()
    return _registered


def input_forms(tags: Mapping[str, str]) -> tuple[InputForm, ...]:
    """Returns the forms of input that a stored run's method takes. A mixed fusion names none: any will do."""
    method = known_methods().get(tags.get("method", ""))
    return method.inputs if method else tuple(InputForm)


@cache
def _import_method_folders() -> None:
    package = import_module("pdlightning.methods")
    for entry in pkgutil.iter_modules(package.__path__, f"{package.__name__}."):
        if entry.ispkg:
            import_module(f"{entry.name}.method")
