"""The sweep file: an experiment, and the space in which to search for its best settings."""

import math
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, PositiveFloat, field_validator, model_validator

from pdlightning.config.loading import Overrides, flatten, keys_of, parse_overrides, read_file_for, validate
from pdlightning.config.section import Section
from pdlightning.config.study import MAX_RUNS, ParentConfig, as_mapping, merge_settings
from pdlightning.inference.errors import UserError

NEED_PROBABILITIES = ("loss", "brier", "ece", "auroc")
_LOWER_IS_BETTER = ("loss", "brier", "ece")
_HIGHER_IS_BETTER = (
    *("accuracy", "balanced_accuracy", "auroc", "precision", "recall", "specificity", "f1", "kappa"),
    *("precision_weighted", "recall_weighted", "f1_weighted"),
)
# These decide which subjects are validated and tested, or what is recorded.
_NOT_SEARCHABLE = (
    *("split.", "data.root", "data.labels", "data.task", "data.kind", "data.subject_pattern"),
    *("data.layout", "control", "seed", "tracking.", "outputs."),
)


class Dimension(Section):
    """One key's choices, or its range."""

    choices: list[Any] = Field([])
    low: float | None = None
    high: float | None = None
    log: bool = False
    step: PositiveFloat | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.choices and self.model_fields_set == {"choices"}:
            return self
        if self.choices or self.low is None or self.high is None or self.low >= self.high:
            raise ValueError("give a list of choices, or {low: …, high: …} with low below high")
        if self.log and (self.low <= 0 or self.step):
            raise ValueError("a log range needs low above 0, and no step")
        return self


class Sweep(ParentConfig):
    """A sweep file, with the command line's overrides applied."""

    space: dict[str, Dimension]
    trials: int = Field(20, ge=1, le=MAX_RUNS)
    objective: str = "loss"
    pruning: bool = True
    warmup_epochs: int = Field(5, ge=0)
    startup_trials: int = Field(5, ge=1)  # drawn at random, and never pruned
    storage: str | None = Field(None, exclude=True, repr=False)  # may hold a password

    @field_validator("objective")
    @classmethod
    def _validation_metric(cls, given: str) -> str:
        stage, _, metric = given.rpartition("/")
        if stage not in ("", "val", "best_val"):
            raise ValueError(f"trials are chosen on validation data only; use val/{metric}")
        if metric not in _LOWER_IS_BETTER + _HIGHER_IS_BETTER:
            raise ValueError(f"{given} is no metric; use {', '.join(_LOWER_IS_BETTER + _HIGHER_IS_BETTER)}")
        return metric

    @property
    def combinations(self) -> float:
        """The number of points in the space; infinite if it has a range."""
        return math.prod(len(dimension.choices) or math.inf for dimension in self.space.values())

    @property
    def length(self) -> int:
        """The number of trials to run: at most one for each combination."""
        return int(min(self.trials, self.combinations))

    @property
    def direction(self) -> Literal["minimize", "maximize"]:
        """Whether a lower or a higher objective is better."""
        return "minimize" if self.objective in _LOWER_IS_BETTER else "maximize"


def load_sweep(path: Path, overrides: Overrides | None = None) -> Sweep:
    """Reads a sweep file."""
    written = read_file_for("sweep", path)
    example = "protocol.lr: {low: 1e-5, high: 1e-2, log: true}"
    space = as_mapping(written.pop("space", None), "space", example)
    given = parse_overrides(overrides)
    typed = [key.removeprefix("space.") for key in keys_of(given)]
    for key in [key for key in given if key.startswith("space.")]:
        space[key.removeprefix("space.")] = given.pop(key)
    # A key that the command line sets is no longer searched.
    space = {str(key): value for key, value in space.items() if key not in flatten(given)}
    if not space:
        raise UserError(
            f"{path}: there is nothing to search. Under `space`, write lines such as `{example}`."
        )
    for key, value in space.items():
        if key.startswith(_NOT_SEARCHABLE):
            raise UserError(f"{path}: a sweep can't search {key}. To compare its values, use a study.")
        dimension = {"choices": value} if isinstance(value, list) else value
        if "." not in key or not isinstance(dimension, dict):
            raise UserError(f"{path}: space.{key} needs a dotted key with a list or a range: `{example}`.")
        space[key] = validate(Dimension, dimension, f"{path}: space.{key}")
    settings = merge_settings(Sweep, path, written, given, space, typed)
    return validate(Sweep, settings | {"space": space}, str(path))
