"""`train` and `resume`: one run of any method."""

import os
from collections.abc import Callable
from typing import TYPE_CHECKING

from pdlightning import signals
from pdlightning.config.experiment import Experiment
from pdlightning.config.loading import ExperimentSource, Overrides, load_experiment
from pdlightning.console import notice
from pdlightning.distributed import broadcast, joined, launcher_rank
from pdlightning.inference.errors import UserError
from pdlightning.tracking.heartbeat import was_requeued
from pdlightning.tracking.logger import flush_outbox
from pdlightning.tracking.store import open_store
from pdlightning.training.changes import identity, overridden
from pdlightning.training.description import data_in_words
from pdlightning.training.execution import execute
from pdlightning.training.finalize import RunResult
from pdlightning.training.resume import Opened, open_again, open_new

if TYPE_CHECKING:
    from pdlightning.methods.cnn.trainer import OnEpoch


def train(
    experiment: ExperimentSource,
    overrides: Overrides | None = None,
    *,
    resume_key: str | None = None,
    parent: str | None = None,
    force: bool = False,
    on_epoch: "OnEpoch | None" = None,
) -> RunResult:
    """Trains, scores and records an experiment: a YAML file or a mapping, with `key=value` overrides.

    A second call with the same `resume_key` continues the first one's run, or returns its result.
    """
    settings = load_experiment(experiment, overrides)

    def open_run() -> Opened | RunResult:
        store = open_store()
        key = resume_key or _slurm_key(settings)
        if key and (resume_key or was_requeued()) and (earlier := store.with_key(key)):
            return open_again(store, flush_outbox(store, earlier.id), settings, force)
        return open_new(store, settings, parent, key)

    return _on_rank_zero(open_run, on_epoch)


def resume(run: str, overrides: Overrides | None = None, *, force: bool = False) -> RunResult:
    """Continues a run from its last checkpoint. It needs only the store and the data."""

    def open_run() -> Opened | RunResult:
        store = open_store(create=False)
        record = flush_outbox(store, run)
        if (kind := record.tags.get("kind")) in ("study", "sweep"):
            raise UserError(
                f"Run {record.id} is a {kind}. Run its `pdlightning {kind}` command again to continue."
            )
        stored = store.config(record.id) if kind in ("run", "folds") else None
        if not stored:
            raise UserError(f"Run {record.id} holds no training to resume. Start it again as you first did.")
        return open_again(store, record, overridden(stored, overrides), force)

    return _on_rank_zero(open_run, None)


def _on_rank_zero(open_run: Callable[[], Opened | RunResult], on_epoch: "OnEpoch | None") -> RunResult:
    """Under torchrun or srun every rank gets here. The others serve rank 0, and return its result."""
    place = launcher_rank()
    if place is None:
        return _lead(open_run, on_epoch)
    from pdlightning.methods.cnn.ddp_worker import follow

    with joined(place):
        result = follow(place) if place.rank else broadcast(_lead(open_run, on_epoch))
    assert isinstance(result, RunResult)
    return result


def _lead(open_run: Callable[[], Opened | RunResult], on_epoch: "OnEpoch | None") -> RunResult:
    with signals.stoppable():
        opened = open_run()
        if isinstance(opened, RunResult):
            return opened
        run_id = opened.logger.run_id
        notice(f"Data: {data_in_words(opened.splits)}")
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
