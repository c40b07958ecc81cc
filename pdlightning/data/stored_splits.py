"""Splits that come from a run's split.csv: its own on a resume, or another run's for `split.like`."""

from collections.abc import Iterator

import pandas as pd

from pdlightning.config.data import SplitConfig
from pdlightning.config.experiment import Experiment
from pdlightning.console import counted, notice
from pdlightning.data.cohort import Cohort, load_cohort_for
from pdlightning.data.splits import PARTS, Splits, check_fold, load_task_cohort, make_fold
from pdlightning.inference.errors import UserError


def restore_splits(experiment: Experiment, stored: pd.DataFrame) -> Splits:
    """Returns a run's splits of the data in `data.root`, with the subjects that the run gave its samples."""
    cohort, split = _task_cohort(experiment, stored), experiment.split
    known = stored.drop_duplicates("sample")
    table = cohort.table
    extra = table[~table["sample"].isin(known["sample"])]
    if split.like:
        extra = extra.iloc[:0]  # such a run leaves scans unused, and its data is expected to grow
    elif split.as_published:
        # Version 0.1.0 gave a validation folder's samples no part, but had them in its cohort.
        unused = extra["given"] == "val"
        known, extra = pd.concat([known, extra[unused]]), extra[~unused]
    today = known.merge(table, on="sample", suffixes=("", "_today"))
    # A control's labels were permuted between the subjects of that time, so they can't be derived again.
    relabelled = 0 if experiment.control else (today["label"] != today["label_today"]).sum()
    if len(today) < len(known) or len(extra) or relabelled:
        raise UserError(
            f"The data has changed since the run began, and so has its digest: {len(known) - len(today)} "
            f"samples are missing, {len(extra)} are new and {relabelled} have another label. "
            "Point data.root at the data that the run started with, or start a new run."
        )
    _report_other_subjects(today, stored, split)

    cohort = _with_rows(cohort, known)
    folds = []
    for repeat, number, rows in _folds_of(stored, split.only, is_whole=False):
        masks = [cohort.table["sample"].isin(rows["sample"][rows["part"] == part]) for part in PARTS]
        folds.append(make_fold(repeat, number, [cohort.table[mask] for mask in masks], split))
    return Splits(cohort, folds)


def restore_cohort(experiment: Experiment, known: pd.DataFrame) -> Cohort:
    """Reads the samples that `known` lists, and gives them the subjects and labels that it has for them."""
    return _with_rows(_task_cohort(experiment, known), known)


def _task_cohort(experiment: Experiment, known: pd.DataFrame) -> Cohort:
    whole = load_cohort_for(experiment, for_stored_run=True, samples=set(known["sample"]))
    return load_task_cohort(experiment, whole)[1]


def _with_rows(cohort: Cohort, known: pd.DataFrame) -> Cohort:
    table = cohort.table[cohort.table["sample"].isin(known["sample"])]
    rows = known.set_index("sample").loc[table["sample"]]
    return cohort.with_rows(table.assign(subject=rows["subject"].to_numpy(), label=rows["label"].to_numpy()))


def split_like(cohort: Cohort, earlier: pd.DataFrame, matches: pd.DataFrame, split: SplitConfig) -> Splits:
    """Gives each subject the side that it has in an earlier split, and puts new subjects in training.

    `matches` pairs the cohort's subjects (`subject`) with their pseudonyms in that split (`earlier`).
    Subjects keep those pseudonyms and the test set keeps its samples, so that the two runs can be paired.
    """
    matches = matches[matches["subject"].isin(cohort.table["subject"])]
    if matches.empty:
        raise UserError(f"The data has no subject of run {split.like}. Check split.like and data.root.")
    pseudonyms = matches.groupby("subject")["earlier"].min()
    subjects = cohort.table["subject"]
    table = cohort.table.assign(subject=subjects.map(pseudonyms).fillna(subjects))

    parts_of_folds = {}
    for repeat, number, rows in _folds_of(earlier, split.only, is_whole=True):
        sides = matches.merge(rows[["subject", "part"]].rename(columns={"subject": "earlier"}))
        if both := _on_both_sides(sides, "subject"):
            raise UserError(
                f"As subjects are read now, run {split.like} has {counted(both, 'subject')} in both its test "
                "set and its training data, so its split can't be kept. Train without split.like."
            )
        # "train" sorts before "val", and so gets a subject that was on both of these sides.
        part = subjects.map(sides.groupby("subject")["part"].min()).fillna("train")
        was_tested = table["sample"].isin(rows["sample"][rows["part"] == "test"])
        is_further_scan = ~was_tested & table["subject"].isin(table["subject"][was_tested])
        parts_of_folds[repeat, number] = part.mask(is_further_scan, "")

    used = pd.concat(parts_of_folds, axis=1).ne("").any(axis=1)
    cohort = cohort.with_rows(table[used])
    folds = []
    for (repeat, number), part in parts_of_folds.items():
        masks = [(part[used] == name).to_numpy() for name in PARTS]
        folds.append(make_fold(repeat, number, [cohort.table[mask] for mask in masks], split))
        check_fold(folds[-1], cohort, split)
    splits = Splits(cohort, folds)

    added = counted(subjects[~subjects.isin(pseudonyms.index)].nunique(), "new subject")
    unused = f" Left out {counted((~used).sum(), 'new sample')} of its test subjects." * (not used.all())
    notice(f"The split is that of run {split.like}, with {added} in training.{unused}")
    if split.only is None and (changed := len(_test_rows(earlier) - _test_rows(splits.table))):
        notice(
            f"{changed} of that run's test samples are missing, or have another label or subject, "
            "so `compare` can't pair the two runs."
        )
    return splits


def _folds_of(
    stored: pd.DataFrame, only: int | None, is_whole: bool
) -> Iterator[tuple[int, int, pd.DataFrame]]:
    """Yields each fold's repeat, number and rows. A fold's own run has stored just that one."""
    groups = list(stored.astype({"repeat": int, "fold": int}).groupby(["repeat", "fold"]))
    if only is not None and (is_whole or len(groups) > 1):
        if only >= len(groups):
            raise UserError(f"split.only is {only}; give a fold from 0 to {len(groups) - 1}.")
        groups = [groups[only]]
    return ((int(repeat), int(number), rows) for (repeat, number), rows in groups)


def _on_both_sides(rows: pd.DataFrame, subject: str) -> int:
    """Counts the subjects that have rows both in and outside the test set of one fold."""
    is_test = rows["part"] == "test"
    return len(set(rows[subject][is_test]) & set(rows[subject][~is_test]))


def _test_rows(table: pd.DataFrame) -> set[tuple[str, ...]]:
    rows = table[table["part"] == "test"]
    return set(zip(rows["sample"], rows["subject"], rows["label"], strict=True))


def _report_other_subjects(today: pd.DataFrame, stored: pd.DataFrame, split: SplitConfig) -> None:
    """Tells the user if the samples would now be grouped into other subjects than the run's."""
    before, now = today["subject"].nunique(), today["subject_today"].nunique()
    if before == now == len(today.drop_duplicates(["subject", "subject_today"])):
        return
    notice(
        f"The data's subjects are now read differently: {now:,}, where the run has {before:,}. "
        "The run keeps its stored subjects and split."
    )
    folds = stored.merge(today[["sample", "subject_today"]]).groupby(["repeat", "fold"])
    if not split.as_published and (both := max(_on_both_sides(rows, "subject_today") for _, rows in folds)):
        notice(
            f"Warning: that split has {counted(both, 'subject')} in both the test set and the training data, "
            "so the run's figures are optimistic. Train a new run for figures to trust."
        )
