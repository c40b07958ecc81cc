"""Settings of `model.method: ink`."""

from typing import Annotated, Literal

from pydantic import Field

from pdlightning.config.data import LocalPath
from pdlightning.config.section import Section

# A name lists the views of a drawing whose scores are averaged. `baseline` is the method to beat.
Candidate = Literal[
    "measures+resnet+dino",
    "measures+resnet",
    "measures+dino",
    "measures",
    "resnet",
    "dino",
    "baseline",
]


class Ink(Section):
    # Fixed before any was scored. Inner folds choose one; the first wins a tie.
    candidates: Annotated[tuple[Candidate, ...], Field(min_length=1, max_length=6)] = (
        "measures+resnet+dino",
        "measures+resnet",
        "measures+dino",
        "measures",
        "resnet",
        "dino",
    )
    inner_folds: int = Field(5, ge=2, le=100)
    # Files to use in place of the hub's pretrained weights.
    resnet_weights: LocalPath | None = None
    dino_weights: LocalPath | None = None
