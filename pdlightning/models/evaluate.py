"""External validation: stored models, scored on another labelled cohort, each as a run of its own."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import yaml

from pdlightning.config.experiment import Experiment
from pdlightning.config.loading import Overrides, load_experiment
from pdlightning.config.methods import input_forms
from pdlightning.console import counted, notice
from pdlightning.data.classes import matching_class
from pdlightning.data.cohort import Cohort, load_cohort, select
from pdlightning.data.subgroups import subgroup_columns
from pdlightning.evaluation.predictions import with_threshold
from pdlightning.inference.errors import UserError
from pdlightning.inference.model import Model
from pdlightning.methods.cross_validation import Outcome
from pdlightning.models.catalog import EVALUATED_MODEL, show_evaluations
from pdlightning.models.predict import predict_files
from pdlightning.models.registry import find_model
from pdlightning.models.stored import StoredModel
from pdlightning.tracking.connection import StoreError
from pdlightning.tracking.logger import start_run
from pdlightning.tracking.names import marked_name
from pdlightning.tracking.store import RunRecord, Store, open_store
from pdlightning.training.finalize import RunResult, finalize_run
from pdlightning.training.known_subjects import Matches, seen_subjects
from pdlightning.training.metadata import cohort_tags


@dataclass(frozen=True, eq=False)
class _Candidate:
    """A model to score, with the run that made it."""

    stored: StoredModel
    model: Model
    source: RunRecord


def evaluate(
    model: str,
    path: str | Path,
    overrides: Overrides | None = None,
    *,
    training_data: str | Path | None = None,
    unrelated_ids: bool = False,
) -> RunResult:
    """Scores a stored model on the subjects under `path` that it hasn't seen, as a new run.

    Args:
        model: NAME@ALIAS, NAME/VERSION, a model URI or a run.
        path: The labelled cohort's folder.
        overrides: `data.` settings for that cohort, and `tracking.` settings for the run.
        training_data: Where the model's training data is now, if not in its run's `data.root`.
        unrelated_ids: The two cohorts number their people independently, so equal IDs mean nothing.
    """
    return evaluate_together(
        [model], path, overrides, training_data=training_data, unrelated_ids=unrelated_ids
    )[0]


def evaluate_together(
    models: Sequence[str],
    path: str | Path,
    overrides: Overrides | None = None,
    *,
    training_data: str | Path | Sequence[str | Path] | None = None,
    unrelated_ids: bool = False,
) -> list[RunResult]:
    """Scores models on the very same samples: those that all can read, of subjects that none has seen.

    The arguments are those of `evaluate`, and `training_data` may be several folders. Each model gets a run.
    """
    store = open_store(create=False)
    candidates = _candidates(store, models)
    first, root = candidates[0], Path(path).expanduser()
    defaults = {"data.root": root, "tracking.experiment": first.source.experiment, "data.task": "all"}
    experiment = load_experiment(defaults, overrides)
    whole = load_cohort(experiment.data, input_forms(first.source.tags))
    moved = [training_data] if isinstance(training_data, str | Path) else training_data or []
    seen = _seen_by_each(store, candidates, whole, [Path(one).expanduser() for one in moved], unrelated_ids)

    rows, cohort = whole.table, select(whole, experiment.data)
    for candidate, matches in zip(candidates, seen, strict=True):
        unseen = ~rows["subject"].isin(matches.pairs["subject"])
        rows = _kept(rows, unseen, f"{candidate.stored.name} was trained or tuned on a sample of theirs")
    left_out = whole.table["subject"].nunique() - rows["subject"].nunique()
    rows = _known_to_all(store, candidates, cohort.table[cohort.table["sample"].isin(rows["sample"])])
    if rows.empty:
        who = "the model hasn't seen, in a class that it knows"
        who = who if len(candidates) == 1 else "none of the models has seen, in a class that they know"
        remedy = " If its IDs only happen to equal those of the training data, add --unrelated-ids."
        raise UserError(f"{root} has no subject that {who}." + remedy * bool(left_out and not unrelated_ids))

    answers, readable = _answers(candidates, rows)
    tags = cohort_tags(cohort) | {
        "subjects_left_out_as_seen": left_out,
        # A subject that one model may have seen spoils the comparison for all.
        "overlap_unchecked": not all(matches.checked for matches in seen),
        "subjects_unverified": not (cohort.subjects_verified and all(matches.have_ids for matches in seen)),
        "samples_unreadable": len(rows) - len(readable),
    }
    return [
        _log_evaluation(store, candidate, experiment, readable, own, tags)
        for candidate, own in zip(candidates, answers, strict=True)
    ]


def _candidates(store: Store, references: Sequence[str]) -> list[_Candidate]:
    candidates: list[_Candidate] = []
    for stored in (find_model(str(reference)) for reference in references):
        if stored.run_id is None:
            raise UserError(
                f"{stored.name} is not in the store, so its training data is unknown. Name it or its run."
            )
        model = stored.load()
        for other in candidates:
            if other.stored.name == stored.name:
                raise UserError(f"The model {stored.name} is named twice. Name each once.")
            if other.model.classes != model.classes:
                raise UserError(
                    f"{other.stored.name} has the classes {other.model.classes}, and {stored.name} has "
                    f"{model.classes}. Compare models of one task, or evaluate each by itself."
                )
        candidates.append(_Candidate(stored, model, store.run(stored.run_id)))
    return candidates


def _seen_by_each(
    store: Store, candidates: Sequence[_Candidate], cohort: Cohort, moved: Sequence[Path], unrelated_ids: bool
) -> list[Matches]:
    """Finds each model's subjects in the cohort. Each folder in `moved` must hold some model's data."""
    seen, refusals = [], dict[Path, list[UserError]]()
    for candidate in candidates:
        found = []
        for root in moved:
            try:
                found.append(seen_subjects(store, candidate.source, cohort, root, not unrelated_ids))
            except UserError as error:
                refusals.setdefault(root, []).append(error)
        if not any(matches.checked for matches in found):
            found.append(seen_subjects(store, candidate.source, cohort, by_ids=not unrelated_ids))
        pairs = pd.concat([matches.pairs for matches in found])
        seen.append(Matches(pairs, any(one.checked for one in found), all(one.have_ids for one in found)))
    for errors in refusals.values():
        if len(errors) == len(candidates):
            raise errors[0]
    for candidate, matches in zip(candidates, seen, strict=True):
        if not matches.checked and not unrelated_ids:
            notice(
                f"The training data of {candidate.stored.name} is not at hand, or only in part, so other "
                "scans of its subjects can't be recognised. The result is marked as unchecked. Name that "
                "data's folder with --training-data."
            )
    return seen


def _known_to_all(store: Store, candidates: Sequence[_Candidate], rows: pd.DataFrame) -> pd.DataFrame:
    """Keeps the kinds of drawing and the classes that the models know, under the models' class names."""
    for candidate in candidates:
        if kind := store.config(candidate.source.id).get("data", {}).get("kind"):
            rows = _kept(
                rows, rows["kind"].isin([kind, ""]), f"{candidate.stored.name} reads {kind} drawings"
            )
    classes = candidates[0].model.classes
    labels = rows["label"].map({name: matching_class(name, classes) for name in rows["label"].unique()})
    return _kept(rows.assign(label=labels), labels.notna(), f"their class is none of {classes}")


def _answers(candidates: Sequence[_Candidate], rows: pd.DataFrame) -> tuple[list[pd.DataFrame], pd.DataFrame]:
    """Returns each model's answers, and the rows that all have answered."""
    each = []
    for candidate in candidates:
        answers = predict_files(candidate.model, [Path(path) for path in rows["path"]]).set_axis(rows.index)
        if len(failed := answers[answers["error"] != ""]):
            name, first = candidate.stored.name, f"{failed['path'].iloc[0]}: {failed['error'].iloc[0]}"
            if len(failed) == len(rows):
                raise UserError(f"The model {name} can read none of the samples. {first}.")
            rows = _kept(rows, answers["error"] == "", f"{name} can't read them, such as {first}")
        each.append(answers.drop(columns=["path", "model", "error"]))
    return each, rows


def _log_evaluation(
    store: Store,
    candidate: _Candidate,
    experiment: Experiment,
    rows: pd.DataFrame,
    answers: pd.DataFrame,
    shared_tags: dict[str, object],
) -> RunResult:
    stored, model, source, tracking = candidate.stored, candidate.model, candidate.source, experiment.tracking
    table = rows[["sample", "subject", "label"]].join(answers)
    table = table.assign(repeat=0, fold=0, **subgroup_columns(rows)).reset_index(drop=True)
    table = with_threshold(table, model.calibration.threshold)
    tags = {
        **tracking.tags,
        **shared_tags,
        "kind": "evaluation",
        "model": stored.name,
        EVALUATED_MODEL: stored.model_id,
        "source_run": source.id,
        "classes": model.classes,
        "task": source.tags.get("task", ""),
        "method": source.tags.get("method", ""),
        "control": source.tags.get("control", "none"),
    }
    name = tracking.name or marked_name(f"evaluation of {stored.name}", tags)
    params = {"model": stored.name, "data.root": str(experiment.data.root)}
    with start_run(store, tracking.experiment, name, params=params, tags=tags) as logger:
        data = experiment.stored_settings()["data"]  # by which `mistakes` finds the files again
        logger.log_text("config.yaml", yaml.safe_dump({"format": 1, "data": data}, allow_unicode=True))
        result = finalize_run(logger, Outcome(None, table, None), model.classes, outputs=experiment.outputs)
    try:
        show_evaluations(store, stored)
    except StoreError as error:  # the result itself is safe
        notice(f"The evaluation was not added to the description of {stored.name}. {error}")
    return result


def _kept(rows: pd.DataFrame, keep: pd.Series, reason: str) -> pd.DataFrame:
    if len(out := rows[~keep]):
        samples, subjects = counted(len(out), "sample"), counted(out["subject"].nunique(), "subject")
        notice(f"Left out {samples} of {subjects}: {reason}.")
    return rows[keep]
