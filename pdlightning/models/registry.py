"""Finds, lists and loads stored models."""

import re
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock
from mlflow.artifacts import download_artifacts

from pdlightning.cache import cache_folder
from pdlightning.inference.bundled import BundledPredictor
from pdlightning.inference.errors import UserError
from pdlightning.inference.integrity import CARD, CONTENT, check_digest, folder_digest
from pdlightning.inference.model import Model
from pdlightning.inference.predictor import OutdatedFormatError, Predictor, load_predictor
from pdlightning.models.packaging import carried_digest
from pdlightning.storage import digest, local_path
from pdlightning.tracking.connection import mlflow_settings, store_errors, suppress_codes
from pdlightning.tracking.refusals import THE_MODEL
from pdlightning.tracking.store import MODEL_ID, NO_MODEL, UNDELIVERED, RunRecord, Store, open_store, pages


@dataclass(frozen=True)
class StoredModel:
    """A model's files on this machine, checked against their digest, and where they came from."""

    name: str  # NAME/VERSION, or the run's id
    folder: Path
    run_id: str | None = None
    model_id: str | None = None

    @property
    def card(self) -> str:
        """The model card, as Markdown."""
        return (self.folder / CARD).read_text(encoding="utf-8")

    @mlflow_settings()
    def load(self) -> Model:
        """Loads the model with the code that it carries, so that it answers as it did in its run."""
        from mlflow import pyfunc

        if not (self.folder / CONTENT / "model.json").exists():
            raise UserError(f"{self.name} is not a pdlightning model.")
        checked = {"digest": ""} if carried_digest(self.folder) else None  # spares a second check
        loaded = pyfunc.load_model(str(self.folder), suppress_warnings=True, model_config=checked)
        model = loaded.unwrap_python_model().model
        model.name = self.name
        return model


def load_model(model: str | Path) -> Model:
    """Loads a model by NAME@ALIAS, NAME/VERSION, model URI, folder or run id."""
    return find_model(str(model)).load()


def load_run_predictor(store: Store, run_id: str) -> Predictor:
    """Returns a run's predictor. One in an earlier format runs through the code that it carries."""
    folder = model_of_run(store, store.run(run_id)).folder
    try:
        return load_predictor(folder / CONTENT)
    except OutdatedFormatError:
        (code,) = (folder / "code").glob("pdlightning_inference_*")
        return BundledPredictor(folder / CONTENT, code)


def find_model(reference: str) -> StoredModel:
    """Finds the model that `load_model` would load, and downloads it if need be."""
    if ((folder := local_path(reference)) / "MLmodel").is_file():
        if expected := carried_digest(folder):
            check_digest(folder, expected, reference)
        return StoredModel(reference, folder)
    store = open_store(create=False)
    text = reference.strip().removeprefix("models:/")
    if run := re.fullmatch(r"(?:runs:/)?([0-9a-f]{4,32})(?:/model)?", text):
        return model_of_run(store, store.run(run[1]))
    if re.fullmatch(r"m-[0-9a-f]{32}", text):
        return _logged_model(store, text, text)
    version = _version(store, text)
    name = f"{version.name}/{version.version}"
    if not (logged := re.fullmatch(r"models:/(m-\w+)", version.source)):
        raise UserError(f"{name} was not registered by pdlightning, or from one of its runs.")
    return _logged_model(store, logged[1], name)


def model_of_run(store: Store, run: RunRecord) -> StoredModel:
    """Returns the run's model."""
    if MODEL_ID not in run.tags and "model_run" in run.tags:
        run = store.run(run.tags["model_run"])  # a study's headline, or a sweep's winner
    if run.tags.get(UNDELIVERED, "").startswith(THE_MODEL):
        raise UserError(f"The store refused the model of run {run.id}. Run `pdlightning sync` where it ran.")
    if MODEL_ID not in run.tags and NO_MODEL in run.tags:
        raise UserError(f"Run {run.id} has no model. {run.tags[NO_MODEL]}")
    if MODEL_ID not in run.tags:
        remedy = (
            "Name one of its child runs" if run.status == "FINISHED" else f"It is {run.status}: resume it"
        )
        raise UserError(f"Run {run.id} has no model. {remedy}.")
    return _logged_model(store, run.tags[MODEL_ID], run.id)


def list_models(store: Store) -> list[dict[str, Any]]:
    """Returns a row for each registered version, by name and then newest first."""
    aliases = {model.name: model.aliases for model in pages(store.client.search_registered_models)}
    rows = [
        {
            "name": version.name,
            "version": int(version.version),
            "aliases": [
                a for a, to in aliases.get(version.name, {}).items() if int(to) == int(version.version)
            ],
            "run_id": version.run_id,
            "tags": version.tags,
        }
        for version in pages(store.client.search_model_versions)
    ]
    return sorted(rows, key=lambda row: (row["name"], -row["version"]))


def _version(store: Store, text: str) -> Any:
    parts = re.fullmatch(r"([^@/]+)(?:@(.+)|/(\d+|latest))", text)
    with suppress_codes("RESOURCE_DOES_NOT_EXIST", "INVALID_PARAMETER_VALUE"):
        if parts and parts[2]:
            return store.client.get_model_version_by_alias(parts[1], parts[2])
        if parts and parts[3] != "latest":
            return store.client.get_model_version(parts[1], parts[3])
        if parts:
            versions = store.client.get_registered_model(parts[1]).latest_versions
            return max(versions, key=lambda version: int(version.version))
    raise UserError(
        f"No model {text!r} in {store.label}. Write NAME@ALIAS, NAME/VERSION or a run id; "
        "`pdlightning models` lists them."
    )


def _logged_model(store: Store, model_id: str, name: str) -> StoredModel:
    logged = store.client.get_logged_model(model_id)
    if "digest" not in logged.tags:
        raise UserError(f"{name} is not a pdlightning model.")
    if store.embedded:
        folder = local_path(logged.artifact_location)
        check_digest(folder, logged.tags["digest"], name)
    else:
        folder = _downloaded(store, logged, name)
    return StoredModel(name, folder, logged.source_run_id, model_id)


def _downloaded(store: Store, logged: Any, name: str) -> Path:
    """Returns the model's folder in the cache, after fetching it if a file is missing or damaged."""
    folder = cache_folder("models") / digest(store.label, logged.model_id)  # a logged model never changes
    record = folder.with_suffix(".digest")
    with FileLock(folder.with_suffix(".lock")):
        if record.exists() and record.read_bytes() == folder_digest(folder, "*").encode():
            return folder
        with tempfile.TemporaryDirectory(dir=folder.parent) as partial:
            with store_errors(store.uri):
                fetched = download_artifacts(
                    logged.artifact_location, dst_path=f"{partial}/model", tracking_uri=store.uri
                )
            check_digest(Path(fetched), logged.tags["digest"], name)
            shutil.rmtree(folder, ignore_errors=True)
            shutil.move(fetched, folder)
        record.write_text(folder_digest(folder, "*"))
    return folder
