"""The registered versions, with their results and their later evaluations."""

import re
from collections.abc import Mapping, Sequence
from pathlib import PurePath
from typing import Any

import pandas as pd

from pdlightning.caveats import caveats_of
from pdlightning.console import notice
from pdlightning.models.card import EVALUATIONS_HEADING, as_description, evaluations_section
from pdlightning.models.registry import REPLACED_BY, find_model, model_id_of, run_model
from pdlightning.models.stored import StoredModel
from pdlightning.tracking.connection import suppress_codes
from pdlightning.tracking.store import NoStoreError, RunRecord, Store, open_store, pages

EVALUATED_MODEL = "pdlightning.evaluated_model"  # on an evaluation: the id of the run's own logged model
LONGEST_DESCRIPTION = 5000  # MLflow's limit
RUN_WENT_ON = "its run has gone on"

_RESULTS = [
    *("test/samples", "test/subjects", "test/majority_baseline"),
    *(f"test/{name}{bound}" for name in ("accuracy", "auroc") for bound in ("", "_low", "_high")),
]
_COLUMNS = ["name", "version", "aliases", "run_id", "task", *_RESULTS, "marks", "evaluations", "tags"]


def models(model: str | None = None) -> pd.DataFrame | str:
    """Returns a row for each registered version, by name and then newest first. Given a model, its card."""
    return _list_versions() if model is None else _current_card(find_model(str(model)))


def _list_versions() -> pd.DataFrame:
    """Returns a row for each registered version. `evaluations` holds a dictionary for each later one."""
    try:
        store = open_store(create=False)
    except NoStoreError as error:
        notice(str(error))
        return pd.DataFrame(columns=_COLUMNS)
    aliases = {model.name: model.aliases for model in pages(store.client.search_registered_models)}
    evaluations, rows = _evaluation_runs(store), []
    for version in pages(store.client.search_model_versions):
        number, logged = int(version.version), _run_model_of(store, version)
        # The logged model keeps its own results, whereas its run may go on.
        metrics = {point.key: point.value for point in logged.metrics or ()} if logged else {}
        own = _evaluations_of(evaluations, f"{version.name}/{number}", logged and logged.model_id)
        rows.append(
            {
                "name": version.name,
                "version": number,
                "aliases": [alias for alias, to in aliases[version.name].items() if int(to) == number],
                "run_id": version.run_id,
                "task": version.tags.get("task", ""),
                **_results(metrics),
                "marks": caveats_of(version.tags)
                + [RUN_WENT_ON] * bool(logged and REPLACED_BY in logged.tags),
                "evaluations": own,
                "tags": version.tags,
            }
        )
    return pd.DataFrame(sorted(rows, key=lambda row: (row["name"], -row["version"])), columns=_COLUMNS)


def _current_card(model: StoredModel) -> str:
    """Returns the card that a model carries, with what has happened since it was written."""
    if model.model_id is None:
        return model.card
    store = open_store(create=False)
    went_on = "Its run was resumed, and now shows a later model's results. Those above are this model's.\n"
    parts = [
        model.card,
        went_on * (REPLACED_BY in run_model(store, model.model_id).tags),
        evaluations_section(_evaluations_of(_evaluation_runs(store), model.name, model.model_id)),
    ]
    return "\n".join(filter(None, parts))


def show_evaluations(store: Store, model: StoredModel) -> None:
    """Brings the table of evaluations up to date in the descriptions of a model's registered versions."""
    runs = _evaluation_runs(store)
    for version in pages(store.client.search_model_versions, f"run_id = '{model.run_id}'"):
        if (logged := _run_model_of(store, version)) and logged.model_id == model.model_id:
            own = _evaluations_of(runs, f"{version.name}/{version.version}", model.model_id)
            if own:
                description = _with_evaluations(version.description or "", own)
                store.client.update_model_version(version.name, version.version, description)


def _with_evaluations(description: str, evaluations: list[dict[str, Any]]) -> str:
    """Replaces the table with as many of the newest as fit, and keeps whatever a user has typed."""
    before, *after = re.split(rf"{EVALUATIONS_HEADING}\s+(?:\|.*\n?)+", description, maxsplit=1)
    for count in range(len(evaluations), 0, -1):
        table = as_description(evaluations_section(evaluations[:count]))
        text = "".join([before.rstrip(), "\n\n", table, *after])
        if len(text) <= LONGEST_DESCRIPTION:
            return text
    return description


def _run_model_of(store: Store, version: Any) -> Any:
    """Returns the run's logged model behind a version, or None if it is gone or not one of ours."""
    with suppress_codes("RESOURCE_DOES_NOT_EXIST"):
        return (model_id := model_id_of(version)) and run_model(store, model_id)
    return None


def _evaluation_runs(store: Store) -> list[RunRecord]:
    return store.search("tags.kind = 'evaluation' AND attributes.status = 'FINISHED'")


def _evaluations_of(runs: Sequence[RunRecord], name: str, model_id: str | None) -> list[dict[str, Any]]:
    return [
        {
            "run_id": run.id,
            "cohort": PurePath(run.params.get("data.root", "")).name,
            **_results(run.metrics),
            "marks": caveats_of(run.tags),
        }
        for run in runs
        # Version 0.1.0 recorded only the model's name.
        if run.tags.get(EVALUATED_MODEL, run.tags.get("model", "")) in (model_id, name)
    ]


def _results(metrics: Mapping[str, float]) -> dict[str, float]:
    return {key: metrics.get(key, float("nan")) for key in _RESULTS}
