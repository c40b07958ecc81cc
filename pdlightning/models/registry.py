"""Finds models in the store, and downloads them."""

import re
import shutil
import tempfile
from pathlib import Path
from typing import Any

from filelock import FileLock
from mlflow.artifacts import download_artifacts

from pdlightning.cache import cache_folder, record_use
from pdlightning.inference.errors import UserError
from pdlightning.inference.integrity import check_digest, folder_digest
from pdlightning.inference.predictor import Predictor
from pdlightning.models.stored import StoredModel, model_in_folder
from pdlightning.storage import digest, local_path
from pdlightning.tracking.connection import store_errors, suppress_codes
from pdlightning.tracking.refusals import THE_MODEL
from pdlightning.tracking.store import MODEL_ID, NO_MODEL, UNDELIVERED, RunRecord, Store, open_store

EXPORTED_FROM = "exported_from"  # on a logged model in ONNX form: the id of the run's own
REPLACED_BY = "replaced_by"  # on a run's logged model, once the run has gone on


def load_run_predictor(store: Store, run_id: str) -> Predictor:
    """Returns a run's predictor."""
    return model_of_run(store, store.run(run_id)).predictor()


def find_model(reference: str) -> StoredModel:
    """Finds the model that `load_model` would load, and downloads it if need be."""
    if found := model_in_folder(reference, local_path(reference)):
        return found
    store = open_store(create=False)
    return download_model(store, *_resolve(store, reference))


def model_of_run(store: Store, run: RunRecord) -> StoredModel:
    """Returns the run's model."""
    return download_model(store, *_logged_by(store, run))


def run_of_model(store: Store, reference: str) -> tuple[str, RunRecord]:
    """Returns a model's name, and the run that holds its results. Nothing is downloaded."""
    model_id, name = _resolve(store, reference)
    logged = run_model(store, model_id)
    if REPLACED_BY in logged.tags:
        raise UserError(
            f"Run {logged.source_run_id[:8]} was resumed after {name} was made, and holds a later model's "
            f"predictions. Add --cohort DIR to score {name}, or name the run instead."
        )
    return name, store.run(logged.source_run_id)


def run_model(store: Store, model_id: str) -> Any:
    """Returns MLflow's logged model with this id or, for an ONNX form, the one that it was exported from."""
    logged = store.client.get_logged_model(model_id)
    return run_model(store, logged.tags[EXPORTED_FROM]) if EXPORTED_FROM in logged.tags else logged


def model_id_of(version: Any) -> str | None:
    """Returns the id of a registered version's logged model, if it has one."""
    logged = re.fullmatch(r"models:/(m-\w+)", version.source)
    return logged[1] if logged else None


def _resolve(store: Store, reference: str) -> tuple[str, str]:
    """Returns the id of the logged model that a reference means, and the name to give it."""
    text = reference.strip().removeprefix("models:/")
    if run := re.fullmatch(r"(?:runs:/)?([0-9a-f]{4,32})(?:/model)?", text):
        return _logged_by(store, store.run(run[1]))
    if re.fullmatch(r"m-[0-9a-f]{32}", text):
        return text, text
    version = _version(store, text)
    name = f"{version.name}/{version.version}"
    if not (model_id := model_id_of(version)):
        raise UserError(f"{name} was not registered by pdlightning, or from one of its runs.")
    return model_id, name


def _logged_by(store: Store, run: RunRecord) -> tuple[str, str]:
    if MODEL_ID not in run.tags and "model_run" in run.tags:
        run = store.run(run.tags["model_run"])  # a study's headline, or a sweep's winner
    if run.tags.get(UNDELIVERED, "").startswith(THE_MODEL):
        raise UserError(f"The store refused the model of run {run.id}. Run `pdlightning sync` where it ran.")
    if MODEL_ID not in run.tags and NO_MODEL in run.tags:
        raise UserError(f"Run {run.id} has no model. {run.tags[NO_MODEL]}")
    if MODEL_ID not in run.tags:
        step = "wait for it" if run.is_busy else "resume it"
        remedy = "Name one of its child runs" if run.status == "FINISHED" else f"It is {run.status}: {step}"
        raise UserError(f"Run {run.id} has no model. {remedy}.")
    return run.tags[MODEL_ID], run.id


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


def download_model(store: Store, model_id: str, name: str) -> StoredModel:
    """Returns a logged model's files, from the embedded store or through the cache."""
    logged = store.client.get_logged_model(model_id)
    if "digest" not in logged.tags:
        raise UserError(f"{name} is not a pdlightning model.")
    if store.embedded:
        folder = local_path(logged.artifact_location)
        check_digest(folder, logged.tags["digest"], name)
    else:
        folder = _downloaded(store, logged, name)
    return StoredModel(name, folder, logged.source_run_id, logged.tags.get(EXPORTED_FROM, model_id))


def _downloaded(store: Store, logged: Any, name: str) -> Path:
    """Returns the model's folder in the cache, after fetching it if a file is missing or damaged."""
    folder = cache_folder("models") / digest(store.label, logged.model_id)  # a logged model never changes
    record_use(folder)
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
