"""Which samples an experiment uses, and how they are split."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, Field, PositiveInt

from pdlightning.config.section import Section

# Absolute, so that a stored config means the same from any working folder.
LocalPath = Annotated[Path, AfterValidator(lambda path: path.expanduser().absolute())]


class Data(Section):
    root: LocalPath
    labels: LocalPath | None = None
    task: Literal["auto", "all", "pd-vs-nonpd", "pd-vs-control", "pd-vs-swedd", "staging"] = "auto"
    kind: Literal["spiral", "wave"] | None = None
    subject_pattern: str | None = None
    # How a volume becomes an image: as in the paper's Small or Large set.
    rendering: Literal["small", "large"] = "large"
    slices: Annotated[tuple[PositiveInt, ...], Field(min_length=1)] | None = None
    stack: bool = False


class Split(Section):
    seed: int = Field(0, ge=0, lt=2**32)
    test: float = Field(0.2, gt=0, lt=1)
    val: float = Field(0.2, gt=0, lt=1)  # of the training side
    folds: Annotated[int, Field(ge=2)] | Literal["loso"] | None = None
    repeats: int = Field(1, ge=1, le=1000)
    only: int | None = Field(None, ge=0)  # run just this one of the folds × repeats, counted from 0
    as_published: bool = False
