"""Finds the subjects of a stored run in another cohort.

The store has only hashes of pixels. IDs and near copies can be compared only where the run's data is at hand.
"""

from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from pdlightning.config.loading import load_experiment
from pdlightning.config.methods import input_forms
from pdlightning.data.cohort import Cohort, load_cohort
from pdlightning.data.matching import same_subjects, subjects_by_hash
from pdlightning.inference.errors import UserError
from pdlightning.models.starting_model import source_run_id
from pdlightning.tracking.store import RunRecord, Store
from pdlightning.training.resume import apply_resume_overrides


@dataclass(frozen=True, eq=False)
class Matches:
    """Which subjects of a cohort a run has, and how sure that is."""

    pairs: pd.DataFrame  # subject: its pseudonym in the cohort; earlier: its pseudonym in the run
    checked: bool  # each of the run's subjects was found in the run's data, and compared by ID
    have_ids: bool  # the files of the run's data say whose they are, as far as it is at hand


def split_of(store: Store, run: RunRecord) -> pd.DataFrame:
    """Returns a run's split.csv, or raises UserError."""
    split = store.table(run.id, "split.csv")
    if split is None:
        raise UserError(f"Run {run.id} has no split.csv, so what it was trained and tested on is unknown.")
    return split


def seen_rows(store: Store, run: RunRecord) -> pd.DataFrame:
    """Returns the rows of a run's split that its model was trained or tuned on."""
    split = split_of(store, run)
    # A model from several splits was refitted on, or votes over, all of their subjects.
    several = len(split.drop_duplicates(["repeat", "fold"])) > 1
    tuned_on_test = run.tags.get("as_published") == "true"
    return split if several or tuned_on_test else split[split["part"] != "test"]


def seen_subjects(
    store: Store, run: RunRecord, cohort: Cohort, root: Path | None = None, by_ids: bool = True
) -> Matches:
    """Finds the subjects that a run's model has learnt from, or any model that it was fine-tuned from."""
    each = [match_subjects(store, run, seen_rows(store, run), cohort, root, by_ids)]
    each += [seen_subjects(store, earlier, cohort, by_ids=by_ids) for earlier in _starting_runs(store, run)]
    pairs = pd.concat([matches.pairs for matches in each]).drop_duplicates()
    return Matches(pairs, all(one.checked for one in each), all(one.have_ids for one in each))


def match_subjects(
    store: Store,
    run: RunRecord,
    rows: pd.DataFrame,
    cohort: Cohort,
    root: Path | None = None,
    by_ids: bool = True,
) -> Matches:
    """Finds the subjects of `rows`, from a run's split, in a cohort. `root` holds the run's data."""
    pairs, found = [subjects_by_hash(rows, cohort)], set()
    datasets = cohorts_of(store, run, root)
    for own in datasets:
        located = subjects_by_hash(rows, own).rename(columns={"subject": "other"})
        pairs.append(same_subjects(cohort, own, by_ids).merge(located)[["subject", "earlier"]])
        found |= set(located["earlier"])
    if root and not found:
        raise UserError(f"{root} holds no sample that run {run.id} was trained on. Name that run's data.")
    checked = by_ids and found >= set(rows["subject"])
    return Matches(
        pd.concat(pairs).drop_duplicates(), checked, all(one.subjects_verified for one in datasets)
    )


def cohorts_of(store: Store, run: RunRecord, root: Path | None = None) -> list[Cohort]:
    """Reads the datasets of a run, or of a fusion's members, as far as they are at hand."""
    if members := run.params.get("fusion.members"):
        each = [cohort for member in members.split() for cohort in cohorts_of(store, store.run(member), root)]
        return list({cohort.digest: cohort for cohort in each}.values())
    settings = store.config(run.id)
    if "data" not in settings:
        return []
    data = apply_resume_overrides(settings, {"data.root": root} if root else None).data
    try:
        return [load_cohort(data, input_forms(run.tags), quiet=True, for_stored_run=True)]
    except (UserError, OSError):
        if root:
            raise
        return []


def _starting_runs(store: Store, run: RunRecord) -> list[RunRecord]:
    """Returns the runs whose models this run, or the members of this fusion, started from."""
    if members := run.params.get("fusion.members"):
        return [found for member in members.split() for found in _starting_runs(store, store.run(member))]
    settings = store.config(run.id)
    reference = load_experiment(settings).starting_model if "data" in settings else None
    return [store.run(source_run_id(store, reference))] if reference else []
