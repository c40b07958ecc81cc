"""A model's folder on this machine. Loading it needs no MLflow, whose import would double the time."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from pdlightning.inference.bundled import BundledPredictor
from pdlightning.inference.errors import UserError
from pdlightning.inference.integrity import CARD, CONTENT, check_digest
from pdlightning.inference.model import Model
from pdlightning.inference.predictor import OutdatedFormatError, Predictor, load_predictor


@dataclass(frozen=True)
class StoredModel:
    """A model's files on this machine, checked against their digest, and where they came from."""

    name: str  # NAME/VERSION, or the run's id
    folder: Path
    run_id: str | None = None
    model_id: str | None = None  # of the run's own logged model, even if these files are its ONNX form

    @property
    def card(self) -> str:
        """The model card, as Markdown."""
        return (self.folder / CARD).read_text(encoding="utf-8")

    @property
    def code(self) -> Path:
        """The folder of the package that it carries."""
        return next((self.folder / "code").glob("pdlightning_inference_*"))

    def predictor(self) -> Predictor:
        """Loads the predictor with today's code or, if its format is an earlier one, with its own."""
        try:
            return load_predictor(self.folder / CONTENT)
        except OutdatedFormatError:
            return BundledPredictor(self.folder / CONTENT, self.code)

    def load(self) -> Model:
        """Loads the model with the code that it carries, so that it answers as it did in its run."""
        content = self.folder / CONTENT
        if not (content / "model.json").exists():
            raise UserError(f"{self.name} is not a pdlightning model.")
        # Today's Model around its Predictor: an earlier version then takes folders and IDs too.
        model = Model.load(content, BundledPredictor(content, self.code))
        model.name = self.name
        return model


def model_in_folder(reference: str, folder: Path) -> StoredModel | None:
    """Returns the model that a folder holds, if it holds one."""
    if not (folder / "MLmodel").is_file():
        return None
    if expected := carried_digest(folder):
        check_digest(folder, expected, reference)
    return StoredModel(reference, folder)


def carried_digest(folder: Path) -> str | None:
    """Returns the digest in a model's own MLmodel file. Models of version 0.1.0 have none there."""
    try:
        return read_mlmodel(folder)["flavors"]["python_function"].get("config", {}).get("digest")
    except (OSError, yaml.YAMLError, KeyError, TypeError, AttributeError):
        raise UserError(f"{folder / 'MLmodel'} is damaged, or is not a pdlightning model's.") from None


def requirements_of(folder: Path) -> set[str]:
    """Returns the names of the distributions that a written model requires."""
    return {line.partition("==")[0] for line in (folder / "requirements.txt").read_text("utf-8").split()}


def read_mlmodel(folder: Path) -> Any:
    """Returns the content of a model's MLmodel file."""
    return yaml.safe_load((folder / "MLmodel").read_bytes())
