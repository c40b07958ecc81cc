"""External validation: a stored model, scored on another labelled cohort as a run of its own."""

from pathlib import Path

import pandas as pd

from pdlightning.config.loading import Overrides, load_experiment
from pdlightning.config.methods import input_forms
from pdlightning.console import notice
from pdlightning.data.classes import matching_class
from pdlightning.data.cohort import load_cohort, select
from pdlightning.data.subgroups import subgroup_columns
from pdlightning.evaluation.predictions import with_threshold
from pdlightning.inference.errors import UserError
from pdlightning.methods.cross_validation import Outcome
from pdlightning.models.predict import predict_files
from pdlightning.models.registry import find_model
from pdlightning.tracking.logger import start_run
from pdlightning.tracking.store import open_store
from pdlightning.training.finalize import RunResult, finalize_run
from pdlightning.training.known_subjects import seen_subjects
from pdlightning.training.metadata import cohort_tags


def evaluate(
    reference: str,
    root: Path,
    overrides: Overrides | None = None,
    *,
    training_data: Path | None = None,
    unrelated_ids: bool = False,
) -> RunResult:
    """Scores a stored model on the subjects under `root` that it hasn't seen, as a new run.

    Args:
        reference: The model, as NAME@ALIAS, NAME/VERSION, a model URI or a run.
        root: The labelled cohort's folder.
        overrides: `data.` settings for that cohort, and `tracking.` settings for the run.
        training_data: Where the model's training data is now, if not in its run's `data.root`.
        unrelated_ids: The two cohorts number their people independently, so equal IDs mean nothing.
    """
    stored = find_model(reference)
    if stored.run_id is None:
        raise UserError(
            f"{reference} is not in the store, so what it was trained on is unknown. Name it or its run."
        )
    store, model = open_store(), stored.load()
    source = store.run(stored.run_id)
    trained_on = store.config(source.id).get("data", {})
    defaults = {"data.root": root, "tracking.experiment": source.experiment, "data.task": "all"}
    experiment = load_experiment(defaults, overrides)
    whole = load_cohort(experiment.data, input_forms(source.tags))
    seen = seen_subjects(store, source, whole, training_data, not unrelated_ids)
    if not seen.checked and not unrelated_ids:
        notice(
            "The model's training data is not at hand, or only in part, so other scans of its subjects can't "
            "be recognised. The result is marked as unchecked. Name that data's folder with --training-data."
        )
    unseen = ~whole.table["subject"].isin(seen.pairs["subject"])
    new = _kept(whole.table, unseen, "the model was trained or tuned on a sample of theirs")
    cohort = select(whole, experiment.data)
    rows = cohort.table[cohort.table["sample"].isin(new["sample"])]
    if kind := trained_on.get("kind"):
        rows = _kept(rows, rows["kind"].isin([kind, ""]), f"the model reads {kind} drawings")
    labels = rows["label"].map({name: matching_class(name, model.classes) for name in cohort.classes})
    rows = _kept(rows.assign(label=labels), labels.notna(), f"their class is none of {model.classes}")
    if rows.empty:
        remedy = " If its IDs only happen to equal those of the training data, add --unrelated-ids."
        raise UserError(
            f"{root} has no subject that the model hasn't seen, in a class that it knows."
            + remedy * (not unrelated_ids and not unseen.all())
        )

    answers = predict_files(model, [Path(path) for path in rows["path"]]).set_axis(rows.index)
    if (failed := answers[answers["error"] != ""]).size:
        first = f"{failed['path'].iloc[0]}: {failed['error'].iloc[0]}"
        if len(failed) == len(rows):
            raise UserError(f"The model can read none of the samples. {first}.")
        rows = _kept(rows, answers["error"] == "", f"the model can't read them, such as {first}")
    answers = answers.loc[rows.index].drop(columns=["path", "model", "error"])
    table = rows[["sample", "subject", "label"]].join(answers)
    table = table.assign(repeat=0, fold=0, **subgroup_columns(rows)).reset_index(drop=True)
    table = with_threshold(table, model.calibration.threshold)
    tags = cohort_tags(cohort) | {
        "kind": "evaluation",
        "model": stored.name,
        "source_run": source.id,
        "classes": model.classes,
        "task": source.tags.get("task", ""),
        "method": source.tags.get("method", ""),
        "control": source.tags.get("control", "none"),
        "subjects_left_out_as_seen": whole.table["subject"][~unseen].nunique(),
        "overlap_unchecked": not seen.checked,
        "subjects_unverified": not (cohort.subjects_verified and seen.have_ids),
        "samples_unreadable": len(failed),
    }
    tracking = experiment.tracking
    name = tracking.name or f"evaluation of {stored.name}"
    params = {"model": stored.name, "data.root": str(experiment.data.root)}
    with start_run(store, tracking.experiment, name, params=params, tags=tracking.tags | tags) as logger:
        return finalize_run(logger, Outcome(None, table, None), model.classes, outputs=experiment.outputs)


def _kept(rows: pd.DataFrame, keep: pd.Series, reason: str) -> pd.DataFrame:
    if len(out := rows[~keep]):
        notice(f"Left out {len(out)} samples of {out['subject'].nunique()} subjects: {reason}.")
    return rows[keep]
