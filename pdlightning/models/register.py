"""Registers a run's model, once it has loaded on its own and repeated the run's answers."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from pdlightning.caveats import CAVEAT_OF_TAG
from pdlightning.config.loading import Overrides
from pdlightning.config.methods import input_forms
from pdlightning.console import notice
from pdlightning.data.cohort import load_cohort
from pdlightning.inference.errors import UserError
from pdlightning.models.load_check import predict_in_fresh_process
from pdlightning.models.registry import add_version, check_intact, check_name, model_of_run
from pdlightning.tracking.logger import flush_outbox
from pdlightning.tracking.store import RunRecord, Store, open_store
from pdlightning.training.finalize import MODEL_ANSWERS
from pdlightning.training.resume import apply_resume_overrides

_CHECKED_FILES = 4
_TOLERANCE = 1e-4  # rounding differs between processors, and between a GPU and a CPU


@dataclass(frozen=True)
class Version:
    name: str
    version: int
    alias: str | None
    run_id: str
    checked: str


def register(run_id: str, name: str, alias: str | None = None, overrides: Overrides | None = None) -> Version:
    check_name(name, alias)
    store = open_store(create=False)
    model = model_of_run(store, flush_outbox(store, run_id))
    run = store.run(str(model.run_id))
    check_intact(store, model)
    expected = _expected_answers(store, run, overrides)
    notice("Checking the model in a fresh process.")
    try:
        given = pd.DataFrame(predict_in_fresh_process(model.folder, list(expected["path"])))
    except RuntimeError as error:
        raise UserError(
            f"The model of run {run.id} doesn't load, so it was not registered: {error}"
        ) from None
    if len(expected) and not _agree(given, expected):
        raise UserError(
            f"The model of run {run.id} doesn't repeat the run's answers, so it was not registered."
        )
    checked = f"repeats its run's answers on {len(expected)} files" if len(expected) else "loads"
    tags = {key: run.tags[key] for key in ("task", "method", "control", *CAVEAT_OF_TAG) if key in run.tags}
    tags |= {key: f"{run.metrics[key]:.4f}" for key in ("test/accuracy", "test/auroc") if key in run.metrics}
    return Version(
        name, add_version(store, model, name, alias, tags | {"checked": checked}), alias, run.id, checked
    )


def _expected_answers(store: Store, run: RunRecord, overrides: Overrides | None) -> pd.DataFrame:
    """A few of the answers that this very model gave in its run, with the paths of their files."""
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
    cohort = load_cohort(data, input_forms(run.tags), quiet=True)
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
