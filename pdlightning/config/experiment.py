"""The typed experiment: everything that one run needs to know."""

import re
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self, TypeVar

import yaml
from pydantic import Field, PositiveInt, create_model, field_validator, model_validator

from pdlightning.config.data import DataConfig, LocalPath, SplitConfig, sheet_reference
from pdlightning.config.methods import known_methods, register_method
from pdlightning.config.protocol import FILLED_IN, ProtocolConfig
from pdlightning.config.section import Section
from pdlightning.config.tags import RESERVED, is_reserved

if TYPE_CHECKING:
    from pdlightning.methods.base import Method

S = TypeVar("S", bound=Section)

# A URI, NAME@ALIAS, NAME/VERSION, or the id of a run or a model. A run adds `#` and the model's id.
_MODEL_REFERENCE = re.compile(
    r"((models|runs):/.+|[^@/]+(@[\w-]+|/\d+|/latest)|(m-)?[0-9a-f]{4,32}(/model)?)(#m-[0-9a-f]{32})?"
)


class ModelConfig(Section):
    """The `model` section: the method and, for a network, its architecture."""

    method: str = "cnn"
    backbone: str = Field("resnet50", pattern=r"^[\w.-]+$")  # a timm name; hub addresses aren't accepted
    size: int | None = Field(None, ge=32, le=2048)  # default: the backbone's own
    weights: LocalPath | str | None = None  # in place of the hub's: a file, or a model to fine-tune
    frozen: bool = False
    # `drawings` is that paper's head; the next two switch its parts.
    head: Literal["backbone", "drawings"] = "backbone"
    convolutions: bool = True
    attention: bool = True

    @field_validator("method")
    @classmethod
    def _known_method(cls, name: str) -> str:
        if name not in known_methods():
            raise ValueError(f"there is no method {name[:80]!r}; choose from {', '.join(known_methods())}")
        return name

    @field_validator("weights", mode="before")
    @classmethod
    def _file_or_model(cls, given: object) -> object:
        if not isinstance(given, str) or (_MODEL_REFERENCE.fullmatch(given) and not Path(given).exists()):
            return given
        return Path(given)

    @field_validator("backbone")
    @classmethod
    def _timm_name(cls, name: str) -> str:
        return "legacy_xception" if name == "xception" else name


class TrainerConfig(Section):
    """The `trainer` section: the devices, the precision and the ways to speed up training."""

    accelerator: Literal["auto", "cpu", "gpu", "cuda"] = "auto"
    devices: PositiveInt | Literal["auto"] = 1
    num_nodes: PositiveInt = 1
    precision: Literal["auto", "32-true", "bf16-mixed", "16-mixed"] = "auto"
    deterministic: bool = False
    compile: bool = False
    cuda_graph: bool = False
    accumulate_grad_batches: PositiveInt = 1
    gradient_clip_val: float | None = Field(None, gt=0)
    gradient_clip_algorithm: Literal["norm", "value"] = "norm"

    @property
    def steps_plainly(self) -> bool:
        """Whether the optimiser steps after each batch, with the gradients as they are."""
        return self.accumulate_grad_batches == 1 and not self.gradient_clip_val

    @field_validator("precision", mode="before")
    @classmethod
    def _long_name(cls, name: object) -> object:
        return {"32": "32-true", "16": "16-mixed", "bf16": "bf16-mixed"}.get(str(name), name)


class TrackingConfig(Section):
    """The `tracking` section: how the run is named and tagged, and how its checkpoint is kept."""

    experiment: str = Field("pdlightning", min_length=1, max_length=200)
    name: str | None = Field(None, min_length=1, max_length=200)
    tags: dict[
        Annotated[str, Field(pattern=r"^\w[\w .-]{0,199}$")], Annotated[str, Field(max_length=5000)]
    ] = Field(default_factory=dict)
    upload_seconds: float = Field(60, ge=0)  # the interval at which checkpoints are written and sent
    keep_checkpoint: bool = True  # off: a finished run keeps only its model, and can't get more epochs

    @field_validator("tags")
    @classmethod
    def _not_reserved(cls, tags: dict[str, str]) -> dict[str, str]:
        for name in filter(is_reserved, tags):
            raise ValueError(f"{name} is reserved: {RESERVED}")
        return tags


class OutputsConfig(Section):
    """The `outputs` section: what is scored and drawn after training."""

    test: bool = True  # off: the test set stays unseen
    figures: bool = True
    umap: bool = True
    target_sensitivity: float | None = Field(None, gt=0, le=1)


class Experiment(Section):
    """All settings of a run. `experiment_schema` adds each method's own section."""

    format: Literal[1] = 1
    seed: int = Field(0, ge=0, lt=2**32)
    control: Literal["shuffled-labels"] | None = None
    data: DataConfig
    split: SplitConfig = SplitConfig()
    model: ModelConfig = ModelConfig()
    protocol: ProtocolConfig = ProtocolConfig()
    trainer: TrainerConfig = TrainerConfig()
    tracking: TrackingConfig = TrackingConfig()
    outputs: OutputsConfig = OutputsConfig()

    @field_validator("format", mode="before")
    @classmethod
    def _as_number(cls, given: object) -> object:
        return 1 if given == "1" else given

    @model_validator(mode="after")
    def _check_weights(self) -> Self:
        if "model" in self.method.sections and not (self.protocol.pretrained or self.starting_model):
            for key in ("weights", "frozen"):
                if getattr(self.model, key):
                    raise ValueError(f"model.{key} needs pretrained weights; add protocol.pretrained=true")
        return self

    @property
    def method(self) -> "type[Method[Any]]":
        """The Method class that `model.method` names."""
        return known_methods()[self.model.method]

    @property
    def starting_model(self) -> str | None:
        """The stored model that the run fine-tunes, if `model.weights` names one."""
        weights = self.model.weights
        return weights if isinstance(weights, str) and "model" in self.method.sections else None

    def section(self, config: type[S]) -> S:
        """Returns the method's section of this type."""
        return next(getattr(self, name) for name, own in self.method.sections.items() if own is config)

    def settings(self) -> dict[str, Any]:
        """Returns plain values, without the sections that only other methods read."""
        of_any_method = {name for method in known_methods().values() for name in method.sections}
        settings = self.model_dump(mode="json", exclude=of_any_method - {*self.method.sections, "model"})
        if "model" not in self.method.sections:
            settings["model"] = {"method": self.model.method}
        return settings

    def given_settings(self) -> dict[str, Any]:
        """Returns the settings, without the protocol fields that its base filled in."""
        settings = self.settings()
        if "protocol" in settings:
            settings["protocol"] = self.protocol.model_dump(mode="json", exclude_unset=True)
        return settings

    def stored_settings(self) -> dict[str, Any]:
        """Returns the settings as the store may have them: with a reference in place of the sheet's path."""
        settings = self.settings()
        settings["data"]["labels"] = self.data.labels and sheet_reference(self.data.labels, self.data.root)
        return settings

    def to_yaml(self) -> str:
        """Returns the stored settings as a file that `train` accepts."""
        settings = self.stored_settings()
        if "protocol" in settings:
            settings[FILLED_IN] = self.protocol.filled_in()
        return yaml.safe_dump(settings, sort_keys=False, allow_unicode=True)

    def __reduce__(self) -> tuple[Any, ...]:
        # The class is made at run time, and a worker may not have imported the method yet.
        return _unpickle, (self.method, self.given_settings())


def experiment_schema() -> type[Experiment]:
    """Returns `Experiment` with the sections of every known method."""
    return _schema_for(tuple(known_methods().values()))


@cache
def _schema_for(methods: "tuple[type[Method[Any]], ...]") -> type[Experiment]:
    sections: dict[str, Any] = {
        name: (section, section())
        for method in methods
        for name, section in method.sections.items()
        if name not in Experiment.model_fields
    }
    return create_model("Experiment", __base__=Experiment, **sections)


def _unpickle(method: "type[Method[Any]]", settings: dict[str, Any]) -> Experiment:
    register_method(method)
    return experiment_schema().model_validate(settings)
