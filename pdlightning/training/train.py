"""`train` and `resume`: they find the run, and hand it to the runner on rank 0."""

import os
import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING

from pdlightning import signals
from pdlightning.config.experiment import Experiment
from pdlightning.config.loading import ExperimentSource, Overrides, load_experiment
from pdlightning.distributed import broadcast, launcher_rank, process_group
from pdlightning.inference.errors import UserError
from pdlightning.methods.base import ModuleFactory
from pdlightning.storage import digest
from pdlightning.tracking.heartbeat import was_requeued
from pdlightning.tracking.logger import flush_outbox
from pdlightning.tracking.store import open_store
from pdlightning.training.finalize import RunResult
from pdlightning.training.fine_tuning import pin_starting_model
from pdlightning.training.resume import apply_resume_overrides, config_identity
from pdlightning.training.runner import RunOptions, run_experiment

if TYPE_CHECKING:
    from lightning import Callback


def train(
    experiment: ExperimentSource,
    overrides: Overrides | None = None,
    *,
    resume_key: str | None = None,
    parent: str | None = None,
    force: bool = False,
    module: ModuleFactory | None = None,
    callbacks: Sequence["Callback"] = (),
    data_states: Sequence[str] = (),
) -> RunResult:
    """Trains, scores and records an experiment.

    Args:
        experiment: A YAML file, or its settings as a mapping.
        overrides: Settings as `["key=value"]` or as a mapping.
        resume_key: A second call with the same key continues the first one's run, or returns its result.
        parent: The id of the run to file this one under.
        force: Takes over the run with that key even if it seems to be running.
        module: Called with `(experiment, data)`, it returns the LightningModule to train in place of ours.
            Its batches are `(images, labels)`, and its `forward` gives logits.
        callbacks: Lightning callbacks. Each fold and each rank gets its own copies.
        data_states: For studies and sweeps: hashes of their data at the start. Other data is refused.
    """
    options = RunOptions(resume_key, parent, force, _as_list(callbacks), data_states, module)
    return _on_rank_zero(partial(_train, load_experiment(experiment, overrides), options))


def resume(
    run: str,
    overrides: Overrides | None = None,
    *,
    force: bool = False,
    module: ModuleFactory | None = None,
    callbacks: Sequence["Callback"] = (),
) -> RunResult:
    """Continues a run from its last checkpoint. It needs only the store, the data and the user's own code.

    Args:
        run: The run's id, or its first characters.
        overrides: The settings that a resume may change, such as `data.root` and `protocol.epochs`.
        force: Takes the run over even if it seems to be running.
        module: The one that `train` was given, if any.
        callbacks: Those that `train` was given. They get their saved state back.
    """
    options = RunOptions(force=force, callbacks=_as_list(callbacks), module=module)
    return _on_rank_zero(partial(_resume, run, overrides, options))


def _as_list(callbacks: "Sequence[Callback] | Callback | None") -> list["Callback"]:
    """Lightning's Trainer also takes a single callback, or None."""
    return list(callbacks) if isinstance(callbacks, Sequence) else [callbacks] if callbacks else []


def _train(experiment: Experiment, options: RunOptions) -> RunResult:
    store = open_store()
    key = options.resume_key or _slurm_key(experiment, options.module)
    earlier = store.with_key(key) if key and (options.resume_key or was_requeued()) else None
    earlier = earlier and flush_outbox(store, earlier.id)
    experiment = pin_starting_model(store, experiment, earlier)
    return run_experiment(store, experiment, earlier, options._replace(resume_key=key))


def _resume(run: str, overrides: Overrides | None, options: RunOptions) -> RunResult:
    store = open_store(create=False)
    record = flush_outbox(store, run)
    if (run_type := record.tags.get("kind")) in ("study", "sweep"):
        raise UserError(
            f"Run {record.id} is a {run_type}. Run its `pdlightning {run_type}` command again to continue."
        )
    stored = store.config(record.id) if run_type in ("run", "folds") else None
    if not stored:
        raise UserError(
            f"Run {record.id} holds no training to resume: it is not a training run, or it ended before its "
            "settings were stored. Repeat the command that made it."
        )
    return run_experiment(store, apply_resume_overrides(stored, overrides), record, options)


def _on_rank_zero(work: Callable[[], RunResult]) -> RunResult:
    """Under torchrun or srun every rank gets here. The others serve rank 0, and return its result."""
    work = signals.stoppable()(work)
    rank_info = launcher_rank()
    if rank_info is None:
        return work()
    from pdlightning.ddp_worker import serve

    with process_group(rank_info):
        result = serve(rank_info) if rank_info.rank else broadcast(work())
    assert isinstance(result, RunResult)
    return result


def _slurm_key(experiment: Experiment, module: ModuleFactory | None) -> str | None:
    """A requeued job keeps its id, and so finds the run of each of its commands."""
    job, epochs = os.environ.get("SLURM_JOB_ID"), experiment.protocol.epochs
    # A class's or a partial's repr is the same in each process, apart from addresses.
    code = " " + digest(re.sub(r" at 0x\w+", "", repr(module))) if module else ""
    return job and f"slurm {job} {experiment.data.root} {epochs} {config_identity(experiment)}{code}"
