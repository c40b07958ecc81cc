"""How a run presents itself in the store: its name, params, tags and first artifacts."""

from typing import Any

import pandas as pd

from pdlightning.config.experiment import Experiment
from pdlightning.config.loading import flatten
from pdlightning.data.plan import Plan
from pdlightning.inference.errors import UserError
from pdlightning.tracking.recorder import Recorder, start_run
from pdlightning.tracking.store import Store
from pdlightning.training.changes import IDENTITY, identity


def has_child_folds(experiment: Experiment, plan: Plan) -> bool:
    return experiment.model.method == "cnn" and len(plan.folds) > 1


def new_run(
    store: Store,
    experiment: Experiment,
    plan: Plan,
    parent: str | None,
    resume_key: str | None,
    scheduled: bool = False,
) -> Recorder:
    own, given = _tags(experiment, plan), experiment.tracking.tags
    for name in given:
        if name in own or name == "one_class" or name.startswith("pdlightning."):
            raise UserError(f"tracking.tags.{name}: pdlightning sets that tag itself. Choose another name.")
    return start_run(
        store,
        experiment.tracking.experiment,
        run_name(experiment, plan),
        tags=given | own,
        parent=parent,
        resume_key=resume_key,
        scheduled=scheduled,
    )


def describe(recorder: Recorder, experiment: Experiment, plan: Plan) -> None:
    """Logs all that a resume needs. What the run already has stays, so it can be called again."""
    params = flatten(experiment.settings()) | {"data.task": plan.cohort.task}
    recorder.log_params({key: value for key, value in params.items() if not key.startswith("tracking.")})
    recorder.set_tags(experiment.tracking.tags)
    table = plan.cohort.table
    profile = {"num_rows": len(table), "subjects": table["subject"].nunique()}
    recorder.log_dataset(f"{plan.cohort.layout} {plan.cohort.task}", plan.cohort.digest, profile)
    recorder.log_table("split.csv", plan.table)
    recorder.log_text("config.yaml", experiment.to_yaml())


def run_name(experiment: Experiment, plan: Plan) -> str:
    if experiment.tracking.name:
        return experiment.tracking.name
    model = experiment.model
    method = [model.backbone, experiment.protocol.base] if model.method == "cnn" else [model.method]
    task = experiment.data.kind or (plan.cohort.task if plan.cohort.task != "all" else None)
    marks = ["as-published" if experiment.split.as_published else None, experiment.control]
    return " ".join(dict.fromkeys(filter(None, [*method, task, f"seed{experiment.seed}", *marks])))


def _tags(experiment: Experiment, plan: Plan) -> dict[str, Any]:
    cohort = plan.cohort
    return {
        "kind": "folds" if has_child_folds(experiment, plan) else "run",
        "method": experiment.model.method,
        "classes": cohort.classes,
        "task": cohort.task,
        "layout": cohort.layout,
        "data": data_in_words(plan),
        "phantom": bool(cohort.phantom),
        "as_published": experiment.split.as_published,
        "subjects_unverified": not cohort.subjects_verified,
        "control": experiment.control or "none",
        "dataset_digest": cohort.digest,
        "split_digest": plan.digest,
        IDENTITY: identity(experiment),
    }


def data_in_words(plan: Plan) -> str:
    def counts(rows: pd.DataFrame) -> str:
        return f"{len(rows)} samples from {rows['subject'].nunique()} subjects"

    table, fold = plan.cohort.table, plan.folds[0]
    classes = ", ".join(f"{(table['label'] == name).sum()} {name}" for name in plan.cohort.classes)
    parts = f"{len(fold.train)} to train, {len(fold.val)} to validate, {len(fold.test)} to test"
    if set(fold.val["sample"]) == set(fold.test["sample"]):
        parts = f"{len(fold.train)} to train, {len(fold.test)} both to validate and to test"
    return f"{counts(table)} ({classes}); " + (parts if len(plan.folds) == 1 else f"{len(plan.folds)} splits")
