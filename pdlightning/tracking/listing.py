"""`runs`: the store's runs as a table."""

from datetime import datetime

import pandas as pd

from pdlightning.caveats import caveats_of
from pdlightning.console import notice
from pdlightning.inference.errors import UserError
from pdlightning.tracking.dead_runs import close_dead_runs
from pdlightning.tracking.states import cause_of
from pdlightning.tracking.store import NoStoreError, open_store

FACTS = ["run_id", "name", "status", "started", "experiment", "parent", "marks", "cause", "metrics"]
MAIN_METRICS = ["test/samples", "test/subjects", "test/majority_baseline"]
MAIN_METRICS += [f"test/{name}{end}" for name in ("accuracy", "auroc") for end in ("", "_low", "_high")]


def runs(experiment: str | None = None, limit: int | None = None) -> pd.DataFrame:
    """Lists the runs, newest first, and closes the dead ones among them in the store.

    Each `test/…` and `best_val/…` metric has a column, and `metrics` holds all of a run's as a dict.
    `cause` says how and why an unfinished run ended.

    Args:
        experiment: Only the runs of this MLflow experiment.
        limit: Only this many of the newest.
    """
    if limit is not None and limit < 1:
        raise UserError(f"limit is {limit}. Give 1 or more, or None for all runs.")
    try:
        store = open_store(create=False)
        found = close_dead_runs(store, store.search(limit=limit, experiment=experiment))
    except NoStoreError as error:
        notice(str(error))
        found = []
    rows = [
        {
            "run_id": run.id,
            "name": run.name,
            "status": run.status,
            "started": datetime.fromtimestamp(run.started),
            "experiment": run.experiment,
            "parent": run.parent,
            "marks": caveats_of(run.tags),
            "cause": cause_of(run.status, run.tags),
            "metrics": run.metrics,
        }
        for run in found
    ]
    results = {key for run in found for key in run.metrics if key.startswith(("test/", "best_val/"))}
    columns = list(dict.fromkeys([*MAIN_METRICS, *sorted(results)]))
    metrics = pd.DataFrame([run.metrics for run in found], columns=columns, dtype=float)
    return pd.DataFrame(rows, columns=FACTS).join(metrics)
