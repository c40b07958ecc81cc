"""Each experiment's saved view in MLflow's UI: the best run first, with what tells how sure that is."""

import json
import time
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from typing import Any

from pdlightning.caveats import CAVEATS_TAG
from pdlightning.tracking.links import VIEW, unfinished_route, view_route
from pdlightning.tracking.notes import NOTE
from pdlightning.tracking.states import FOLD, caveats_line
from pdlightning.tracking.store import FORMAT_TAG, RunRecord, Store

VIEW_TAG = f"mlflow.sharedViewState.{VIEW}"
_MOST_SETTINGS = 8
_MOST_OWN_METRICS = 16
_CURVES = ("val/auroc", "val/ece", "train/auroc", "train/ece")
_FIRST_SETTINGS = ("model.method", "model.backbone", "data.task", "data.kind", "protocol.base")
# They don't change a result, or the caveats or the dataset's column tell them.
_NO_SETTINGS = (
    *("tracking.", "trainer.", "outputs.", "resume.", "changed.", "fusion.members", "format"),
    *("control", "split.as_published", "split.only", "data.root", "data.labels"),
)


def save_view(
    store: Store, experiment_id: str, settings: Collection[str] = (), renew: bool = True, newest: int = 50
) -> None:
    """Saves the view for the experiment's runs as they are now, unless a user has saved changes to it.

    `settings` get a column even if they don't vary yet. Without `renew`, an existing view stays.
    It is chosen from the `newest` runs only, since every run waits for this as it ends.
    """
    experiment = store.client.get_experiment(experiment_id)
    saved = _saved(experiment.tags)
    if saved and (not renew or saved.get("updatedAt") != saved.get("createdAt")):
        return
    runs = store.search(limit=newest, experiment=experiment.name)
    for run in runs:  # those of earlier versions lack the tag
        line = caveats_line(run.status, run.tags)
        if FORMAT_TAG in run.tags and run.status == "FINISHED" and line != run.tags.get(CAVEATS_TAG, ""):
            store.client.set_tags(run.id, {CAVEATS_TAG: line})
    if (state := json.dumps(view_state(runs, settings))) != saved.get("state"):
        now = int(time.time() * 1000)
        view = {"name": "Results", "createdAt": now, "updatedAt": now, "state": state}
        store.client.set_experiment_tag(experiment_id, VIEW_TAG, json.dumps(view))
    if NOTE not in experiment.tags:
        note = f"[Results, best first]({view_route(experiment_id)})"
        note += f" · [Unfinished runs]({unfinished_route(experiment_id)})"
        store.client.set_experiment_tag(experiment_id, NOTE, note)


def view_state(runs: Sequence[RunRecord], settings: Collection[str] = ()) -> dict[str, Any]:
    """Returns the UI's state. Sorting lists every child, whereas a view can't expand nested ones."""
    scored = [run for run in runs if "test/accuracy" in run.metrics]
    main = "auroc" if all("test/auroc" in run.metrics for run in scored) else "balanced_accuracy"
    # A lucky fold, with its few subjects, must not head the list.
    order = f"test/{main}" + "_low" * any(FOLD in run.tags for run in runs)
    validation = [f"best_val/{main}"] if any(f"best_val/{main}" in run.metrics for run in runs) else []
    order = validation[0] if validation and not scored else order
    first = [*_with_bounds(main), "test/subjects", *_with_bounds("accuracy"), "test/majority_baseline"]
    more = [
        "test/samples",
        *_with_bounds("auroc"),
        "test/recall",
        "test/specificity",
        "test/ece",
        *validation,
    ]
    columns = [("metrics", key) for key in (first if scored else [order, *first])]
    if not any("kind" in run.tags for run in runs):  # a user's own script logged them
        keys = sorted({key for run in runs for key in run.metrics}, key=lambda key: ("train" in key, key))
        columns += [("metrics", key) for key in keys[:_MOST_OWN_METRICS]]
    columns += [("params", key) for key in varied_settings(runs, settings)]
    columns += [("metrics", key) for key in more]

    # The date's column is left with room for the icon of the status.
    widths = {_column("attributes", "Run Name"): 310, "runDateAndNestInfo": 44}
    widths[_column("tags", CAVEATS_TAG)] = 230
    widths |= {
        _column(group, key): min(220, 7 * len(key) + 24 + 16 * (key == order)) for group, key in columns
    }
    widths |= {_column("attributes", "Dataset"): 240, _column("attributes", "Models"): 200, "duration": 80}
    charts = [
        {"uuid": key, "type": "LINE", "metricKey": key, "metricSectionId": VIEW, "isGenerated": False}
        | {"xAxisKey": "step", "scaleType": "linear", "lineSmoothness": 0}
        for key in _CURVES
    ]
    return {
        "orderByKey": _column("metrics", order),
        "orderByAsc": False,
        "selectedColumns": [column for column in widths if "`" in column][1:],
        "columnOrder": list(widths),
        "columnWidths": widths,
        "runsHiddenMode": "FIRST_20_RUNS",
        "compareRunCharts": charts,
        "compareRunSections": [{"uuid": VIEW, "name": "By epoch", "display": True, "columns": 2}],
        "isAccordionReordered": True,
    }


def varied_settings(runs: Sequence[RunRecord], wanted: Collection[str] = ()) -> list[str]:
    """Returns the params in which the runs differ most, after those that a study or sweep varies."""
    values = defaultdict[str, Counter[str]](Counter)
    of_grids = list(wanted)
    for run in runs:
        for key, value in run.params.items():
            values[key][value] += 1
        with suppress(ValueError, TypeError):
            of_grids += json.loads(run.tags.get("cell_values", "{}"))
    varied = sorted(
        (key for key, counts in values.items() if len(counts) > 1),
        key=lambda key: (key not in _FIRST_SETTINGS, max(values[key].values()) - values[key].total(), key),
    )
    keys = [key for key in of_grids if key in wanted or key in varied] + varied
    return [key for key in dict.fromkeys(keys) if not key.startswith(_NO_SETTINGS)][:_MOST_SETTINGS]


def _saved(tags: Mapping[str, str]) -> dict[str, Any]:
    with suppress(ValueError, TypeError):
        return dict(json.loads(tags.get(VIEW_TAG, "")))
    return {}


def _with_bounds(metric: str) -> list[str]:
    return [f"test/{metric}{end}" for end in ("", "_low", "_high")]


def _column(group: str, key: str) -> str:
    return f"{group}.`{key}`"
