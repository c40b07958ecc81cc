"""Which samples a run trains, validates and tests on."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from pdlightning import storage
from pdlightning.config.data import DataConfig, SplitConfig
from pdlightning.config.experiment import Experiment
from pdlightning.console import counted, notice, printable
from pdlightning.data.aligned import with_alignment
from pdlightning.data.audit import leaked_subjects
from pdlightning.data.classes import task_labels
from pdlightning.data.cohort import Cohort, load_cohort_for, resolve_task, select
from pdlightning.data.group_folds import group_masks, groups_for
from pdlightning.data.layouts import POOLED_SUBJECT
from pdlightning.data.stratify import hash_shuffle, holdout_mask, majority_labels, subject_folds
from pdlightning.inference.errors import UserError

PARTS = ("train", "val", "test")

# For each of PARTS, which rows of the whole cohort it has.
Masks = tuple[np.ndarray, np.ndarray, np.ndarray]


@dataclass(frozen=True, eq=False)
class Fold:
    """The training, validation and test rows of one fold in one repeat."""

    repeat: int
    fold: int
    train: pd.DataFrame
    val: pd.DataFrame  # as published, this is `test`
    test: pd.DataFrame


@dataclass(frozen=True, eq=False)
class Splits:
    """A cohort with its folds, over all repeats."""

    cohort: Cohort
    folds: list[Fold]
    overlap_unchecked: bool = False  # a model to be fine-tuned may know subjects of the test set

    @cached_property
    def table(self) -> pd.DataFrame:
        """The split assignment, as a run stores it in split.csv. It has no paths."""
        return pd.concat(
            [
                rows[["sample", "subject", "label", "kind"]].assign(
                    repeat=fold.repeat, fold=fold.fold, part=part
                )
                for fold in self.folds
                for part, rows in zip(PARTS, (fold.train, fold.val, fold.test), strict=True)
                if not (part == "val" and fold.val is fold.test)
            ],
            ignore_index=True,
        )

    @cached_property
    def digest(self) -> str:
        """Hash of the split assignment. Runs with the same digest have the same samples in each part."""
        return storage.digest(
            [[rows["sample"].tolist() for rows in (fold.train, fold.val, fold.test)] for fold in self.folds]
        )


def make_splits(experiment: Experiment, seen: Collection[str] = ()) -> Splits:
    """Reads and splits an experiment's data. No subject with one of the `seen` samples is tested."""
    if experiment.split.like or experiment.starting_model:
        setting = "split.like" if experiment.split.like else "Fine-tuning a stored model"
        raise UserError(
            f"{setting} needs the store, which a DataModule doesn't read. Give it the splits: "
            "ImageDataModule(experiment, pdlightning.load_splits(experiment))."
        )
    whole, cohort = load_task_cohort(experiment)
    return split_cohort(whole.table, cohort, experiment.split, seen)


def load_task_cohort(experiment: Experiment, whole: Cohort | None = None) -> tuple[Cohort, Cohort]:
    """Returns the whole dataset, which is read unless given, and the part that the experiment's task uses."""
    whole = whole or load_cohort_for(experiment)
    if whole.form in experiment.method.inputs:
        whole = with_alignment(whole, experiment.data)
    if not experiment.split.as_published and (pooled := whole.table["pooled"]).any():
        notice(
            f"Left out {counted(pooled.sum(), 'drawing')} of {POOLED_SUBJECT}: that code appears to pool "
            "several people, so it can't be split by subject."
        )
        whole = whole.with_rows(whole.table[~pooled])
    if experiment.control == "shuffled-labels":
        whole = _with_shuffled_labels(whole, experiment.data, experiment.seed)
    return whole, select(whole, experiment.data)


def split_cohort(
    whole: pd.DataFrame, cohort: Cohort, split: SplitConfig, seen: Collection[str] = ()
) -> Splits:
    """Splits the whole dataset, so that a subject has the same side in every task and kind.

    Subjects with one of the `seen` samples, which a model to be fine-tuned has learnt from, are never tested.
    """
    if len(cohort.classes) < 2:
        raise UserError(
            f"The data has one class, {cohort.classes[0]}, and training needs two. Check data.root."
        )
    whole = whole.assign(
        task_label=whole["sample"].map(cohort.table.set_index("sample")["label"]),
        seen=whole["subject"].isin(whole["subject"][whole["sample"].isin(seen)]),
    )
    selected = whole["task_label"].notna().to_numpy()
    groups = groups_for(whole, cohort, split)
    by_group = [] if groups is None else group_masks(whole, groups)
    given = _given_split(whole, selected, split, cohort.subjects_verified)
    if given is None and split.folds != "loso" and not by_group:
        _check_class_sizes(cohort, split)
    if whole["seen"][selected].any():
        _check_unseen_subjects(whole[selected], split)
    testable = whole["subject"][selected & ~whole["seen"]].nunique()
    count = len(by_group) or (testable if split.folds == "loso" else split.folds or 1)
    if split.only is not None and split.only >= count * split.repeats:
        raise UserError(f"split.only is {split.only}; give a fold from 0 to {count * split.repeats - 1}.")

    folds = []
    for repeat in range(split.repeats):
        seed = f"{split.seed} {repeat}"
        sides = [given] if given else by_group or _fold_masks(whole, selected, split, seed)
        for number, (train, val, test) in enumerate(sides):
            if split.only not in (None, repeat * count + number):
                continue
            if not split.as_published and not val[selected].any():
                val = np.zeros_like(train)
                val[train] = _hold_out(whole[train], split.val, f"{seed} {number} val", leave=1)
                train = train & ~val
            parts = [cohort.table[mask[selected]] for mask in (train, val, test)]
            folds.append(make_fold(repeat, number, parts, split))
            check_fold(folds[-1], cohort, split)
    return Splits(cohort, folds)


def make_fold(repeat: int, number: int, parts: list[pd.DataFrame], split: SplitConfig) -> Fold:
    """Returns the fold with these rows for each of PARTS."""
    train, val, test = parts
    return Fold(repeat, number, train, test if split.as_published else val, test)


def _fold_masks(whole: pd.DataFrame, selected: np.ndarray, split: SplitConfig, seed: str) -> Iterator[Masks]:
    """Yields the masks of each fold of one repeat. The validation mask is still empty."""
    units = whole.assign(subject=whole["sample"]) if split.as_published else whole
    unseen = ~whole["seen"].to_numpy()
    tests: Iterable[np.ndarray]
    if split.folds == "loso":
        codes = pd.factorize(whole["subject"], sort=True)[0]
        tests = (codes == code for code in np.unique(codes[selected & unseen]))
    elif split.folds:
        numbers = np.full(len(units), -1)
        numbers[unseen] = subject_folds(units[unseen], split.folds, seed)
        tests = (numbers == number for number in range(split.folds))
    else:
        leave = 1 if split.as_published else 2
        tests = [_hold_out(units, split.test, seed, leave, barred=set(units["subject"][~unseen]))]
    return ((~test, np.zeros_like(test), test) for test in tests)


def _hold_out(
    rows: pd.DataFrame, share: float, seed: str, leave: int, barred: Collection[str] = ()
) -> np.ndarray:
    """Masks a share of each class's subjects, even where a class merges groups too small to spare one."""
    held = holdout_mask(rows, share, seed, leave, barred)
    for label in sorted(set(rows["task_label"].dropna()) - set(rows["task_label"][held])):
        members = rows[rows["task_label"] == label].assign(label=label)
        chosen = members["subject"][holdout_mask(members, share, seed, leave, barred)]
        held = held | rows["subject"].isin(chosen).to_numpy()
    return held


def _given_split(
    whole: pd.DataFrame, selected: np.ndarray, split: SplitConfig, is_verified: bool
) -> Masks | None:
    """Returns the split that came with the data, or None if it is not to be used."""
    train, val, test = (whole["given"].str.contains(part).to_numpy(dtype=bool) for part in PARTS)
    has_test = test.any()
    if not has_test:
        val, test = test, val
    if not (train[selected].any() and test[selected].any()):
        return None
    repeats = split.repeats > 1 and not split.as_published
    if setting := "by" if split.by else "folds" if split.folds else "repeats" * repeats:
        notice(f"The folder's own split is not used, since split.{setting} is set.")
        return None
    if not has_test:
        notice("The data has no test part, so its validation part serves as the test set.")
    unassigned = (whole["given"] == "").to_numpy()
    if whole["seen"][test & selected].any():
        notice("The folder's own split is not used: the model to be fine-tuned has seen its test subjects.")
        return None
    if split.as_published:
        if count := val[selected].sum():
            notice(
                f"As published, the test set also serves for validation, so the validation folder's "
                f"{counted(count, 'sample')} went to training."
            )
        return train | val | unassigned, np.zeros_like(val), test
    if leaked := leaked_subjects(whole.assign(given=whole["given"].mask(unassigned, "train"))):
        notice(
            f"The data is split again, since the folder's split shares subjects between its parts. IDs or "
            f"copies of an image show {leaked}. To keep that split anyway, set split.as_published=true."
        )
        return None
    extra = f" {counted(unassigned.sum(), 'sample')} outside it went to training." if unassigned.any() else ""
    finding = (
        "No subject and no copy of an image is in two of its parts."
        if is_verified
        else "The subjects are unverified, so one person may be in two of its parts."
    )
    notice(f"The folder's own split is kept. {finding}{extra}")
    return train | unassigned, val, test


def _check_class_sizes(cohort: Cohort, split: SplitConfig) -> None:
    unit = "sample" if split.as_published else "subject"
    folds = split.folds if isinstance(split.folds, int) else 0
    needed = max(folds, 2) if split.as_published else max(folds, 4 if folds == 2 else 3)
    for name in cohort.classes:
        found = cohort.table[unit][cohort.table["label"] == name].nunique()
        if found < needed:
            purpose = f"split.folds={folds}" if folds else "a split"
            raise UserError(
                f"Class {printable(name)} has {counted(found, unit)}, and {purpose} needs {needed} in each "
                f"class. Add {unit}s, {'use fewer folds, ' * (folds > 3)}or choose another data.task."
            )


def _check_unseen_subjects(rows: pd.DataFrame, split: SplitConfig) -> None:
    needed = split.folds if isinstance(split.folds, int) else 1
    for name, members in rows.groupby("task_label"):
        if (found := members["subject"][~members["seen"]].nunique()) < needed:
            raise UserError(
                f"Class {printable(name)} has {counted(found, 'subject')} that the model to be fine-tuned "
                f"hasn't seen, and the test needs {needed}. Add new subjects, or start from other weights."
            )
    seen = counted(rows["subject"][rows["seen"]].nunique(), "subject")
    notice(f"Kept {seen} out of the test set: the model to be fine-tuned has seen them.")


def check_fold(fold: Fold, cohort: Cohort, split: SplitConfig) -> None:
    """Raises UserError unless the fold can train and validate on each class, and has samples to test."""
    needs = {"train on": fold.train} | ({} if split.as_published else {"validate on": fold.val})
    for purpose, rows in needs.items():
        if missing := set(cohort.classes) - set(rows["label"].unique()):
            raise UserError(
                f"Class {printable(min(missing))} has too few subjects: the split leaves none to {purpose}. "
                "Add subjects, or choose another data.task."
            )
    if fold.test.empty:
        raise UserError("The split leaves no sample to test on. Add subjects, or use fewer folds.")


def _with_shuffled_labels(whole: Cohort, data: DataConfig, seed: int) -> Cohort:
    """Permutes labels between the task's subjects, so that the control has the real run's samples."""
    table = whole.table
    inside = table["label"].isin(task_labels(whole.classes, resolve_task(whole, data)))
    labels = majority_labels(table[inside])
    subjects = sorted(labels)
    donors = hash_shuffle(subjects, f"{seed} labels")
    swapped = table["subject"].map(
        {subject: labels[donor] for subject, donor in zip(subjects, donors, strict=True)}
    )
    return whole.with_rows(table.assign(label=table["label"].mask(inside, swapped)))
