"""Training protocols: a named base, whose fields can each be switched alone."""

from collections.abc import Callable, Mapping
from typing import Any, Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, ValidationError, model_validator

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
_CLINICAL = {
    "geometry": "slab",
    "flip": True,
    "rotation": 10,
    "zoom": 0.1,
    "shift": 0.03,
    "fill": "edge",
    "brightness": (0.7, 1.4),
    "blur": 0.03,
    "noise": 0.15,
    "weight_decay": 1e-5,
    "schedule": "cosine-restarts",
    "epochs": 50,
    "class_weights": True,
    "select_by": "balanced_accuracy",
}
BASES: dict[str, dict[str, Any]] = {
    "baseline": {},
    "optimized": _OPTIMIZED,
    "optimized-transfer": _OPTIMIZED | {"pretrained": True},
    "clinical": _CLINICAL,
    "spiral": _DRAWINGS | {"rotation": 5, "lr": 5e-4},
    "wave": _DRAWINGS | {"rotation": 10, "lr": 1e-4},
}

FILLED_IN = "filled_in"  # in a stored config: which fields its base filled in
_SET_BY_BASES = {name for fields in BASES.values() for name in fields}
_IN_EVERY_STORED_CONFIG = _SET_BY_BASES - {"blur", "noise", "class_weights"}  # version 0.1.0 lacked these


class ProtocolConfig(Section):
    """The `protocol` section. The fields' defaults are `baseline`, and `base` fills in what it changes."""

    base: Literal["baseline", "optimized", "optimized-transfer", "clinical", "spiral", "wave"] = "optimized"
    epochs: PositiveInt = 500
    batch_size: int = Field(16, ge=2)  # over all devices
    lr: PositiveFloat = 1e-3
    weight_decay: NonNegativeFloat = 0
    schedule: Literal["constant", "cosine-restarts"] = "constant"
    restart_epochs: PositiveInt = 50
    min_lr: NonNegativeFloat = 1e-6
    pretrained: bool = False
    class_weights: bool = False  # gives each class an equal share of the training loss
    select_by: Literal["accuracy", "balanced_accuracy", "auroc", "loss"] = "accuracy"
    patience: PositiveInt | None = None

    geometry: Literal["crop-border", "center-crop", "resize", "otsu", "slab"] = "crop-border"
    flip: bool = False
    rotation: float = Field(0, ge=0, le=180)  # degrees, either way
    brightness: tuple[NonNegativeFloat, NonNegativeFloat] = (0.1, 1.5)
    zoom: float = Field(0, ge=0, lt=1)
    shift: float = Field(0, ge=0, lt=1)
    shear: float = Field(0, ge=0, lt=90)  # degrees
    blur: float = Field(0, ge=0, le=0.2)  # the largest σ, as a share of the side
    noise: float = Field(0, ge=0, le=1)  # the largest σ, as a share of each pixel's value
    fill: Literal["black", "edge"] = "black"
    # A fixed pool of this many augmented copies per image, in place of new draws each epoch.
    copies: int | None = Field(None, ge=1, le=1000)

    def filled_in(self) -> dict[str, Any]:
        """Returns the base, and the fields that have its value because nobody set them."""
        return {"base": self.base, "fields": sorted(_SET_BY_BASES - self.model_fields_set)}

    @model_validator(mode="wrap")
    @classmethod
    def _fill_from_base(cls, given: Any, validate: Callable[[Any], Self]) -> Self:
        if not isinstance(given, dict):
            return validate(given)
        protocol = validate(BASES.get(str(given.get("base", "optimized")), {}) | given)
        protocol.model_fields_set.intersection_update(given)
        return protocol

    @model_validator(mode="after")
    def _check_brightness(self) -> Self:
        if self.brightness[0] > self.brightness[1]:
            raise ValueError(f"brightness is {list(self.brightness)}; give the lower factor first")
        return self

    @model_validator(mode="after")
    def _check_copies(self) -> Self:
        if self.copies and self.noise:
            raise ValueError(
                "noise changes with each batch, so it can't go with fixed copies; set noise to 0"
            )
        return self


class _FilledIn(Section):
    base: str
    fields: list[str]


def without_filled_in(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Returns nested settings without the protocol fields that a base filled in, so that another base can.

    A stored config lists those fields. In a section without that list, such as one of version 0.1.0, they
    are any that have the base's value, provided that no field is missing. An edited value always stays.
    """
    settings = dict(settings)
    record, section = settings.pop(FILLED_IN, None), settings.get("protocol")
    if not isinstance(section, dict) or not (record or section.keys() >= _IN_EVERY_STORED_CONFIG):
        return settings
    try:
        typed = ProtocolConfig.model_validate(section)
        filled = _FilledIn.model_validate(record or {"base": typed.base, "fields": list(_SET_BY_BASES)})
        base = ProtocolConfig.model_validate({"base": filled.base})
    except ValidationError:  # checking the whole experiment names the mistake
        return settings
    dropped = {
        name for name in _SET_BY_BASES & set(filled.fields) if getattr(typed, name) == getattr(base, name)
    }
    return settings | {"protocol": {name: value for name, value in section.items() if name not in dropped}}
