"""The typed experiment: everything that one run needs to know."""

from typing import Annotated, Any, Literal, Self

import yaml
from pydantic import Field, PositiveInt, field_validator, model_validator

from pdlightning.config.data import DataConfig, LocalPath, SplitConfig
from pdlightning.config.protocol import ProtocolConfig
from pdlightning.config.section import Section
from pdlightning.methods.census.config import CensusConfig
from pdlightning.methods.compression.config import CompressionConfig
from pdlightning.methods.ink.config import InkConfig

_SECTIONS_OF_METHOD = {
    "cnn": {"protocol", "trainer"},
    "census": {"census"},
    "compression": {"compression"},
    "ink": {"ink"},
}


class ModelConfig(Section):
    method: Literal["cnn", "census", "compression", "ink"] = "cnn"
    backbone: str = Field("resnet50", pattern=r"^[\w.-]+$")  # a timm name; hub addresses aren't accepted
    size: int | None = Field(None, ge=32, le=2048)  # default: the backbone's own
    weights: LocalPath | None = None  # a file to use in place of the hub's pretrained weights
    frozen: bool = False
    # `drawings` is that paper's head; the next two switch its parts.
    head: Literal["backbone", "drawings"] = "backbone"
    convolutions: bool = True
    attention: bool = True

    @field_validator("backbone")
    @classmethod
    def _timm_name(cls, name: str) -> str:
        return "legacy_xception" if name == "xception" else name


class TrainerConfig(Section):
    accelerator: Literal["auto", "cpu", "gpu", "cuda"] = "auto"
    devices: PositiveInt | Literal["auto"] = 1
    num_nodes: PositiveInt = 1
    precision: Literal["auto", "32-true", "bf16-mixed", "16-mixed"] = "auto"
    deterministic: bool = False
    compile: bool = False
    cuda_graph: bool = False

    @field_validator("precision", mode="before")
    @classmethod
    def _long_name(cls, name: object) -> object:
        return {"32": "32-true", "16": "16-mixed", "bf16": "bf16-mixed"}.get(str(name), name)


class TrackingConfig(Section):
    experiment: str = Field("pdlightning", min_length=1, max_length=200)
    name: str | None = Field(None, min_length=1, max_length=200)
    tags: dict[
        Annotated[str, Field(pattern=r"^\w[\w .-]{0,199}$")], Annotated[str, Field(max_length=5000)]
    ] = Field(default_factory=dict)
    upload_seconds: float = Field(60, ge=0)  # the interval at which checkpoints are written and sent
    keep_checkpoint: bool = True  # off: a finished run keeps only its model, and can't get more epochs


class OutputsConfig(Section):
    test: bool = True  # off: the test set stays unseen
    figures: bool = True
    umap: bool = True
    target_sensitivity: float | None = Field(None, gt=0, le=1)


class Experiment(Section):
    format: Literal[1] = 1
    seed: int = Field(0, ge=0, lt=2**32)
    control: Literal["shuffled-labels"] | None = None
    data: DataConfig
    split: SplitConfig = SplitConfig()
    model: ModelConfig = ModelConfig()
    protocol: ProtocolConfig = ProtocolConfig()
    census: CensusConfig = CensusConfig()
    compression: CompressionConfig = CompressionConfig()
    ink: InkConfig = InkConfig()
    trainer: TrainerConfig = TrainerConfig()
    tracking: TrackingConfig = TrackingConfig()
    outputs: OutputsConfig = OutputsConfig()

    @field_validator("format", mode="before")
    @classmethod
    def _as_number(cls, given: object) -> object:
        return 1 if given == "1" else given

    @model_validator(mode="after")
    def _check_weights(self) -> Self:
        if self.model.method == "cnn" and not self.protocol.pretrained:
            for key in ("weights", "frozen"):
                if getattr(self.model, key):
                    raise ValueError(f"model.{key} needs pretrained weights; add protocol.pretrained=true")
        return self

    def settings(self) -> dict[str, Any]:
        """Plain values, without the sections that this method doesn't read."""
        unused = set().union(*_SECTIONS_OF_METHOD.values()) - _SECTIONS_OF_METHOD[self.model.method]
        settings = self.model_dump(mode="json", exclude=unused)
        if self.model.method != "cnn":
            settings["model"] = {"method": self.model.method}
        return settings

    def to_yaml(self) -> str:
        return yaml.safe_dump(self.settings(), sort_keys=False, allow_unicode=True)
