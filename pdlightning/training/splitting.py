"""Splits an experiment's data where that takes the store: like another run, to fine-tune, or as stored."""

from collections.abc import Collection
from dataclasses import replace

from pdlightning.config.data import SplitConfig
from pdlightning.config.experiment import Experiment
from pdlightning.config.loading import load_experiment
from pdlightning.console import counted, notice
from pdlightning.data.cohort import Cohort, load_cohort_for
from pdlightning.data.confounds import find_confounds
from pdlightning.data.splits import Splits, load_task_cohort, split_cohort
from pdlightning.data.stored_splits import restore_splits, split_like
from pdlightning.inference.errors import UserError
from pdlightning.models.starting_model import find_starting_model
from pdlightning.storage import digest
from pdlightning.tracking.store import RunRecord, Store, open_store
from pdlightning.training.known_subjects import match_subjects, seen_subjects, split_of


def load_splits(experiment: Experiment, data_states: Collection[str] = ()) -> Splits:
    """Reads and splits an experiment's data as `train` does, with what it needs from the store.

    A study gives the `data_state` of each dataset at its start, and data in another state is refused.
    """
    whole = load_cohort_for(experiment)
    if data_states and data_state(whole) not in data_states:
        raise UserError(
            f"The data in {experiment.data.root} has changed since the study or sweep began, so this run "
            "would get another split than the others. Restore the data, or run the command again to start "
            "anew on the data as it is."
        )
    whole, cohort = load_task_cohort(experiment, whole)
    for confound in find_confounds(cohort):
        notice(str(confound))
    if not (experiment.split.like or experiment.starting_model):
        return split_cohort(whole.table, cohort, experiment.split)
    store = open_store(create=False)
    if experiment.starting_model:
        return _split_for_fine_tuning(store, experiment.starting_model, whole, cohort, experiment.split)
    return _split_like_run(store, whole, cohort, experiment.split)


def data_state(whole: Cohort) -> str:
    """Hashes all of a dataset that its splits depend on."""
    return digest(whole.table.drop(columns=["path"]).to_numpy().tolist())


def stored_splits(store: Store, run: RunRecord, experiment: Experiment) -> Splits:
    """Returns the run's own splits of the data in `data.root`. Raises UserError if that data differs."""
    if run.tags.get("aligned") != "true":  # such as any run of version 0.1.0, which keeps its preprocessing
        experiment = load_experiment(experiment, {"data.align": False})
    if (stored := store.table(run.id, "split.csv")) is not None:
        return restore_splits(experiment, stored)
    splits = load_splits(experiment)  # the run was killed before its split reached the store
    if splits.cohort.digest != run.tags["dataset_digest"]:
        raise UserError(
            f"The data in {experiment.data.root} is not that of run {run.id}: its digest is "
            f"{splits.cohort.digest}, not {run.tags['dataset_digest']}. "
            "Samples, labels or subjects have changed. Point data.root at the original, or train a new run."
        )
    return splits


def _split_like_run(store: Store, whole: Cohort, cohort: Cohort, split: SplitConfig) -> Splits:
    run = store.run(str(split.like))
    run = store.run(run.tags["model_run"]) if "model_run" in run.tags else run  # of a study or a sweep
    earlier = split_of(store, run)
    _check_like(store, run, split)
    return split_like(cohort, earlier, match_subjects(store, run, earlier, whole).pairs, split)


def _split_for_fine_tuning(
    store: Store, reference: str, whole: Cohort, cohort: Cohort, split: SplitConfig
) -> Splits:
    """Splits the data so that no subject whom the starting model has learnt from is tested."""
    matches = seen_subjects(store, store.run(find_starting_model(reference).run_id), whole)
    seen = set(whole.table["sample"][whole.table["subject"].isin(matches.pairs["subject"])])
    if not matches.checked:
        notice(
            "Some or all of the data that the starting model was trained on is not at hand, so other scans "
            "of its subjects can't be recognised. The run is marked as unchecked."
        )
    if split.like:
        splits = _split_like_run(store, whole, cohort, split)
        tested = splits.table[(splits.table["part"] == "test") & splits.table["sample"].isin(seen)]
        if len(tested):
            raise UserError(
                f"split.like tests {counted(tested['subject'].nunique(), 'subject')} that the model to be "
                "fine-tuned has seen. Name that model's own run, or leave split.like out."
            )
    else:
        splits = split_cohort(whole.table, cohort, split, seen)
    return replace(splits, overlap_unchecked=not matches.checked)


def _check_like(store: Store, run: RunRecord, split: SplitConfig) -> None:
    if split.as_published or run.tags.get("as_published") == "true":
        raise UserError(
            "split.like copies which subjects are tested, but split.as_published doesn't split by subject. "
            "Use it between runs that split by subject."
        )
    theirs = load_experiment({"data.root": ".", "split": store.config(run.id).get("split", {})}).split
    for key, value in split.model_dump(exclude_defaults=True, exclude={"like", "only"}).items():
        if not theirs.like and value != getattr(theirs, key):
            raise UserError(
                f"split.{key} is {value}, but split.like takes the split of run {run.id}, which has "
                f"{getattr(theirs, key)}. Leave one of them out."
            )
