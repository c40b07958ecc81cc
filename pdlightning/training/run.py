"""`train` and `resume`: one run of any method."""

import os
from collections.abc import Callable
from typing import TYPE_CHECKING

from pdlightning.config.experiment import Experiment
from pdlightning.config.loading import ExperimentSource, Overrides, load_experiment
from pdlightning.console import notice
from pdlightning.inference.errors import UserError
from pdlightning.tracking.liveness import was_requeued
from pdlightning.tracking.recorder import settle
from pdlightning.tracking.store import open_store
from pdlightning.training import signals
from pdlightning.training.changes import identity, overridden
from pdlightning.training.conclude import Result
from pdlightning.training.description import data_in_words
from pdlightning.training.execution import execute
from pdlightning.training.opening import Opened, open_again, open_new
from pdlightning.training.ranks import broadcast, joined, launcher_place

if TYPE_CHECKING:
    from pdlightning.training.trainer import OnEpoch


def train(
    experiment: ExperimentSource,
    overrides: Overrides | None = None,
    *,
    resume_key: str | None = None,
    parent: str | None = None,
    force: bool = False,
    on_epoch: "OnEpoch | None" = None,
) -> Result:
    """Trains, scores and records an experiment: a YAML file or a mapping, with `key=value` overrides.

    A second call with the same `resume_key` continues the first one's run, or returns its result.
    """
    settings = load_experiment(experiment, overrides)

    def open_run() -> Opened | Result:
        store = open_store()
        key = resume_key or _slurm_key(settings)
        if key and (resume_key or was_requeued()) and (earlier := store.with_key(key)):
            return open_again(store, settle(store, earlier.id), settings, force)
        return open_new(store, settings, parent, key)

    return _on_rank_zero(open_run, on_epoch)


def resume(run: str, overrides: Overrides | None = None, *, force: bool = False) -> Result:
    """Continues a run from its last checkpoint. It needs only the store and the data."""

    def open_run() -> Opened | Result:
        store = open_store(create=False)
        record = settle(store, run)
        if (kind := record.tags.get("kind")) in ("study", "sweep"):
            raise UserError(
                f"Run {record.id} is a {kind}. Run its `pdlightning {kind}` command again to continue."
            )
        stored = store.config(record.id) if kind in ("run", "folds") else None
        if not stored:
            raise UserError(f"Run {record.id} holds no training to resume. Start it again as you first did.")
        return open_again(store, record, overridden(stored, overrides), force)

    return _on_rank_zero(open_run, None)


def _on_rank_zero(open_run: Callable[[], Opened | Result], on_epoch: "OnEpoch | None") -> Result:
    """Under torchrun or srun every rank gets here. The others serve rank 0, and return its result."""
    place = launcher_place()
    if place is None:
        return _lead(open_run, on_epoch)
    from pdlightning.training.follower import follow

    with joined(place):
        result = follow(place) if place.rank else broadcast(_lead(open_run, on_epoch))
    assert isinstance(result, Result)
    return result


def _lead(open_run: Callable[[], Opened | Result], on_epoch: "OnEpoch | None") -> Result:
    with signals.stoppable():
        opened = open_run()
        if isinstance(opened, Result):
            return opened
        run_id = opened.recorder.run_id
        notice(f"Data: {data_in_words(opened.plan)}")
        try:
            return execute(opened, on_epoch)[0]
        except signals.Pruned:
            raise
        except BaseException:
            notice(f"Run {run_id} stopped early. Continue it with: pdlightning resume {run_id}")
            raise


def _slurm_key(experiment: Experiment) -> str | None:
    """A requeued job keeps its id, and so finds the run of each of its commands."""
    job = os.environ.get("SLURM_JOB_ID")
    return job and f"slurm {job} {experiment.data.root} {experiment.protocol.epochs} {identity(experiment)}"
