"""The interface of every fitted model: raw file in, answer out."""

import json
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np

from .errors import UserError
from .io import Source, find_inputs

# A stored model names its kind, never code. Imported on demand: each kind has its own requirements.
_PREDICTORS = {
    "network": ("cnn.predictor", "NetworkPredictor"),
    "onnx": ("cnn.exported", "OnnxPredictor"),
    "fusion": ("fusion", "FusionPredictor"),
    "compression": ("compression.predictor", "CompressionPredictor"),
    "census": ("census.predictor", "CensusPredictor"),
    "ink": ("ink.predictor", "InkPredictor"),
    "sbr": ("sbr.predictor", "SbrPredictor"),
    "bundled": ("bundled", "BundledPredictor"),
    "person": ("ink.person", "PersonPredictor"),
}


class OutdatedFormatError(UserError):
    """A model in an earlier format, which only the code that it carries can read."""


@dataclass(frozen=True)
class ModelOutput:
    """A model's predictions for a batch of inputs."""

    predicted: np.ndarray  # [n] indices into the classes
    probabilities: np.ndarray | None = None  # [n, classes], float64, never calibrated

    @classmethod
    def from_probabilities(cls, probabilities: np.ndarray) -> Self:
        """Returns the output that predicts each row's most probable class."""
        return cls(probabilities.argmax(axis=1), probabilities.astype(np.float64))

    @classmethod
    def concatenate(cls, parts: Sequence["ModelOutput"]) -> Self:
        """Joins outputs one after the other. The result has probabilities only if all of them have."""
        given = [part.probabilities for part in parts if part.probabilities is not None]
        probabilities = np.concatenate(given) if len(given) == len(parts) else None
        return cls(np.concatenate([part.predicted for part in parts]), probabilities)


class Predictor(ABC):
    """A fitted model with its preprocessing."""

    stored_as: ClassVar[str]  # its key in _PREDICTORS
    format: ClassVar[int] = 1  # raise it when `read`, or the preprocessing, no longer suits earlier models
    also_reads: ClassVar[tuple[int, ...]] = ()  # the earlier formats that still load with this code
    classes: list[str]  # of two, the second is the positive one

    @property
    def reads_scans(self) -> bool:
        """Whether it needs the readers of DICOM and NIfTI."""
        return True

    @abstractmethod
    def preprocess(self, source: Source) -> Any:
        """Reads and preprocesses one input, or raises InputError. Called from several threads."""

    @abstractmethod
    def predict(self, inputs: Sequence[Any]) -> ModelOutput:
        """Predicts from results of `preprocess`. A prediction doesn't depend on the rest of its batch."""

    @abstractmethod
    def describe_input(self) -> str:
        """Says what the model takes, in one sentence for the model card."""

    @abstractmethod
    def write(self, folder: Path) -> dict[str, Any]:
        """Writes the weights, without pickle, and returns the JSON settings that `read` needs."""

    @classmethod
    @abstractmethod
    def read(cls, folder: Path, classes: list[str], settings: dict[str, Any]) -> Self:
        """Loads what `write` wrote."""

    def requirements(self) -> set[str]:
        """Returns the distributions needed beyond NumPy, SciPy, pandas and the readers of its files."""
        return set()

    def inputs_in(self, folder: Path) -> list[Path]:
        """Returns the inputs that a folder stands for."""
        return find_inputs(folder)

    def people_in(self, source: Source) -> dict[str, Source]:
        """Splits an input that holds several people, by their paths in it. "" stands for the whole input."""
        return {"": source}

    def preprocesses_like(self, other: "Predictor") -> bool:
        """Returns whether the other's result of `preprocess` serves this one too."""
        return other is self

    def explain(self, prepared: Any) -> np.ndarray | None:
        """Returns an RGB picture, uint8 [h, w, 3], of where the model looked, if it can give one."""
        return None


def save_predictor(predictor: Predictor, folder: Path) -> None:
    """Writes a predictor's files and its predictor.json into `folder`."""
    folder.mkdir(parents=True, exist_ok=True)
    settings = predictor.write(folder)
    record = {
        "format": predictor.format,
        "kind": predictor.stored_as,
        "classes": predictor.classes,
        "settings": settings,
    }
    (folder / "predictor.json").write_text(json.dumps(record, indent=1), encoding="utf-8")


def load_predictor(folder: Path) -> Predictor:
    """Loads a predictor. Raises OutdatedFormatError if it, or a member of it, has an earlier format."""
    record = json.loads((folder / "predictor.json").read_bytes())
    newer = UserError(f"This model has format {record['format']}, from a newer pdlightning. Upgrade it.")
    if record["kind"] not in _PREDICTORS:
        raise newer
    module, name = _PREDICTORS[record["kind"]]
    predictor: type[Predictor] = getattr(import_module(f".{module}", __package__), name)
    if record["format"] > predictor.format:
        raise newer
    if record["format"] not in (predictor.format, *predictor.also_reads):
        raise OutdatedFormatError(f"This model has the earlier format {record['format']}. Use `load_model`.")
    return predictor.read(folder, record["classes"], record["settings"])
