"""Which samples an experiment uses, and how they are split."""

import re
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, PositiveInt, field_validator, model_validator

from pdlightning.config.section import Section
from pdlightning.storage import digest

# Absolute, so that a stored config means the same from any working folder.
LocalPath = Annotated[Path, AfterValidator(lambda path: path.expanduser().absolute())]


def is_sheet_reference(sheet: Path) -> bool:
    """Returns whether `data.labels` is a result of `sheet_reference`, and no path."""
    return bool(re.fullmatch("sheet-[0-9a-f]{16}", str(sheet)))


def sheet_reference(sheet: Path, root: Path | None = None) -> str:
    """Returns what the store gets in place of a label sheet's path, which may name a patient or a date.

    It is a hash of the path below the root, so that the sheet can move with the data, or of the whole path.
    """
    sheet = _absolute_sheet(sheet)
    if is_sheet_reference(sheet):
        return sheet.name
    is_inside = root and sheet.is_relative_to(root) and ".." not in sheet.parts[len(root.parts) :]
    return f"sheet-{digest((sheet.relative_to(root) if root and is_inside else sheet).as_posix())}"


def _absolute_sheet(sheet: Path) -> Path:
    return sheet if is_sheet_reference(sheet) else sheet.expanduser().absolute()


class DataConfig(Section):
    """The `data` section: where the dataset is, and which of its samples and slices are used."""

    root: LocalPath
    labels: Annotated[Path, AfterValidator(_absolute_sheet)] | None = None
    task: Literal["auto", "all", "pd-vs-nonpd", "pd-vs-control", "pd-vs-swedd", "staging"] = "auto"
    kind: Literal["spiral", "wave"] | None = None
    layout: Literal[
        "auto", "small", "large", "ppmi", "drawings", "tablet", "bids", "sheet", "folders", "sources",
        "subject-folders", "subject-names", "subject-column", "patient-id", "files",
    ] = "auto"  # fmt: skip
    subject_pattern: str | None = None  # a regular expression on the path below the root; group 1 is the ID
    # How a volume becomes an image: as in the paper's Small or Large set.
    rendering: Literal["small", "large"] = "large"
    slices: Annotated[tuple[PositiveInt, ...], Field(min_length=1)] | None = None
    stack: bool = False
    align: bool | None = None  # by default, unless `slices` are named for grids other than the template's

    @field_validator("slices", mode="before")
    @classmethod
    def _one_slice(cls, given: object) -> object:
        if isinstance(given, str):
            return given.replace(",", " ").split()
        return [given] if isinstance(given, int) else given

    @field_validator("subject_pattern")
    @classmethod
    def _check_pattern(cls, pattern: str | None) -> str | None:
        try:
            re.compile(pattern or "")
        except re.error as error:
            raise ValueError(f"it is not a regular expression ({error})") from None
        return pattern


class SplitConfig(Section):
    """The `split` section. `split.test=0.2` holds out 20% of the subjects of each class."""

    seed: int = Field(0, ge=0, lt=2**32)
    test: float = Field(0.2, gt=0, lt=1)
    val: float = Field(0.2, gt=0, lt=1)  # of the training side
    folds: Annotated[int, Field(ge=2)] | Literal["loso"] | None = None
    by: str | None = Field(None, min_length=1)  # a column, each of whose values is left out in turn
    repeats: int = Field(1, ge=1, le=1000)
    only: int | None = Field(None, ge=0)  # run just this one of the folds × repeats, counted from 0
    as_published: bool = False
    like: str | None = Field(None, min_length=1)  # a run whose sides are kept

    @model_validator(mode="after")
    def _check_by(self) -> Self:
        if self.by and (self.like or self.as_published):
            raise ValueError(
                "split.by makes its own folds, so it can't go with split.like or split.as_published"
            )
        return self
