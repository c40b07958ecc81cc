"""Writes a model as an MLflow model that needs neither this project nor a download."""

import hashlib
import shutil
import tempfile
import warnings
from importlib.metadata import version
from pathlib import Path

from mlflow import pyfunc
from mlflow.models import ModelSignature
from mlflow.types import ColSpec, Schema

from pdlightning import inference
from pdlightning.inference.model import Model
from pdlightning.tracking.connection import mlflow_settings, without_requirements_check

CONTENT = "artifacts/model"
CARD = "card.md"
_ALWAYS_NEEDED = {"joblib", "mlflow", "numpy", "pandas", "pillow", "pydicom", "python-gdcm", "nibabel"}


def write_model(model: Model, card: str, folder: Path) -> str:
    """Writes the model and its card into the folder, and returns the digest of that content."""
    code = Path(inference.__file__).parent
    # MLflow can't replace a package that is already imported, so each version gets its own name.
    package = f"pdlightning_inference_{folder_digest(code, '*.py')[:12]}"
    with (
        tempfile.TemporaryDirectory() as staging,
        warnings.catch_warnings(action="ignore"),  # MLflow asks for an input example: a patient's scan
        mlflow_settings(),
        without_requirements_check(),
    ):
        bundle = shutil.copytree(code, Path(staging, package), ignore=shutil.ignore_patterns("__pycache__"))
        # Filled in afterwards, which spares a copy of the weights.
        placeholder = Path(staging, "model")
        placeholder.mkdir()
        pyfunc.save_model(
            str(folder),
            python_model=str(Path(__file__).with_name("pyfunc_entry.py")),
            artifacts={"model": str(placeholder)},
            code_paths=[str(bundle)],
            model_config={"package": package},
            signature=_signature(model),
            pip_requirements=_requirements(model),
        )
    model.save(folder / CONTENT)
    (folder / CARD).write_text(card, encoding="utf-8")
    return content_digest(folder)


def content_digest(folder: Path) -> str:
    """Returns the hash of a written model's weights, code and card."""
    parts = folder_digest(folder / CONTENT, "*"), folder_digest(folder / "code", "*.py")
    return hashlib.sha256(" ".join(parts).encode() + (folder / CARD).read_bytes()).hexdigest()[:32]


def folder_digest(folder: Path, pattern: str) -> str:
    """Returns the hash of the names and contents of the files that match the pattern."""
    content = hashlib.sha256()
    # A fusion may hold a member's code, beside which Python writes bytecode on import.
    for path in sorted(p for p in folder.rglob(pattern) if p.is_file() and p.parent.name != "__pycache__"):
        with path.open("rb") as file:
            content.update(path.relative_to(folder).as_posix().encode())
            content.update(hashlib.file_digest(file, "sha256").digest())
    return content.hexdigest()


def _requirements(model: Model) -> list[str]:
    # Without a local suffix such as +cpu, which no package index serves.
    names = sorted(_ALWAYS_NEEDED | model.predictor.requirements())
    return [f"{name}=={version(name).partition('+')[0]}" for name in names]


def _signature(model: Model) -> ModelSignature:
    text = {"path", "prediction", "model", "error"}
    outputs = [ColSpec("string" if name in text else "double", name) for name in model.columns]
    return ModelSignature(Schema([ColSpec("binary", "file")]), Schema(list(outputs)))
