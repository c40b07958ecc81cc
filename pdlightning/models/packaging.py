"""Writes a model as an MLflow model that needs neither this project nor a download."""

import shutil
import tempfile
import warnings
from importlib.metadata import version
from pathlib import Path

import yaml
from mlflow import pyfunc
from mlflow.models import ModelSignature
from mlflow.types.schema import AnyType, ColSpec, Schema

from pdlightning import inference
from pdlightning.inference.integrity import CARD, CONTENT, content_digest, folder_digest
from pdlightning.inference.model import ID_COLUMNS, Model
from pdlightning.models.stored import read_mlmodel
from pdlightning.tracking.connection import mlflow_settings, without_requirements_check

# MLflow's client and model server, with what opens an SQLite store. All of MLflow would add 300 MB.
_MLFLOW = {"mlflow-skinny", "alembic", "sqlalchemy"}
_ALWAYS_NEEDED = {"joblib", "numpy", "pandas", "pillow", "scipy", "threadpoolctl", *_MLFLOW}
SCAN_READERS = {"nibabel", "pydicom", "python-gdcm"}


def write_model(model: Model, card: str, folder: Path) -> str:
    """Writes the model and its card into the folder, and returns the digest of that content."""
    code, package = Path(inference.__file__).parent, package_name()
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
            metadata={"input": model.predictor.describe_input()},
        )
    model.save(folder / CONTENT)
    (folder / CARD).write_text(card, encoding="utf-8")
    digest, description = content_digest(folder), read_mlmodel(folder)
    description["flavors"]["python_function"]["config"]["digest"] = digest
    (folder / "MLmodel").write_text(yaml.safe_dump(description), encoding="utf-8")
    return digest


def package_name() -> str:
    """Returns the name under which a model carries today's inference code.

    MLflow can't replace a package that is already imported, so each version gets its own name.
    """
    return f"pdlightning_inference_{folder_digest(Path(inference.__file__).parent, '*.py')[:12]}"


def _requirements(model: Model) -> list[str]:
    readers = SCAN_READERS if model.predictor.reads_scans else set()
    names = sorted(_ALWAYS_NEEDED | readers | model.predictor.requirements())
    # Without a local suffix such as +cpu, which no package index serves.
    return [f"{name}=={version(name).partition('+')[0]}" for name in names]


def _signature(model: Model) -> ModelSignature:
    text = {"path", "prediction", "model", "error"}
    outputs = [ColSpec("string" if name in text else "double", name) for name in model.columns]
    ids = [ColSpec(AnyType(), name, required=False) for name in ID_COLUMNS]
    return ModelSignature(Schema([ColSpec("binary", "file"), *ids]), Schema([*ids, *outputs]))
