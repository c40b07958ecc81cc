"""What studies and sweeps share: the checks before they start, their workers, and their parent run."""

import json
import math
import sys
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass
from functools import partial
from statistics import fmean
from typing import Any

import yaml
from filelock import FileLock

from pdlightning.cache import cache_folder
from pdlightning.config.experiment import Experiment
from pdlightning.config.loading import flatten
from pdlightning.config.study import ManyRuns
from pdlightning.console import notice
from pdlightning.data.splits import make_splits
from pdlightning.inference.errors import UserError
from pdlightning.storage import digest
from pdlightning.studies.executors.jobs import Job, Workers
from pdlightning.studies.executors.local import LocalWorkers
from pdlightning.studies.executors.placement import place
from pdlightning.studies.executors.tasks import check_on_worker
from pdlightning.tracking.connection import StoreError
from pdlightning.tracking.logger import RunLogger, flush_outbox, reopen_run, start_run
from pdlightning.tracking.store import RunRecord, Store
from pdlightning.training.resume import config_identity

UNDELIVERED = "The store doesn't have its result. Run `pdlightning sync` where it ran."
_SECONDS_OF_PATIENCE = 3600


@dataclass(frozen=True)
class DataCheck:
    key: str  # changes with the samples, their labels or their split
    tags: dict[str, str]


def identity(experiment: Experiment) -> str:
    """What decides a run's result. A resume may add epochs, but a cell with more is another cell."""
    return digest(config_identity(experiment), experiment.protocol.epochs)


def check_data(experiments: Sequence[Experiment]) -> DataCheck:
    """Reads and splits the data once for each way in which the runs use it."""
    if any(experiment.trainer.num_nodes > 1 for experiment in experiments):
        raise UserError(
            "trainer.num_nodes must be 1 here. To spread the runs over machines, set ray=ADDRESS."
        )
    uses = {(one.data, one.split, one.model.method, one.control): one for one in experiments}
    plans = [make_splits(experiment) for experiment in uses.values()]
    tags = {
        "phantom": any(splits.cohort.phantom for splits in plans),
        "as_published": any(experiment.split.as_published for experiment in experiments),
    }
    key = digest(sorted({(splits.cohort.digest, splits.digest) for splits in plans}))
    return DataCheck(key, {name: json.dumps(bool(value)) for name, value in tags.items()})


@contextmanager
def start_workers(
    settings: ManyRuns, experiments: Sequence[Experiment], runs: int, store: Store
) -> Iterator[Workers]:
    """Checks what only a worker can, because that takes torch, and then gives the workers."""
    asked = None if settings.workers == "auto" else settings.workers
    if settings.ray and store.embedded:
        raise UserError("Ray's workers can't reach ./mlruns. Set MLFLOW_TRACKING_URI to the team server.")
    with LocalWorkers([{}]) as scout:
        (found,) = scout.run([Job("checks", partial(check_on_worker, experiments))])
    if found.error:
        raise UserError(found.error)
    if settings.ray:
        from pdlightning.studies.executors.ray_cluster import RayWorkers

        # Ray prints its warnings among the results.
        with redirect_stdout(sys.stderr), RayWorkers(settings.ray, experiments, asked) as cluster:
            yield cluster
    else:
        with LocalWorkers(place(found.value, experiments, runs, asked)) as local:
            yield local


@contextmanager
def parent_run(
    store: Store, kind: str, key: str, settings: ManyRuns, experiments: Sequence[Experiment], force: bool
) -> Iterator[RunLogger]:
    first, each = experiments[0], [flatten(experiment.settings()) for experiment in experiments]
    shared = {name: value for name, value in each[0].items() if all(one.get(name) == value for one in each)}
    name, tags = first.tracking.name or settings.name, first.tracking.tags | {"kind": kind}
    # The same command, started twice at once, must not make two parents.
    with FileLock(cache_folder("locks") / "parent-run"):
        if found := store.with_key(key):
            logger = reopen_run(store, flush_outbox(store, found.id), force=force)
        else:
            logger = start_run(
                store, first.tracking.experiment, name, params=shared, tags=tags, resume_key=key
            )
    notice(f"{'Continuing' if found else 'Starting'} the {kind} {settings.name}, run {logger.run_id}.")
    try:
        with logger:
            written = settings.model_dump(mode="json", exclude_defaults=True)
            logger.log_text(f"{kind}.yaml", yaml.safe_dump(written, sort_keys=False, allow_unicode=True))
            yield logger
    except (SystemExit, KeyboardInterrupt):
        notice(f"The {kind} was stopped. Run the same command again to continue it.")
        raise


def wait_for_store(store: Store) -> None:
    """A run can't start without the store, so an outage would otherwise fail all that are still to come."""
    for attempt in range(_SECONDS_OF_PATIENCE):
        try:
            return store.check_reachable()
        except StoreError as error:
            if attempt == 0:
                notice(f"{error} Waiting for it; runs that have started go on.")
        time.sleep(1)
    store.check_reachable()


def settled(store: Store, run: RunRecord) -> RunRecord:
    """A run that ended during an outage may still have its result in this folder."""
    return run if run.status == "FINISHED" else flush_outbox(store, run.id)


def filed_as(name: str, tags: Mapping[str, str]) -> dict[str, Any]:
    """The overrides that name and tag a child."""
    return {"tracking.name": name, "tracking.tags": dict(tags)}


def claim(settings: ManyRuns, parent_id: str, name: str, force: bool) -> dict[str, Any]:
    """The arguments with which `train` makes this child, or finds it again."""
    # On a cluster, a dead worker's heartbeat is still fresh when the next one takes over.
    return {
        "resume_key": child_key(parent_id, name),
        "parent": parent_id,
        "force": force or bool(settings.ray),
    }


def child_key(parent_id: str, name: str) -> str:
    return f"{parent_id}/{name}"


def final_metrics(runs: Iterable[RunRecord]) -> dict[str, float]:
    """The mean of the runs' results. One run's interval says nothing about a mean, so several have none."""
    each = [run.metrics for run in runs]
    names = [name for name in each[0] if name.startswith(("test/", "best_val/"))]
    if len(each) > 1:
        names = [name for name in names if not name.endswith(("_low", "_high"))]
    return {name: fmean(metrics.get(name, math.nan) for metrics in each) for name in sorted(names)}
