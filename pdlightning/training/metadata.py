"""What a run records before it trains: its name, params, tags, split and config."""

from collections.abc import Mapping
from typing import Any

from pdlightning.data.cohort import Cohort
from pdlightning.data.confounds import find_confounds
from pdlightning.data.splits import Splits
from pdlightning.methods.base import Method
from pdlightning.tracking.logger import RunLogger, start_run
from pdlightning.tracking.names import child_name, marked_name
from pdlightning.tracking.states import FOLD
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
    """Creates the run in the store, with its name and tags. A `scheduled` one is a fold of its parent."""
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
        **({FOLD: True} if scheduled else {}),
        **code_tags(method),
        **method.choices(),
    }
    return start_run(
        store,
        experiment.tracking.experiment,
        _run_name(store, method, own, parent),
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
    logger.private_names = private_names(cohort)
    params = params_of(method) | {"data.task": cohort.task}
    logger.log_params({key: value for key, value in params.items() if not key.startswith("tracking.")})
    logger.set_tags(experiment.tracking.tags)
    profile = {"num_rows": len(cohort.table), "subjects": cohort.table["subject"].nunique()}
    source = "phantoms" if cohort.phantom else cohort.layout  # they are laid out like a real dataset
    logger.log_dataset(f"{source} {cohort.task}", cohort.digest, profile)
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


def private_names(cohort: Cohort) -> set[str]:
    """Returns the IDs of a cohort's people, and the names of its files and folders but for the classes'."""
    entries = cohort.audit.discovery.entries
    return {name for entry in entries for name in (*entry.parts, entry.id)} - set(cohort.classes)


def _run_name(store: Store, method: Method[Any], tags: Mapping[str, Any], parent: str | None) -> str:
    experiment, task = method.experiment, method.cohort.task
    name = experiment.tracking.name
    if name and parent and FOLD in tags:
        # A report hides the paths in a cell's name, and knows no cell of a fold.
        parts = [part for part in store.run(parent).name.split(", ") if "/" not in part]
        name = f"{name} of {', '.join(parts)}".removesuffix(" of ")
    elif name and parent and "cell" in experiment.tracking.tags:
        name = child_name(store.run(parent).name, name)
    elif name:
        return name  # the user's own
    else:
        subject = experiment.data.kind or (task if task != "all" else None)
        name = " ".join(
            dict.fromkeys(filter(None, [*method.title.split(), subject, f"seed{experiment.seed}"]))
        )
    return marked_name(name, tags)
