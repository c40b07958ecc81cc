"""Carries out a run that has been opened: its method, or for a network each of its folds."""

from dataclasses import replace
from importlib import import_module
from typing import TYPE_CHECKING

import pandas as pd

from pdlightning.config.loading import load_experiment
from pdlightning.console import notice
from pdlightning.inference.fusion import FusionPredictor
from pdlightning.methods.outcome import Outcome
from pdlightning.models.registry import load_run_predictor
from pdlightning.signals import Pruned
from pdlightning.tracking.logger import flush_outbox
from pdlightning.training.description import describe, has_child_folds, new_run
from pdlightning.training.finalize import RunResult, finalize_run
from pdlightning.training.resume import Opened, open_again

if TYPE_CHECKING:
    from pdlightning.methods.cnn.trainer import OnEpoch


def execute(opened: Opened, on_epoch: "OnEpoch | None" = None) -> tuple[RunResult, Outcome]:
    experiment, splits, logger = opened.experiment, opened.splits, opened.logger
    logger.upload_seconds = experiment.tracking.upload_seconds
    with logger:
        _log_resume(opened)
        describe(logger, experiment, splits)
        folds = _open_folds(opened) if has_child_folds(experiment, splits) else None
        if logger.run.status != "SCHEDULED":
            logger.flush()  # so that a run whose id has been shown can be resumed from anywhere
        notice(f"Run {logger.run_id}: {logger.run.name}")
        try:
            outcome = _join_folds(folds) if folds else _fit(opened, on_epoch)
        except Pruned as error:
            pruned = error
            logger.set_tags({"pruned": True})
            logger.discard_checkpoint()
        else:
            examples = None if _made_the_predictions(opened, outcome) else splits.cohort.table
            result = finalize_run(
                logger, outcome, splits.cohort.classes, outputs=experiment.outputs, examples=examples
            )
            if not experiment.tracking.keep_checkpoint:
                logger.discard_checkpoint()
            return result, outcome
    raise pruned


def _fit(opened: Opened, on_epoch: "OnEpoch | None") -> Outcome:
    method = opened.experiment.model.method
    if method != "cnn":
        return import_module(f"pdlightning.methods.{method}").fit(opened.experiment, opened.splits)
    from pdlightning.methods.cnn.method import fit_network

    return fit_network(opened.experiment, opened.splits, opened.logger, on_epoch)


def _made_the_predictions(opened: Opened, outcome: Outcome) -> bool:
    """Whether the run's predictions are those of the model that it logs, and not of folds' models."""
    has_own_rows = opened.experiment.model.method == "cnn" or (
        outcome.test is not None and outcome.split is None
    )
    return len(opened.splits.folds) == 1 and has_own_rows


def _log_resume(opened: Opened) -> None:
    logger = opened.logger
    if not logger.is_new:
        count = int(logger.tags.get("resumes", 0)) + 1
        logger.set_tags({"resumes": count})
        logger.log_params({f"resume.{count}.{key}": value for key, value in opened.changes.items()})


def _open_folds(parent: Opened) -> list[Opened | Outcome]:
    """All that the folds need from the store happens here, so that a later outage can't stop them."""
    store, parent_id = parent.logger.store, parent.logger.run_id
    folds: list[Opened | Outcome] = []
    for index, fold in enumerate(parent.splits.folds):
        changes = {"split.only": index, "outputs.umap": parent.experiment.outputs.umap and index == 0}
        name = (
            f"repeat {fold.repeat} fold {fold.fold}"
            if parent.experiment.split.repeats > 1
            else f"fold {index}"
        )
        settings = parent.experiment.settings()
        settings["tracking"] |= {"name": name, "tags": {}}
        experiment, splits = load_experiment(settings, changes), replace(parent.splits, folds=[fold])
        key = f"{parent_id} fold {index}"
        if earlier := store.with_key(key):
            # Whoever holds the parent holds its folds.
            child = open_again(store, flush_outbox(store, earlier.id), experiment, force=True, splits=splits)
            folds.append(child if isinstance(child, Opened) else _stored_outcome(parent, child.run_id))
        else:
            folds.append(
                Opened(experiment, splits, new_run(store, experiment, splits, parent_id, key, scheduled=True))
            )
    return folds


def _stored_outcome(parent: Opened, run_id: str) -> Outcome:
    store = parent.logger.store
    test, val = (store.table(run_id, f"predictions/{part}.csv") for part in ("test", "val"))
    return Outcome(load_run_predictor(store, run_id), test, val, "")


def _join_folds(folds: list[Opened | Outcome]) -> Outcome:
    outcomes = []
    while folds:
        fold = folds.pop(0)
        outcome = execute(fold)[1] if isinstance(fold, Opened) else fold
        assert outcome.val is not None
        # One repeat's networks are enough for the model, and the rest would only fill memory.
        is_member = outcome.val["repeat"].iloc[0] == 0
        outcomes.append(replace(outcome, figures={}, predictor=outcome.predictor if is_member else None))
    members = [outcome.predictor for outcome in outcomes if outcome.predictor]

    def stacked(tables: list[pd.DataFrame | None]) -> pd.DataFrame | None:
        if any(table is None for table in tables):
            return None
        joined = pd.concat(tables, ignore_index=True)
        return joined.loc[:, ~joined.columns.str.startswith("calibrated_")]

    model = (
        f"the soft vote of the first repeat's {len(members)} folds" if len(members) > 1 else "the first one's"
    )
    return Outcome(
        FusionPredictor(members, "soft") if len(members) > 1 else members[0],
        stacked([outcome.test for outcome in outcomes]),
        stacked([outcome.val for outcome in outcomes]),
        f"A network was trained on each of {len(outcomes)} splits, and the metrics are those of their own "
        f"test subjects. The model is {model}.",
    )
