"""Training protocols: a named base, whose fields can each be switched alone."""

from typing import Any, Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from pdlightning.config.section import Section

_OPTIMIZED = {
    "geometry": "center-crop",
    "flip": True,
    "rotation": 10,
    "weight_decay": 1e-5,
    "schedule": "cosine-restarts",
}
_DRAWINGS = {
    "geometry": "otsu",
    "brightness": (1, 1),
    "zoom": 0.2,
    "shift": 0.1,
    "shear": 0.1,
    "fill": "edge",
    "pretrained": True,
    "epochs": 150,
    "batch_size": 32,
    "select_by": "loss",
}
BASES: dict[str, dict[str, Any]] = {
    "baseline": {},
    "optimized": _OPTIMIZED,
    "optimized-transfer": _OPTIMIZED | {"pretrained": True},
    "spiral": _DRAWINGS | {"rotation": 5, "lr": 5e-4},
    "wave": _DRAWINGS | {"rotation": 10, "lr": 1e-4},
}


class ProtocolConfig(Section):
    """The `protocol` section. The fields' defaults are `baseline`, and `base` fills in what it changes."""

    base: Literal["baseline", "optimized", "optimized-transfer", "spiral", "wave"] = "optimized"
    epochs: PositiveInt = 500
    batch_size: int = Field(16, ge=2)  # over all devices
    lr: PositiveFloat = 1e-3
    weight_decay: NonNegativeFloat = 0
    schedule: Literal["constant", "cosine-restarts"] = "constant"
    restart_epochs: PositiveInt = 50
    min_lr: NonNegativeFloat = 1e-6
    pretrained: bool = False
    select_by: Literal["accuracy", "loss"] = "accuracy"
    patience: PositiveInt | None = None

    geometry: Literal["crop-border", "center-crop", "resize", "otsu"] = "crop-border"
    flip: bool = False
    rotation: float = Field(0, ge=0, le=180)  # degrees, either way
    brightness: tuple[NonNegativeFloat, NonNegativeFloat] = (0.1, 1.5)
    zoom: float = Field(0, ge=0, lt=1)
    shift: float = Field(0, ge=0, lt=1)
    shear: float = Field(0, ge=0, lt=90)  # degrees
    fill: Literal["black", "edge"] = "black"
    # A fixed pool of this many augmented copies per image, in place of new draws each epoch.
    copies: int | None = Field(None, ge=1, le=1000)

    @model_validator(mode="before")
    @classmethod
    def _fill_from_base(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        return BASES.get(str(given.get("base", "optimized")), {}) | given

    @model_validator(mode="after")
    def _check_brightness(self) -> Self:
        if self.brightness[0] > self.brightness[1]:
            raise ValueError(f"brightness is {list(self.brightness)}; give the lower factor first")
        return self
