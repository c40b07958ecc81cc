"""The `census` section of a config."""

from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import AfterValidator, BeforeValidator, Field, PositiveInt, model_validator

from pdlightning.config.section import Section

Scheme = Literal["two-stage", "multiclass"]

# Of equally good presets, the earlier is chosen: so the steadier ones come first.
Preset = Literal[
    "linear-svm",
    "quadratic-svm",
    "cubic-svm",
    "coarse-gaussian-svm",
    "medium-gaussian-svm",
    "fine-gaussian-svm",
    "linear-discriminant",
    "quadratic-discriminant",
    "logistic",
    "subspace-discriminant",
    "subspace-knn",
    "bagged-trees",
    "boosted-trees",
    "rusboosted-trees",
    "gaussian-bayes",
    "kernel-bayes",
    "coarse-knn",
    "medium-knn",
    "fine-knn",
    "cosine-knn",
    "cubic-knn",
    "weighted-knn",
    "coarse-tree",
    "medium-tree",
    "fine-tree",
    "fourier-svm",
]
MULTICLASS_ONLY = "fourier-svm"


def _as_list(given: Any) -> Any:
    """`4` and `4,8` are lists too."""
    if isinstance(given, str | int):
        return [part.strip() for part in str(given).split(",")]
    return given


T = TypeVar("T")
Several = Annotated[tuple[T, ...], BeforeValidator(_as_list), Field(min_length=1)]
Distinct = Annotated[Several[T], AfterValidator(lambda items: tuple(dict.fromkeys(items)))]


class CensusConfig(Section):
    """Settings of `model.method: census`. Slices count from 1 at the feet, and frames from 1."""

    transform: Literal["modified", "classical"] = "modified"
    # Of the modified transform. Default: relative to the head's brightness, and absolute as published.
    tolerance: Literal["relative", "absolute"] | None = None
    frames: Literal["pooled", "mean"] | PositiveInt = "pooled"
    first_frames: PositiveInt | None = None  # cuts longer series to this length

    # The slices to keep: by their mRMR score, the best so many, all but the near-empty, all, or a list.
    slices: Distinct[PositiveInt] | None = None
    keep: Literal["above-mean", "non-empty", "all"] | PositiveInt = "above-mean"
    # The sizes of the subsets to try. Default: 1, 2, 4, 8, 16 and all that are kept; given slices stay whole.
    counts: Distinct[PositiveInt | Literal["kept"]] | None = None
    subsets: int = Field(16, ge=1, le=10_000)  # the most to try of each size

    # The first scheme gives the run's model, and the second is scored beside it.
    schemes: Distinct[Scheme] = ("two-stage", "multiclass")
    presets: Distinct[Preset] | None = None  # default: all
    classifier: Several[Preset] | None = None  # a pair or a single preset, in place of the search's choice
    inner_folds: int = Field(3, ge=2, le=20)

    @model_validator(mode="after")
    def _check_classifier(self) -> Self:
        if self.classifier and len(self.classifier) > 2:
            raise ValueError("classifier takes one preset, or two for the two stages")
        if self.classifier and len(self.classifier) == 2 and MULTICLASS_ONLY in self.classifier:
            raise ValueError(f"{MULTICLASS_ONLY} can't be one of two stages; name it alone in classifier")
        if self.presets == (MULTICLASS_ONLY,) and "two-stage" in self.schemes:
            raise ValueError(f"{MULTICLASS_ONLY} can't be one of two stages; add census.schemes=multiclass")
        return self
