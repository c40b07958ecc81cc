"""What a run records before it trains: its name, params, tags, split and config."""

from collections.abc import Mapping
from typing import Any

from pdlightning.data.cohort import Cohort
from pdlightning.data.confounds import find_confounds
from pdlightning.data.splits import Splits
from pdlightning.methods.base import Method
from pdlightning.tracking.logger import RunLogger, start_run
from pdlightning.tracking.store import Store
from pdlightning.training.resume import IDENTITY, config_identity
from pdlightning.training.user_code import code_tags, params_of


def has_fold_runs(method: Method[Any], splits: Splits) -> bool:
    """Whether each fold is a child run, with its own curves and checkpoint."""
    return method.trains_by_epochs and len(splits.folds) > 1


def create_run(
    store: Store,
    method: Method[Any],
    splits: Splits,
    parent: str | None,
    resume_key: str | None,
    scheduled: bool = False,
) -> RunLogger:
    """Creates the run in the store, with its name and tags."""
    experiment = method.experiment
    own = cohort_tags(splits.cohort) | {
        "kind": "folds" if has_fold_runs(method, splits) else "run",
        "method": method.name,
        "classes": splits.cohort.classes,
        "task": splits.cohort.task,
        "data": describe_splits(splits),
        "as_published": experiment.split.as_published,
        "control": experiment.control or "none",
        "split_digest": splits.digest,
        "overlap_unchecked": splits.overlap_unchecked,
        IDENTITY: config_identity(experiment),
        **code_tags(method),
    }
    return start_run(
        store,
        experiment.tracking.experiment,
        experiment.tracking.name or _default_name(method),
        tags=experiment.tracking.tags | own,
        parent=parent,
        resume_key=resume_key,
        scheduled=scheduled,
    )


def cohort_tags(cohort: Cohort) -> dict[str, Any]:
    """Returns the tags that say which data a run used, and how far it can be trusted."""
    return {
        "layout": cohort.layout,
        "phantom": bool(cohort.phantom),
        "subjects_unverified": not cohort.subjects_verified,
        "dataset_digest": cohort.digest,
        **({"aligned": True} if cohort.aligned else {}),
        **{confound.tag: True for confound in find_confounds(cohort)},
    }


def log_setup(logger: RunLogger, method: Method[Any], splits: Splits, changes: Mapping[str, Any]) -> None:
    """Logs all that a resume needs, and on a resume the settings that it changes."""
    if not logger.is_new:
        count = int(logger.tags.get("resumes", 0)) + 1
        logger.set_tags({"resumes": count})
        logger.log_params({f"resume.{count}.{key}": value for key, value in changes.items()})
    experiment, cohort = method.experiment, splits.cohort
    params = params_of(method) | {"data.task": cohort.task}
    logger.log_params({key: value for key, value in params.items() if not key.startswith("tracking.")})
    logger.set_tags(experiment.tracking.tags)
    profile = {"num_rows": len(cohort.table), "subjects": cohort.table["subject"].nunique()}
    logger.log_dataset(f"{cohort.layout} {cohort.task}", cohort.digest, profile)
    logger.log_table("split.csv", splits.table)
    logger.log_text("config.yaml", experiment.to_yaml())


def describe_splits(splits: Splits) -> str:
    """Returns the counts of samples, subjects, classes and parts, in a line."""
    table, fold = splits.cohort.table, splits.folds[0]
    classes = ", ".join(f"{(table['label'] == name).sum()} {name}" for name in splits.cohort.classes)
    if len(splits.folds) > 1:
        parts = f"{len(splits.folds)} splits"
    elif set(fold.val["sample"]) == set(fold.test["sample"]):
        parts = f"{len(fold.train)} to train, {len(fold.test)} both to validate and to test"
    else:
        parts = f"{len(fold.train)} to train, {len(fold.val)} to validate, {len(fold.test)} to test"
    return f"{len(table)} samples from {table['subject'].nunique()} subjects ({classes}); {parts}"


def _default_name(method: Method[Any]) -> str:
    experiment, task = method.experiment, method.cohort.task
    subject = experiment.data.kind or (task if task != "all" else None)
    caveats = ["as-published" if experiment.split.as_published else None, experiment.control]
    words = [*method.title.split(), subject, f"seed{experiment.seed}", *caveats]
    return " ".join(dict.fromkeys(filter(None, words)))
