"""Settings of `model.method: ink`."""

from typing import Annotated, Any, Literal

from pydantic import Field, model_validator

from pdlightning.config.data import LocalPath
from pdlightning.config.section import Section

VIEWS = ("measures", "baseline")  # the baseline is the method to beat: ResNet18 on the whole picture
# Stored runs name these, and can still be read. They can't be trained.
_Removed = Literal["measures+resnet+dino", "measures+resnet", "measures+dino", "resnet", "dino"]


class InkConfig(Section):
    """The `ink` section: the candidate models, and where the baseline's weights come from."""

    # Inner folds choose one; the first wins a tie.
    candidates: Annotated[tuple[Literal["measures", "baseline", _Removed], ...], Field(min_length=1)] = (
        "measures",
    )
    inner_folds: int = Field(5, ge=2, le=100)
    resnet_weights: LocalPath | None = None  # a file to use in place of the hub's

    @model_validator(mode="before")
    @classmethod
    def _without_removed_key(cls, given: Any) -> Any:
        is_mapping = isinstance(given, dict)
        return {key: value for key, value in given.items() if key != "dino_weights"} if is_mapping else given

    @property
    def views(self) -> list[str]:
        """The candidates, each once."""
        return list(dict.fromkeys(self.candidates))
