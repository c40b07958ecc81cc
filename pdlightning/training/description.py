"""How a run presents itself in the store: its name, params, tags and first artifacts."""

from typing import Any

import pandas as pd

from pdlightning.config.experiment import Experiment
from pdlightning.config.loading import flatten
from pdlightning.data.splits import Splits
from pdlightning.inference.errors import UserError
from pdlightning.tracking.logger import RunLogger, start_run
from pdlightning.tracking.store import Store
from pdlightning.training.changes import IDENTITY, identity


def has_child_folds(experiment: Experiment, splits: Splits) -> bool:
    return experiment.model.method == "cnn" and len(splits.folds) > 1


def new_run(
    store: Store,
    experiment: Experiment,
    splits: Splits,
    parent: str | None,
    resume_key: str | None,
    scheduled: bool = False,
) -> RunLogger:
    own, given = _tags(experiment, splits), experiment.tracking.tags
    for name in given:
        if name in own or name == "one_class" or name.startswith("pdlightning."):
            raise UserError(f"tracking.tags.{name}: pdlightning sets that tag itself. Choose another name.")
    return start_run(
        store,
        experiment.tracking.experiment,
        run_name(experiment, splits),
        tags=given | own,
        parent=parent,
        resume_key=resume_key,
        scheduled=scheduled,
    )


def describe(logger: RunLogger, experiment: Experiment, splits: Splits) -> None:
    """Logs all that a resume needs. What the run already has stays, so it can be called again."""
    params = flatten(experiment.settings()) | {"data.task": splits.cohort.task}
    logger.log_params({key: value for key, value in params.items() if not key.startswith("tracking.")})
    logger.set_tags(experiment.tracking.tags)
    table = splits.cohort.table
    profile = {"num_rows": len(table), "subjects": table["subject"].nunique()}
    logger.log_dataset(f"{splits.cohort.layout} {splits.cohort.task}", splits.cohort.digest, profile)
    logger.log_table("split.csv", splits.table)
    logger.log_text("config.yaml", experiment.to_yaml())


def run_name(experiment: Experiment, splits: Splits) -> str:
    if experiment.tracking.name:
        return experiment.tracking.name
    model = experiment.model
    method = [model.backbone, experiment.protocol.base] if model.method == "cnn" else [model.method]
    task = experiment.data.kind or (splits.cohort.task if splits.cohort.task != "all" else None)
    caveats = ["as-published" if experiment.split.as_published else None, experiment.control]
    return " ".join(dict.fromkeys(filter(None, [*method, task, f"seed{experiment.seed}", *caveats])))


def _tags(experiment: Experiment, splits: Splits) -> dict[str, Any]:
    cohort = splits.cohort
    return {
        "kind": "folds" if has_child_folds(experiment, splits) else "run",
        "method": experiment.model.method,
        "classes": cohort.classes,
        "task": cohort.task,
        "layout": cohort.layout,
        "data": data_in_words(splits),
        "phantom": bool(cohort.phantom),
        "as_published": experiment.split.as_published,
        "subjects_unverified": not cohort.subjects_verified,
        "control": experiment.control or "none",
        "dataset_digest": cohort.digest,
        "split_digest": splits.digest,
        IDENTITY: identity(experiment),
    }


def data_in_words(splits: Splits) -> str:
    def counts(rows: pd.DataFrame) -> str:
        return f"{len(rows)} samples from {rows['subject'].nunique()} subjects"

    table, fold = splits.cohort.table, splits.folds[0]
    classes = ", ".join(f"{(table['label'] == name).sum()} {name}" for name in splits.cohort.classes)
    parts = f"{len(fold.train)} to train, {len(fold.val)} to validate, {len(fold.test)} to test"
    if set(fold.val["sample"]) == set(fold.test["sample"]):
        parts = f"{len(fold.train)} to train, {len(fold.test)} both to validate and to test"
    return f"{counts(table)} ({classes}); " + (
        parts if len(splits.folds) == 1 else f"{len(splits.folds)} splits"
    )
