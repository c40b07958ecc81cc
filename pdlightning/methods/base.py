"""The interface between the engine and a method.

Reading any config imports each method's `method.py`, and this module. They import their heavy
libraries only where these are used.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeVar

from pdlightning.inference.errors import UserError
from pdlightning.inference.forms import InputForm

if TYPE_CHECKING:
    import pandas as pd
    from lightning import Callback, LightningModule
    from matplotlib.figure import Figure

    from pdlightning.config.experiment import Experiment
    from pdlightning.config.section import Section
    from pdlightning.data.cohort import Cohort
    from pdlightning.data.datamodule import ImageDataModule
    from pdlightning.data.sample_cache import SampleCache
    from pdlightning.data.splits import Fold, Splits
    from pdlightning.inference.predictor import ModelOutput, Predictor
    from pdlightning.tracking.logger import RunLogger

ModuleFactory = Callable[["Experiment", "ImageDataModule"], "LightningModule"]


@dataclass(frozen=True)
class UserModule:
    """The user's own LightningModule, with what a run records of it."""

    build: ModuleFactory
    name: str  # of its class
    digest: str  # of its layers and hyperparameters
    params: Mapping[str, Any]
    unused_settings: frozenset[str]  # such as `model.backbone`, which the run must not claim


@dataclass(frozen=True, eq=False)
class TrainingData:
    """The rows of the cohort that one fit may learn from. The fold's test rows are not among them."""

    repeat: int
    fold: int
    train: pd.DataFrame
    val: pd.DataFrame  # as published, the test rows; empty in the refit on all subjects
    train_and_val: pd.DataFrame  # for a method that validates in inner folds; as published, `train` alone


@dataclass(frozen=True)
class Context:
    """What the run offers a method that trains by epochs. Other methods get an empty one."""

    logger: RunLogger | None = None
    checkpoint: Path | None = None  # the one to resume from
    callbacks: Sequence[Callback] = ()


@dataclass(eq=False)
class Fit:
    """What `Method.fit` returns. A subclass can add what the method's tables and figures need."""

    predictor: Predictor
    val_rows: pd.DataFrame
    val_output: ModelOutput  # for each of those rows, from a model that was not fitted to it
    why_no_model: str = field(default="", kw_only=True)  # if the predictor can score, but not be stored


F = TypeVar("F", bound=Fit)


@dataclass(frozen=True, eq=False)
class FoldResult(Generic[F]):
    """One fold's fit, with its predictions tables."""

    fold: Fold
    fit: F
    val: pd.DataFrame
    test: pd.DataFrame | None  # None with `outputs.test=false`


@dataclass(frozen=True)
class Details:
    """What a run records besides its predictions and its model."""

    procedure: str = ""  # one sentence for the model card: how the model was fitted and chosen
    metrics: Mapping[str, float] = field(default_factory=dict)
    tags: Mapping[str, str] = field(default_factory=dict)
    tables: Mapping[str, pd.DataFrame] = field(default_factory=dict)  # stored as tables/NAME.csv
    figures: Mapping[str, Callable[[], Figure]] = field(default_factory=dict)  # stored as figures/NAME.png
    split: pd.DataFrame | None = None  # replaces split.csv, where a paper's procedure makes its own


class Method(ABC, Generic[F]):
    """A way to fit a Predictor, bound to one experiment and its cohort.

    The engine calls `check`, `prepare`, then `fit` and `predict` for each fold, and last `describe`.
    """

    name: ClassVar[str]  # the value of `model.method`
    sections: ClassVar[Mapping[str, type[Section]]] = {}  # the config sections that it reads
    inputs: ClassVar[tuple[InputForm, ...]] = (InputForm.IMAGE, InputForm.VOLUME)
    trains_by_epochs: ClassVar[bool] = False  # then each fold is a run of its own, with a checkpoint
    gives_probabilities: ClassVar[bool] = True  # without them there is no loss, AUROC, ECE or Brier score
    fits_in_parallel: ClassVar[bool] = False  # then the method and its fits are sent between processes
    heavy_modules: ClassVar[tuple[str, ...]] = ()  # imported once for all of a study's workers
    explanation: ClassVar[str] = "What the model read"  # the caption of its Predictor's picture; "" for none

    def __init__(self, experiment: Experiment, cohort: Cohort) -> None:
        self.experiment, self.cohort = experiment, cohort
        self.config: Any = getattr(experiment, self.name, None)  # the section that has the method's name
        self.module: UserModule | None = None
        self.callbacks: dict[str, bool] = {}  # their state keys, and whether each has a state to save

    @property
    def title(self) -> str:
        """The start of a run's default name."""
        return self.name

    def choices(self) -> dict[str, str]:
        """Returns what a new run decides once and keeps on a resume, as its tags."""
        return {}

    @classmethod
    def check_config(cls, experiment: Experiment) -> None:
        """Raises UserError for settings that can't work on this machine, whatever the data."""

    @classmethod
    def sample_caches(cls, experiment: Experiment) -> list[SampleCache]:
        """Returns the caches to fill when a new file is first read, so that it is decoded only once."""
        return []

    def use_code(self, module: ModuleFactory | None, callbacks: Sequence[Callback], splits: Splits) -> None:
        """Checks the user's module and callbacks, and describes them in `module` and `callbacks`."""
        raise UserError(
            f"model.method={self.name} doesn't train with Lightning, so it takes no module and no callbacks. "
            "Leave them out, or set model.method=cnn."
        )

    def check(self, splits: Splits) -> None:
        """Raises UserError if the method can't run on these splits. No run exists yet."""

    def prepare(self) -> None:
        """Computes what all folds share, such as each sample's features. It must not read the labels."""

    def published_folds(self, folds: list[Fold]) -> list[Fold]:
        """Returns the folds for `split.as_published`, where the paper's procedure makes its own."""
        return folds

    @abstractmethod
    def fit(self, data: TrainingData, context: Context) -> F:
        """Fits one fold."""

    def usable(self, fit: F, rows: pd.DataFrame) -> pd.DataFrame:
        """Returns those of the cohort's rows that a fit can answer for."""
        return rows

    def predict(self, fit: F, rows: pd.DataFrame) -> ModelOutput:
        """Predicts rows of the cohort from their files. Override it to use cached features."""
        return fit.predictor.predict([fit.predictor.preprocess(Path(path)) for path in rows["path"]])

    def describe(self, results: Sequence[FoldResult[F]], final: F) -> Details:
        """Returns the run's tables and figures. `final` holds the model that the run keeps."""
        return Details(f"The {self.name} method, {self.fitted_on(results)}.")

    @staticmethod
    def fitted_on(results: Sequence[FoldResult[F]]) -> str:
        """Says, for the model card, which subjects the run's model was fitted on."""
        if len(results) == 1:
            return "fitted on the training side"
        return f"refitted on all subjects after the run's {len(results)} splits"
