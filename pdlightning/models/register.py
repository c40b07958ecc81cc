"""Registers a run's model, once it has loaded on its own and repeated the run's answers."""

import json
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from subprocess import PIPE

import numpy as np
import pandas as pd
from mlflow.entities import Metric

from pdlightning.caveats import CAVEAT_OF_TAG
from pdlightning.config.loading import Overrides
from pdlightning.config.methods import input_forms
from pdlightning.console import notice
from pdlightning.data.cohort import load_cohort
from pdlightning.inference.errors import UserError
from pdlightning.inference.integrity import CONTENT
from pdlightning.inference.model import Model
from pdlightning.inference.predictor import OutdatedFormatError
from pdlightning.models.card import as_description
from pdlightning.models.catalog import LONGEST_DESCRIPTION, show_evaluations
from pdlightning.models.onnx_card import onnx_section
from pdlightning.models.packaging import write_model
from pdlightning.models.registry import EXPORTED_FROM, model_of_run
from pdlightning.models.stored import StoredModel, carried_digest, requirements_of
from pdlightning.process import restored_environment
from pdlightning.tracking.connection import suppress_codes
from pdlightning.tracking.logger import flush_outbox
from pdlightning.tracking.notes import NOTE
from pdlightning.tracking.store import MODEL_ID, RunRecord, Store, open_store
from pdlightning.training.finalize import MODEL_ANSWERS
from pdlightning.training.resume import apply_resume_overrides

_CHECKED_FILES = 4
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
    """Checks a run's model, and registers it as the next version of `name`. Its networks go in as ONNX.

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
    with tempfile.TemporaryDirectory() as scratch:
        exported = _exported(model, Path(scratch, "model"), expected)
        if not exported:
            with _fresh_process(expected) as check:
                if failure := check(model.folder):
                    raise UserError(f"The model of run {run.id} was not registered: {failure}.")
        model_id = _log_exported(store, model, exported) if exported else str(model.model_id)
        card = as_description((exported or model).card)[:LONGEST_DESCRIPTION]
    checked = f"repeats its run's answers on {len(expected)} files" if len(expected) else "loads"
    tags = {key: run.tags[key] for key in ("task", "method", "control", *CAVEAT_OF_TAG) if key in run.tags}
    tags |= {key: f"{run.metrics[key]:.4f}" for key in ("test/accuracy", "test/auroc") if key in run.metrics}
    version = _add_version(
        store, name, model_id, run.id, card, tags | {"checked": checked, MODEL_ID: str(model.model_id)}
    )
    for logged in {model_id, str(model.model_id)}:
        _show_as_registered(store, logged, name, version, card)
    if alias:
        store.client.set_registered_model_alias(name, alias, str(version))
    show_evaluations(store, model)
    return Version(name, version, alias, run.id, checked)


def _check_name(name: str, alias: str | None) -> None:
    if not re.fullmatch(r"\w[\w .+-]{0,199}", name):
        raise UserError(f"{name!r} can't name a model. Use letters, digits, spaces and . _ + -")
    if alias is not None and not re.fullmatch(r"(?!(latest|v\d+)$)[\w-]+", alias, re.ASCII | re.IGNORECASE):
        raise UserError(
            f"{alias!r} can't be an alias. Use letters, digits, _ and -, and not latest or v1, v2…"
        )


def _exported(model: StoredModel, folder: Path, expected: pd.DataFrame) -> StoredModel | None:
    """Writes the model's ONNX form into the folder and checks it. Returns None if it needs or has none."""
    if "torch" not in requirements_of(model.folder):
        return None
    notice("Exporting the model to ONNX.")
    with _fresh_process(expected) as check:
        cause = _export(model, folder) or check(folder)
    if not cause:
        return replace(model, folder=folder)
    notice(f"The version will need torch. The model was not exported, since {cause}.")
    return None


def _export(model: StoredModel, folder: Path) -> str | None:
    """Writes the model's ONNX form into the folder, or returns why it has none."""
    from pdlightning.models.export import export_predictor
    from pdlightning.models.onnx_graphs import ExportError

    try:
        own = Model.load(model.folder / CONTENT)
        exported = replace(own, predictor=export_predictor(own.predictor))
    except OutdatedFormatError:
        return "it is in an earlier format, and runs only through the code that it carries"
    except ExportError as error:
        return str(error)
    write_model(exported, f"{model.card}\n{onnx_section(exported)}", folder)
    return None


@contextmanager
def _fresh_process(expected: pd.DataFrame) -> Iterator[Callable[[Path], str | None]]:
    """Starts a process, and yields a function that has a model answer there and returns what went wrong.

    The process does its imports while the block exports the model.
    """

    def check(folder: Path) -> str | None:
        notice("Checking the model in a fresh process.")
        errors = process.communicate(json.dumps([str(folder.absolute()), *expected["path"]]))[1]
        if process.returncode:
            return f"it doesn't load ({errors.strip().rpartition(chr(10))[2]})"
        given = pd.DataFrame(json.loads(rows.read_bytes()))
        return None if expected.empty or _agree(given, expected) else "it doesn't repeat the run's answers"

    with tempfile.TemporaryDirectory() as scratch:
        script, rows = Path(__file__).with_name("load_check.py"), Path(scratch, "rows.json")
        # -P keeps the script's neighbours off the import path; -B leaves the store's files as they are.
        command = [sys.executable, "-P", "-B", str(script), str(rows)]
        with subprocess.Popen(
            command, stdin=PIPE, stdout=PIPE, stderr=PIPE, text=True, cwd=scratch
        ) as process:
            try:
                yield check
            finally:
                process.kill()


def _log_exported(store: Store, model: StoredModel, exported: StoredModel) -> str:
    """Logs the ONNX form beside the run's own model, with that one's params and results. Returns its id."""
    own = store.client.get_logged_model(model.model_id)
    tags = {"digest": carried_digest(exported.folder), EXPORTED_FROM: own.model_id}
    logged = store.client.create_logged_model(
        own.experiment_id, f"{own.name[:240]} ONNX", model.run_id, tags, own.params
    )
    store.client.upload_folder(exported.folder, logged.artifact_location)
    store.client.finalize_logged_model(logged.model_id, "READY")
    points = [(point.key, point.value, point.timestamp, point.step) for point in own.metrics or ()]
    store.client.log_batch(model.run_id, [Metric(*point, model_id=logged.model_id) for point in points])
    return logged.model_id


def _add_version(store: Store, name: str, model_id: str, run_id: str, card: str, tags: dict[str, str]) -> int:
    with suppress_codes("RESOURCE_ALREADY_EXISTS"):
        store.client.create_registered_model(name)
    # The SQL registry looks the model up in the process's default store, not in the client's.
    with restored_environment("MLFLOW_TRACKING_URI"):
        os.environ["MLFLOW_TRACKING_URI"] = store.uri
        created = store.client.create_model_version(
            name, f"models:/{model_id}", run_id, tags, description=card, model_id=model_id
        )
    return int(created.version)


def _show_as_registered(store: Store, model_id: str, name: str, version: int, card: str) -> None:
    """Links a logged model's page to the version, and gives it the card unless it has a description."""
    tags = store.client.get_logged_model(model_id).tags
    versions, own = json.loads(tags.get(_VERSIONS, "[]")), {"name": name, "version": version}
    versions += [own] * (own not in versions)  # a server has added it already
    store.client.set_logged_model_tags(
        model_id, {_VERSIONS: json.dumps(versions), NOTE: tags.get(NOTE) or card}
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
        notice("The run stored no predictions of this model, so only its loading is checked.")
        return nothing
    data = apply_resume_overrides(settings, overrides).data
    if not data.root.exists() and not overrides:
        notice(
            f"{data.root} is not here, so only the model's loading is checked. To check its answers too, "
            "add data.root=FOLDER."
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
    given = expected[["path"]].merge(given, how="left")  # a series' folder may hold other files too
    columns = [name for name in expected if name.startswith("p_")]
    if columns:
        return np.allclose(given[columns].astype(float), expected[columns], rtol=0, atol=_TOLERANCE)
    return list(given["prediction"]) == list(expected["prediction"])
