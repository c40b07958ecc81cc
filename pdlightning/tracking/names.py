"""Turns a user's names and values into ones that MLflow takes, and that read well in its lists."""

import json
import re
from collections.abc import Mapping
from itertools import count
from typing import Any, TypeVar

from pdlightning.caveats import AS_PUBLISHED, SHUFFLED, caveats_of
from pdlightning.console import notice

T = TypeVar("T")

_LONGEST_NAME = 250
_LONGEST_VALUE = 6000  # MLflow's limit for a param; config.yaml is the whole record
_LONGEST_PARENT = 24
_MARKS = {SHUFFLED: "[shuffled] ", AS_PUBLISHED: "[as published] "}


class Names:
    """Drops the characters that MLflow refuses, as MLFlowLogger does, but keeps any two names apart."""

    def __init__(self) -> None:
        self._keys: dict[str, str] = {}

    def apply(self, values: Mapping[str, T]) -> dict[str, T]:
        """Returns the values under their keys, and says once which name has changed."""
        for name in sorted(values.keys() - self._keys.keys(), key=lambda name: (_valid(name) != name, name)):
            key, taken = _valid(name), set(self._keys.values())
            numbered = (f"{key[: _LONGEST_NAME - 10]}_{number}" for number in count(2))
            self._keys[name] = next(k for k in numbered if k not in taken) if key in taken else key
            if self._keys[name] != name:
                notice(f"MLflow can't take the name {name!r}, so it is logged as {self._keys[name]!r}.")
        return {self._keys[name]: value for name, value in values.items()}


def as_text(value: Any) -> str:
    """Returns a param's or a tag's value as text that a database takes. What is no string becomes JSON."""
    text = value if isinstance(value, str) else json.dumps(value, default=str)
    return text.replace("\0", "\\x00").encode(errors="backslashreplace").decode()[:_LONGEST_VALUE]


def marked_name(name: str, tags: Mapping[str, Any]) -> str:
    """Marks the name of a control or an as-published run at its start: the UI cuts off the end."""
    caveats = caveats_of({key: as_text(value) for key, value in tags.items()})
    for mark in _MARKS.values():
        name = name.replace(mark, "")
    return "".join(mark for caveat, mark in _MARKS.items() if caveat in caveats) + name


def child_name(parent: str, own: str) -> str:
    """Returns the name of a study's or a sweep's run, which tells it from another study's."""
    if len(parent) > _LONGEST_PARENT:
        parent = f"{parent[: _LONGEST_PARENT - 9]}…{parent[-8:]}"
    return f"{parent}, {own}"


def model_name(run_name: str) -> str:
    """Returns the run's name without the characters that a logged model's may not have."""
    return re.sub(r"""[/:.%"']""", "_", run_name)


def _valid(name: str) -> str:
    parts = re.sub(r"[^\w/.: -]", "", name)[:_LONGEST_NAME].split("/")
    return re.sub(r"^\.{2,}", "", "/".join(part for part in parts if part.strip("."))) or "unnamed"
