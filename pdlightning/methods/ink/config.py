"""Settings of `model.method: ink`."""

from typing import Annotated, Literal, get_args

from pydantic import AfterValidator, Field

from pdlightning.config.data import LocalPath
from pdlightning.config.section import Section

# Fixed before any was scored. A name lists the views of a drawing whose scores are averaged.
Candidate = Literal["measures", "measures+resnet", "resnet"]
Baseline = Literal["baseline"]  # the method to beat: ResNet18 on the whole picture


def _one_to_six(candidates: tuple[str, ...]) -> tuple[str, ...]:
    if not 1 <= len(candidates) <= 6:
        raise ValueError("list one to six candidates")
    return candidates


class InkConfig(Section):
    """The `ink` section: the candidate models, and where their pretrained weights come from."""

    # Inner folds choose one; the first wins a tie.
    candidates: Annotated[tuple[Literal[Candidate, Baseline], ...], AfterValidator(_one_to_six)] = get_args(
        Candidate
    )
    inner_folds: int = Field(5, ge=2, le=100)
    # Files to use in place of the hub's pretrained weights.
    resnet_weights: LocalPath | None = None
    dino_weights: LocalPath | None = None

    @property
    def views(self) -> list[str]:
        """The views that any candidate needs."""
        return sorted({view for candidate in self.candidates for view in candidate.split("+")})
