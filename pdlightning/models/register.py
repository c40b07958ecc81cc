"""Registers a run's model, once it has loaded on its own and repeated the run's answers."""

import json
import os
import re
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from pdlightning.caveats import CAVEAT_OF_TAG
from pdlightning.config.loading import Overrides
from pdlightning.config.methods import input_forms
from pdlightning.console import notice
from pdlightning.data.cohort import load_cohort
from pdlightning.inference.errors import UserError
from pdlightning.models.catalog import LONGEST_DESCRIPTION, show_evaluations
from pdlightning.models.registry import StoredModel, model_of_run
from pdlightning.process import restored_environment
from pdlightning.tracking.connection import suppress_codes
from pdlightning.tracking.logger import flush_outbox
from pdlightning.tracking.store import MODEL_ID, RunRecord, Store, open_store
from pdlightning.training.finalize import MODEL_ANSWERS
from pdlightning.training.resume import apply_resume_overrides

_CHECKED_FILES = 4
_DESCRIPTION = "mlflow.note.content"
_VERSIONS = "mlflow.modelVersions"  # by which the UI knows that a logged model is registered
_TOLERANCE = 1e-4  # rounding differs between processors, and between a GPU and a CPU


@dataclass(frozen=True)
class Version:
    """A registered version, and what was checked before it was registered."""

    name: str
    version: int
    alias: str | None
    run_id: str
    checked: str


def register(run_id: str, name: str, alias: str | None = None, overrides: Overrides | None = None) -> Version:
    """Checks a run's model, and registers it as the next version of `name`.

    Args:
        run_id: The run's id, or a unique prefix of it.
        name: The name to register it under.
        alias: An alias to move to the new version, such as champion.
        overrides: `data.root=…`, if the run's data has moved.
    """
    _check_name(name, alias)
    store = open_store(create=False)
    model = model_of_run(store, flush_outbox(store, run_id))
    run = store.run(str(model.run_id))
    expected = _expected_answers(store, run, overrides)
    notice("Checking the model in a fresh process.")
    given = _predict_in_fresh_process(model, list(expected["path"]))
    if len(expected) and not _agree(given, expected):
        raise UserError(
            f"The model of run {run.id} doesn't repeat the run's answers, so it was not registered."
        )
    checked = f"repeats its run's answers on {len(expected)} files" if len(expected) else "loads"
    tags = {key: run.tags[key] for key in ("task", "method", "control", *CAVEAT_OF_TAG) if key in run.tags}
    tags |= {key: f"{run.metrics[key]:.4f}" for key in ("test/accuracy", "test/auroc") if key in run.metrics}
    version = _add_version(store, model, name, tags | {"checked": checked, MODEL_ID: str(model.model_id)})
    show_evaluations(store, model)
    if alias:
        store.client.set_registered_model_alias(name, alias, str(version))
    return Version(name, version, alias, run.id, checked)


def _check_name(name: str, alias: str | None) -> None:
    if not re.fullmatch(r"\w[\w .+-]{0,199}", name):
        raise UserError(f"{name!r} can't name a model. Use letters, digits, spaces and . _ + -")
    if alias is not None and not re.fullmatch(r"(?!(latest|v\d+)$)[\w-]+", alias, re.ASCII | re.IGNORECASE):
        raise UserError(
            f"{alias!r} can't be an alias. Use letters, digits, _ and -, and not latest or v1, v2…"
        )


def _predict_in_fresh_process(model: StoredModel, paths: list[str]) -> pd.DataFrame:
    with tempfile.TemporaryDirectory() as folder:
        script, rows = Path(__file__).with_name("load_check.py"), Path(folder, "rows.json")
        # -P keeps the script's neighbours off the import path; -B leaves the store's files as they are.
        command = [sys.executable, "-P", "-B", str(script), str(model.folder.absolute()), str(rows), *paths]
        result = subprocess.run(command, capture_output=True, text=True, cwd=folder)
        if not result.returncode:
            return pd.DataFrame(json.loads(rows.read_bytes()))
    cause = result.stderr.strip().rpartition("\n")[2]
    raise UserError(f"The model of run {model.run_id} doesn't load, so it was not registered: {cause}")


def _add_version(store: Store, model: StoredModel, name: str, tags: dict[str, str]) -> int:
    with suppress_codes("RESOURCE_ALREADY_EXISTS"):
        store.client.create_registered_model(name)
    source, card = f"models:/{model.model_id}", model.card[:LONGEST_DESCRIPTION]
    # The SQL registry looks the model up in the process's default store, not in the client's.
    with restored_environment("MLFLOW_TRACKING_URI"):
        os.environ["MLFLOW_TRACKING_URI"] = store.uri
        created = store.client.create_model_version(
            name, source, model.run_id, tags, description=card, model_id=model.model_id
        )
    _show_as_registered(store, str(model.model_id), name, int(created.version), card)
    return int(created.version)


def _show_as_registered(store: Store, model_id: str, name: str, version: int, card: str) -> None:
    """Links a logged model's page to the version, and gives it the card unless it has a description."""
    tags = store.client.get_logged_model(model_id).tags
    versions, own = json.loads(tags.get(_VERSIONS, "[]")), {"name": name, "version": version}
    versions += [own] * (own not in versions)  # a server has added it already
    store.client.set_logged_model_tags(
        model_id, {_VERSIONS: json.dumps(versions), _DESCRIPTION: tags.get(_DESCRIPTION) or card}
    )


def _expected_answers(store: Store, run: RunRecord, overrides: Overrides | None) -> pd.DataFrame:
    """Returns a few of the answers that this very model gave in its run, with the paths of their files."""
    nothing = pd.DataFrame({"path": []})
    settings = store.config(run.id)
    tables = (
        store.table(run.id, name) for name in (MODEL_ANSWERS, "predictions/test.csv", "predictions/val.csv")
    )
    answers = next((table for table in tables if table is not None), None)
    if answers is None or "data" not in settings:
        notice("The run holds no answers of this very model, so only its loading is checked.")
        return nothing
    data = apply_resume_overrides(settings, overrides).data
    if not data.root.exists() and not overrides:
        notice(
            f"{data.root} is not here, so only the model's loading is checked. Add data.root=… to check more."
        )
        return nothing
    cohort = load_cohort(data, input_forms(run.tags), quiet=True, for_stored_run=True)
    files = cohort.table[["sample", "path"]]
    expected = answers.merge(files, on="sample").head(_CHECKED_FILES)
    if expected.empty:
        raise UserError(
            f"{data.root} holds none of the samples that run {run.id} scored. Set data.root to its data."
        )
    return expected


def _agree(given: pd.DataFrame, expected: pd.DataFrame) -> bool:
    columns = [name for name in expected if name.startswith("p_")]
    if columns:
        return np.allclose(given[columns].astype(float), expected[columns], rtol=0, atol=_TOLERANCE)
    return list(given["prediction"]) == list(expected["prediction"])
