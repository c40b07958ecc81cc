"""Makes a run, or checks that an earlier one can go on and claims it."""

from dataclasses import dataclass, field
from typing import Any

from pdlightning.config.experiment import Experiment
from pdlightning.config.loading import load_experiment
from pdlightning.console import notice
from pdlightning.data.splits import Splits, make_splits
from pdlightning.inference.errors import UserError
from pdlightning.tracking.delivery import MODEL_ID
from pdlightning.tracking.logger import RunLogger, reopen_run
from pdlightning.tracking.store import RunRecord, Store
from pdlightning.training.changes import IDENTITY, allowed_changes, asks_for_more, identity
from pdlightning.training.description import has_child_folds, new_run
from pdlightning.training.finalize import RunResult


@dataclass
class Opened:
    experiment: Experiment
    splits: Splits
    logger: RunLogger
    changes: dict[str, Any] = field(default_factory=dict)


def open_new(store: Store, experiment: Experiment, parent: str | None, resume_key: str | None) -> Opened:
    splits = make_splits(experiment)
    _check(experiment, splits)
    return Opened(experiment, splits, new_run(store, experiment, splits, parent, resume_key))


def open_again(
    store: Store, run: RunRecord, experiment: Experiment, force: bool, splits: Splits | None = None
) -> Opened | RunResult:
    """The run's result, if it has finished and no more is asked of it."""
    stored = store.config(run.id)
    changes = allowed_changes(load_experiment(stored), experiment, run.id) if stored else {}
    if not stored and run.tags.get(IDENTITY) != identity(experiment):
        raise UserError(f"Run {run.id} has that resume key, and is another experiment. Choose another key.")
    splits = splits or _same_plan(store, run, experiment, has_split=bool(stored))
    if run.status == "FINISHED" and not asks_for_more(changes):
        notice(f"Run {run.id} has finished already.")
        return RunResult.stored(store, run)
    if "protocol.epochs" in changes and MODEL_ID in run.tags and not has_child_folds(experiment, splits):
        _check_checkpoint_is_kept(store, run)
    _check(experiment, splits)
    return Opened(experiment, splits, reopen_run(store, run.id, force), changes)


def _same_plan(store: Store, run: RunRecord, experiment: Experiment, has_split: bool) -> Splits:
    # Other methods fit from the start again, and one that follows its paper stores a split of its own.
    keeps_split = has_split and not (experiment.split.as_published and experiment.model.method != "cnn")
    splits = make_splits(experiment, store.table(run.id, "split.csv") if keeps_split else None)
    if splits.cohort.digest != run.tags["dataset_digest"]:
        raise UserError(
            f"The data in {experiment.data.root} is not that of run {run.id}: its digest is "
            f"{splits.cohort.digest}, not {run.tags['dataset_digest']}. "
            "Samples, labels or subjects have changed. "
            "Point data.root at the original, or train a new run."
        )
    return splits


def _check_checkpoint_is_kept(store: Store, run: RunRecord) -> None:
    if not store.client.list_artifacts(run.id, "checkpoints"):
        raise UserError(
            f"Run {run.id} kept only its best weights, so it can't get more epochs. "
            "Train a new run, with tracking.keep_checkpoint=true."
        )


def _check(experiment: Experiment, splits: Splits) -> None:
    if experiment.outputs.target_sensitivity and (
        len(splits.cohort.classes) > 2 or experiment.split.as_published
    ):
        raise UserError(
            "outputs.target_sensitivity needs two classes, and validation subjects (no split.as_published)."
        )
    if experiment.model.method == "cnn":
        from pdlightning.methods.cnn.method import check_network

        check_network(experiment, splits)
