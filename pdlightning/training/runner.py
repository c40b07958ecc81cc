"""One run of any method, from its data to its logged model."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NamedTuple

from pdlightning import signals
from pdlightning.config.experiment import Experiment
from pdlightning.config.loading import load_experiment
from pdlightning.config.methods import known_methods
from pdlightning.console import notice, printable
from pdlightning.data.splits import Splits
from pdlightning.inference.errors import UserError
from pdlightning.methods.base import Context, Details, Method, ModuleFactory
from pdlightning.methods.cross_validation import Outcome, cross_validate, join_fold_runs
from pdlightning.models.registry import load_run_predictor
from pdlightning.tracking.links import link_line, view_route
from pdlightning.tracking.logger import RunLogger, flush_outbox, reopen_run
from pdlightning.tracking.states import ending, resume_call
from pdlightning.tracking.store import MODEL_ID, NO_MODEL, RunRecord, Store, status_after
from pdlightning.training.finalize import RunResult, finalize_run
from pdlightning.training.metadata import create_run, describe_splits, has_fold_runs, log_setup
from pdlightning.training.resume import (
    allowed_changes,
    check_checkpoint_is_kept,
    is_complete,
    with_first_values,
)
from pdlightning.training.splitting import load_splits, stored_splits
from pdlightning.training.user_code import check_same_callbacks, check_same_module

if TYPE_CHECKING:
    from lightning import Callback


class RunOptions(NamedTuple):
    """The arguments of `train` and `resume` that are no part of the experiment."""

    resume_key: str | None = None
    parent: str | None = None
    force: bool = False
    callbacks: Sequence["Callback"] = ()
    data_states: Sequence[str] = ()
    module: ModuleFactory | None = None


@dataclass(frozen=True)
class _Run:
    """A run that this process has created or taken over."""

    method: Method[Any]
    splits: Splits
    logger: RunLogger
    changes: Mapping[str, Any] = field(default_factory=dict)  # the settings that this resume changes


def run_experiment(
    store: Store, experiment: Experiment, earlier: RunRecord | None, options: RunOptions
) -> RunResult:
    """Runs an experiment as a new run, or continues the `earlier` one."""
    experiment = with_first_values(store, experiment, earlier, options.parent)
    changes = allowed_changes(store, earlier, experiment) if earlier else {}
    splits = (
        stored_splits(store, earlier, experiment) if earlier else load_splits(experiment, options.data_states)
    )
    # A finished run needs no checks, but only building the user's module tells whether it is the run's.
    method = checked_method(experiment, splits, options) if options.module else None
    if earlier:
        check_same_module(earlier, method.module if method else None)
    if earlier and is_complete(earlier, changes):
        notice(f"Run {earlier.id} has finished already.")
        return RunResult.stored(store, earlier)

    method = method or checked_method(experiment, splits, options)
    if earlier and (earlier.status != "FINISHED" or "protocol.epochs" in changes):
        check_same_callbacks(earlier, method)
    with ExitStack() as until_open:
        if earlier:  # a signal between the claim and the open logger would leave the run looking dead
            until_open.enter_context(signals.deferred())
        run = _create_or_resume_run(store, method, splits, earlier, changes, options)
        notice(f"Data: {describe_splits(splits)}")
        try:
            return _execute(run, options.callbacks, until_open)[0]
        except BaseException as error:
            if not run.logger.has_finished:
                _say_how_it_ended(run.logger, error)
            raise


def _say_how_it_ended(logger: RunLogger, error: BaseException) -> None:
    line = f"Run {logger.run_id}: {ending(status_after(error), logger.tags)}."
    if logger.resume_can_help(error):
        line += f" Continue it with: {resume_call(logger.run_id, logger.tags)}"
    notice(line)


def checked_method(experiment: Experiment, splits: Splits, options: RunOptions | None = None) -> Method[Any]:
    """Returns the experiment's Method, or raises the mistakes that can be found before a run exists."""
    cohort, method = splits.cohort, experiment.method(experiment, splits.cohort)
    if cohort.form not in method.inputs:
        others = [name for name, other in known_methods().items() if cohort.form in other.inputs]
        raise UserError(
            f"{cohort.table['path'].iloc[0]} is {cohort.form}, and model.method={method.name} needs "
            f"{' or '.join(map(str, method.inputs))}. Check data.root, or set model.method to "
            f"{' or '.join(others)}."
        )
    if experiment.outputs.target_sensitivity and (len(cohort.classes) > 2 or experiment.split.as_published):
        raise UserError(
            "outputs.target_sensitivity needs two classes, and validation subjects (no split.as_published)."
        )
    method.check_config(experiment)
    if options and (options.module is not None or options.callbacks):
        method.use_code(options.module, options.callbacks, splits)
    method.check(splits)
    return method


def _create_or_resume_run(
    store: Store,
    method: Method[Any],
    splits: Splits,
    earlier: RunRecord | None,
    changes: Mapping[str, Any],
    options: RunOptions,
    scheduled: bool = False,
) -> _Run:
    if earlier is None:
        logger = create_run(store, method, splits, options.parent, options.resume_key, scheduled)
        return _Run(method, splits, logger)
    if "protocol.epochs" in changes:
        check_checkpoint_is_kept(store, earlier)
    return _Run(method, splits, reopen_run(store, earlier, options.force), changes)


def _execute(
    run: _Run, callbacks: Sequence["Callback"], until_open: ExitStack | None = None
) -> tuple[RunResult, Outcome]:
    """Logs the setup, fits and scores the folds, and records the results."""
    method, splits, logger, experiment = run.method, run.splits, run.logger, run.method.experiment
    logger.upload_seconds = experiment.tracking.upload_seconds
    with logger:
        if until_open:
            until_open.close()
        log_setup(logger, method, splits, run.changes)
        finished, pending = _open_fold_runs(run) if has_fold_runs(method, splits) else ([], [])
        if logger.run.status != "SCHEDULED":
            logger.flush()  # so that a run whose id has been shown can be resumed from anywhere
        notice(f"Run {logger.run_id}: {printable(logger.run.name)}")
        if not logger.run.parent:
            notice(link_line(logger.store, "Its experiment", view_route(logger.run.experiment_id)))

        if finished or pending:
            outcome = join_fold_runs(_fold_outcomes(logger, finished, pending, callbacks))
        else:
            outcome = cross_validate(method, splits.folds, _context(run, callbacks))

        # `register` checks the model against predictions that this very model made.
        has_own_predictions = len(splits.folds) == 1 and (method.trains_by_epochs or experiment.outputs.test)
        examples = None if has_own_predictions else splits.cohort.table
        result = finalize_run(logger, outcome, splits.cohort.classes, experiment.outputs, examples)
        if not experiment.tracking.keep_checkpoint and NO_MODEL not in logger.tags:
            logger.discard_checkpoint()
    return result, outcome


def _context(run: _Run, callbacks: Sequence["Callback"]) -> Context:
    if not run.method.trains_by_epochs:
        return Context()
    return Context(run.logger, None if run.logger.is_new else run.logger.fetch_checkpoint(), callbacks)


def _open_fold_runs(parent: _Run) -> tuple[list[Outcome], list[_Run]]:
    """Returns the finished folds and the others. The store is read here, so no later outage stops them."""
    store, parent_id = parent.logger.store, parent.logger.run_id
    finished, pending = [], []
    for index, fold in enumerate(parent.splits.folds):
        experiment = _fold_experiment(parent, index)
        # Whoever holds the parent holds its folds.
        options = RunOptions(f"{parent_id} fold {index}", parent_id, force=True)
        earlier = store.with_key(str(options.resume_key))
        earlier = earlier and flush_outbox(store, earlier.id)
        changes = allowed_changes(store, earlier, experiment) if earlier else {}
        if earlier and is_complete(earlier, changes):
            finished.append(_stored_outcome(store, earlier))
        else:
            method = experiment.method(experiment, parent.splits.cohort)
            method.module, method.callbacks = parent.method.module, parent.method.callbacks
            splits = replace(parent.splits, folds=[fold])
            pending.append(_create_or_resume_run(store, method, splits, earlier, changes, options, True))
            parent.logger.adopt(pending[-1].logger)
    return finished, pending


def _stored_outcome(store: Store, run: RunRecord) -> Outcome:
    test, val = (store.table(run.id, f"predictions/{part}.csv") for part in ("test", "val"))
    if NO_MODEL in run.tags and MODEL_ID not in run.tags:
        return Outcome(None, test, val, Details(tags={NO_MODEL: run.tags[NO_MODEL]}))
    return Outcome(load_run_predictor(store, run.id), test, val)


def _fold_experiment(parent: _Run, index: int) -> Experiment:
    whole, fold = parent.method.experiment, parent.splits.folds[index]
    name = f"repeat {fold.repeat} fold {fold.fold}" if whole.split.repeats > 1 else f"fold {index}"
    settings = whole.given_settings()
    settings["tracking"] |= {"name": name, "tags": {}}
    return load_experiment(settings, {"split.only": index, "outputs.umap": whole.outputs.umap and index == 0})


def _fold_outcomes(
    parent: RunLogger, finished: list[Outcome], pending: list[_Run], callbacks: Sequence["Callback"]
) -> Iterator[Outcome]:
    total = len(finished) + len(pending)
    parent.log_progress(len(finished), total, "fold")
    while finished:
        yield finished.pop()  # so that a network that is no part of the model is freed
    for done, run in enumerate(pending, total - len(pending) + 1):
        yield _execute(run, copy.deepcopy(callbacks))[1]  # no fold inherits another's state
        parent.log_progress(done, total, "fold")
