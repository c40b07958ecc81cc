"""Reads YAML files and `key=value` overrides into typed sections."""

import copy
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar, get_args

import yaml
from pydantic import BaseModel, ValidationError

from pdlightning.config.experiment import Experiment, experiment_schema
from pdlightning.config.protocol import without_filled_in
from pdlightning.config.suggestions import suggestion
from pdlightning.config.unused import refuse_unused, say_unused
from pdlightning.inference.errors import UserError

MAX_BYTES = 256 * 1024
MAX_VALUES = 50_000  # counted with aliases written out

Overrides = Sequence[str] | Mapping[str, Any]
ExperimentSource = str | os.PathLike[str] | Mapping[str, Any] | Experiment
S = TypeVar("S", bound=BaseModel)


class _TextLoader(yaml.SafeLoader):
    """Leaves scalars as text for the schema to convert, so `1e-3` is a number and `no` can be a name."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(problem=f"{key.value} is set twice", problem_mark=key.start_mark)
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


_TextLoader.yaml_implicit_resolvers = {
    first: [(tag, pattern) for tag, pattern in resolvers if tag.endswith((":null", ":merge"))]
    for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
}


def load_experiment(source: ExperimentSource, overrides: Overrides | None = None) -> Experiment:
    """Returns the checked experiment of a file, a mapping or an Experiment, with the overrides applied."""
    origin = ""
    if isinstance(source, Experiment):
        settings = source.given_settings()
    elif isinstance(source, Mapping):
        settings = as_given(source)
    else:
        settings, origin = as_given(read_file_for("train", Path(source).expanduser())), str(source)
    experiment = validate(experiment_schema(), apply_overrides(settings, overrides), origin)
    layers = [keys_of(settings), keys_of(parse_overrides(overrides))]
    refuse_unused(layers, [experiment.model.method])
    say_unused([*layers[0], *layers[1]], experiment.model.method)
    return experiment


def as_given(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Returns nested settings, without the protocol fields that a base filled in when they were stored."""
    return without_filled_in(apply_overrides(settings, None))


def keys_of(settings: Mapping[str, Any]) -> list[str]:
    """Returns the dotted keys that have a value."""
    return [key for key, value in flatten(settings).items() if value is not None]


def commands_for(settings: Mapping[str, Any]) -> list[str]:
    """Returns the commands that can run a file with these settings, the most fitting first."""
    keys = {str(key).partition(".")[0] for key in settings}
    if "space" in keys:
        return ["sweep"]
    if keys & {"grid", "cells", "seeds", "fusions", "headline", "controls"}:
        return ["study"]
    return ["study", "sweep"] if "base" in keys else ["train", "study", "sweep"]


def read_file_for(command: str, path: Path) -> dict[str, Any]:
    """Reads a command's file. If it is another command's, the error says which."""
    settings = read_yaml(path)
    if command not in (commands := commands_for(settings)):
        raise UserError(f"{path} is a {commands[0]}. Run it with `pdlightning {commands[0]}`.")
    return settings


def read_yaml(path: Path) -> dict[str, Any]:
    """Reads a config file. Its scalars stay text."""
    if path.is_dir():
        raise UserError(
            f"{path} is a folder. Name a YAML file first, such as experiments/quickstart.yaml, "
            "and then the dataset as data.root=FOLDER."
        )
    if not path.is_file():
        raise UserError(f"{path}: no such file. To get the example experiments, run `pdlightning init`.")
    if path.stat().st_size > MAX_BYTES:
        raise UserError(f"{path} is larger than {MAX_BYTES // 1024} KB, the limit for a config file.")
    # Text copied from a web page has no-break spaces, which YAML would take for letters.
    settings = parse_yaml(path.read_bytes().replace("\xa0".encode(), b" "), str(path))
    if not isinstance(settings, dict):
        raise UserError(f"{path} holds no settings. Write lines such as `seed: 0`.")
    return settings


def parse_yaml(text: str | bytes, origin: str) -> Any:
    """Parses YAML of a bounded size. An error starts with `origin`."""
    try:
        value = yaml.load(text, _TextLoader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        hint = " Indent with spaces, not tabs." if "'\\t'" in str(error.problem) else ""
        if "double-quoted" in str(error.context):
            hint = " Put a Windows path in single quotes."
        raise UserError(f"{origin}{line}: {error.problem}.{hint}") from None
    except yaml.YAMLError:
        raise UserError(f"{origin} is not UTF-8 text. Save it as UTF-8.") from None
    except RecursionError:
        raise UserError(f"{origin} is nested too deeply.") from None
    pending = [value]
    for _ in range(MAX_VALUES):
        if not pending:
            return value
        item = pending.pop()
        if len(pending) > MAX_VALUES:
            break
        pending.extend(item.values() if isinstance(item, dict) else item if isinstance(item, list) else ())
    raise UserError(f"{origin} holds more than {MAX_VALUES:,} values, the limit for a config file.")


def parse_overrides(overrides: Overrides | None) -> dict[str, Any]:
    """Returns the overrides as a mapping: `["a.b=1"]` becomes `{"a.b": "1"}`."""
    if isinstance(overrides, Mapping):
        return dict(overrides)
    parsed = {}
    for override in [overrides] if isinstance(overrides, str) else overrides or ():
        key, equals, text = (part.strip() for part in override.partition("="))
        if not equals or not key:
            raise UserError(
                f"{override!r} is not a setting. Write key=value, such as data.root=scans or "
                "protocol.epochs=10, and put quotes around a value that has spaces."
            )
        is_yaml = re.fullmatch(r"\[.*\]|\{.*\}|'.*'|\".*\"|null|", text)
        parsed[key] = parse_yaml(text, key) if is_yaml else text
    return parsed


def apply_overrides(settings: Mapping[str, Any], overrides: Overrides | None) -> dict[str, Any]:
    """Merges both into nested settings. Keys may be dotted on both sides, and a later value wins."""
    merged: dict[str, Any] = {}
    for key, value in [*flatten(settings).items(), *flatten(parse_overrides(overrides)).items()]:
        # A tag's own name may hold dots.
        *sections, name = key.split(".", 2) if key.startswith("tracking.tags.") else key.split(".")
        target = merged
        for section in sections:
            if not isinstance(target.get(section), dict):
                target[section] = {}
            target = target[section]
        target[name] = copy.deepcopy(value)
    return merged


def flatten(settings: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Returns nested settings as one mapping with dotted keys."""
    flat = {}
    for key, value in settings.items():
        if isinstance(value, Mapping):
            flat.update(flatten(value, f"{prefix}{key}."))
        else:
            flat[f"{prefix}{key}"] = value
    return flat


def common_items(mappings: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """Returns the keys and values that all the mappings share."""
    first = mappings[0] if mappings else {}
    return {key: value for key, value in first.items() if all(own.get(key) == value for own in mappings)}


def validate(schema: type[S], settings: Mapping[str, Any], origin: str = "") -> S:
    """Returns the settings as the schema's type, or raises a UserError that names each wrong key."""
    # A heading with nothing under it is an empty section.
    sections = {key.partition(".")[0] for key in known_keys(schema) if "." in key}
    settings = {key: value for key, value in settings.items() if value is not None or key not in sections}
    try:
        return schema.model_validate(settings)
    except ValidationError as error:
        # A misspelt key often explains a missing one, so it comes first.
        problems = sorted(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
        lines = list(dict.fromkeys(_explain(schema, problem) for problem in problems))
        raise UserError((f"{origin}: " if origin else "") + "\n".join(lines[:5])) from None


def known_keys(schema: type[BaseModel], prefix: str = "") -> Iterator[str]:
    """Yields the dotted keys of a schema and of its sections."""
    for name, field in schema.model_fields.items():
        yield prefix + name
        for option in (field.annotation, *get_args(field.annotation)):
            if isinstance(option, type) and issubclass(option, BaseModel):
                yield from known_keys(option, f"{prefix}{name}.")


def _explain(schema: type[BaseModel], problem: Any) -> str:
    keys = list(known_keys(schema))
    key = ".".join(map(str, problem["loc"]))
    if problem["type"] == "extra_forbidden":
        if isinstance(problem["input"], dict):
            key = next(iter(flatten(problem["input"], f"{key}.")), key)
        return f"Unknown key {key}. {suggestion(key, keys)}"
    if problem["type"] == "missing" and key in keys:
        key = "data.root" if key == "data" else key
        return f"{key} is not set. Add {key}=… to the command or the file."
    # Pydantic adds the branch of a union to the location.
    key = max((known for known in keys if f"{key}.".startswith(f"{known}.")), key=len, default=key)
    if problem["type"] == "value_error":
        return f"{key}: ".removeprefix(": ") + problem["msg"].removeprefix("Value error, ") + "."
    if problem["type"] == "model_type":
        return f"{key} is a section, not a value. Set one of its keys, such as {keys[keys.index(key) + 1]}."
    if problem["input"] is None:
        return f"{key} is empty. Give it a value, or leave it out."
    return f"{key} is {str(problem['input'])[:80]!r}: {problem['msg'].replace('Input', 'it', 1)}."
