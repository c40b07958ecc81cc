"""Makes a run, or checks that an earlier one can go on and claims it."""

from dataclasses import dataclass, field
from typing import Any

from pdlightning.config.experiment import Experiment
from pdlightning.config.loading import load_experiment
from pdlightning.console import notice
from pdlightning.data.plan import Plan, make_plan
from pdlightning.inference.errors import UserError
from pdlightning.tracking.delivery import MODEL_ID
from pdlightning.tracking.recorder import Recorder, reopen_run
from pdlightning.tracking.store import RunRecord, Store
from pdlightning.training.changes import IDENTITY, allowed_changes, asks_for_more, identity
from pdlightning.training.conclude import Result
from pdlightning.training.description import has_child_folds, new_run


@dataclass
class Opened:
    experiment: Experiment
    plan: Plan
    recorder: Recorder
    changes: dict[str, Any] = field(default_factory=dict)


def open_new(store: Store, experiment: Experiment, parent: str | None, resume_key: str | None) -> Opened:
    plan = make_plan(experiment)
    _check(experiment, plan)
    return Opened(experiment, plan, new_run(store, experiment, plan, parent, resume_key))


def open_again(
    store: Store, run: RunRecord, experiment: Experiment, force: bool, plan: Plan | None = None
) -> Opened | Result:
    """The run's result, if it has finished and no more is asked of it."""
    stored = store.config(run.id)
    changes = allowed_changes(load_experiment(stored), experiment, run.id) if stored else {}
    if not stored and run.tags.get(IDENTITY) != identity(experiment):
        raise UserError(f"Run {run.id} has that resume key, and is another experiment. Choose another key.")
    plan = plan or _same_plan(store, run, experiment, has_split=bool(stored))
    if run.status == "FINISHED" and not asks_for_more(changes):
        notice(f"Run {run.id} has finished already.")
        return Result.stored(store, run)
    if "protocol.epochs" in changes and MODEL_ID in run.tags and not has_child_folds(experiment, plan):
        _check_checkpoint_is_kept(store, run)
    _check(experiment, plan)
    return Opened(experiment, plan, reopen_run(store, run.id, force), changes)


def _same_plan(store: Store, run: RunRecord, experiment: Experiment, has_split: bool) -> Plan:
    # Other methods fit from the start again, and one that follows its paper stores a split of its own.
    keeps_split = has_split and not (experiment.split.as_published and experiment.model.method != "cnn")
    plan = make_plan(experiment, store.table(run.id, "split.csv") if keeps_split else None)
    if plan.cohort.digest != run.tags["dataset_digest"]:
        raise UserError(
            f"The data in {experiment.data.root} is not that of run {run.id}: its digest is "
            f"{plan.cohort.digest}, not {run.tags['dataset_digest']}. "
            "Samples, labels or subjects have changed. "
            "Point data.root at the original, or train a new run."
        )
    return plan


def _check_checkpoint_is_kept(store: Store, run: RunRecord) -> None:
    if not store.client.list_artifacts(run.id, "checkpoints"):
        raise UserError(
            f"Run {run.id} kept only its best weights, so it can't get more epochs. "
            "Train a new run, with tracking.keep_checkpoint=true."
        )


def _check(experiment: Experiment, plan: Plan) -> None:
    if experiment.outputs.target_sensitivity and (
        len(plan.cohort.classes) > 2 or experiment.split.as_published
    ):
        raise UserError(
            "outputs.target_sensitivity needs two classes, and validation subjects (no split.as_published)."
        )
    if experiment.model.method == "cnn":
        from pdlightning.training.network import check_network

        check_network(experiment, plan)
