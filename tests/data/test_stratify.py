"""The rules of a split, on cohorts of any shape."""

import numpy as np
import pandas as pd
from hypothesis import given
from hypothesis import strategies as st

from pdlightning.config.data import SplitConfig
from pdlightning.data.cohort import Cohort
from pdlightning.data.splits import split_cohort
from pdlightning.data.stratify import holdout_mask, subject_folds

seeds = st.integers(0, 2**32 - 1)
shares = st.floats(0.01, 0.99)
splits = st.builds(
    SplitConfig,
    seed=seeds,
    test=shares,
    val=shares,
    folds=st.sampled_from([None, None, 2, 3, 5, "loso"]),
    repeats=st.integers(1, 2),
)


@st.composite
def tables(draw):
    """Classes of 5 to 12 subjects with 1 to 4 samples each, and perhaps a split that came with them."""
    rows = []
    sides = st.sampled_from(draw(st.sampled_from([[""], ["train", "test", "test+train", ""]])))
    for label in ["Control", "PD", "SWEDD"][: draw(st.integers(2, 3))]:
        for person, visits in enumerate(draw(st.lists(st.integers(1, 4), min_size=5, max_size=12))):
            rows += [
                (f"{label}{person}.{n}", f"{label}{person}", label, "", draw(sides)) for n in range(visits)
            ]
    return pd.DataFrame(rows, columns=["sample", "subject", "label", "kind", "given"])


def plan_of(table, split, classes=None):
    classes = classes or sorted(set(table["label"]))
    return split_cohort(
        table, Cohort(table[table["label"].isin(classes)].reset_index(drop=True), classes), split
    )


def membership(splits):
    return set(splits.table[["sample", "repeat", "fold", "part"]].itertuples(index=False))


@given(tables(), splits)
def test_every_subject_stands_on_exactly_one_side(table, split):
    for fold in plan_of(table, split).folds:
        parts = pd.concat(
            [fold.train, fold.val, fold.test], keys=["train", "val", "test"], names=["part", "row"]
        )
        assert sorted(parts["sample"]) == sorted(table["sample"])
        assert (parts.reset_index().groupby("subject")["part"].nunique() == 1).all()
        assert set(fold.train["label"]) == set(fold.val["label"]) == set(table["label"])


@given(tables(), splits.filter(lambda split: split.folds))
def test_folds_test_each_sample_once_a_repeat(table, split):
    tested = plan_of(table, split).table.query("part == 'test'")
    assert tested["repeat"].nunique() == split.repeats
    for _, rows in tested.groupby("repeat"):
        assert sorted(rows["sample"]) == sorted(table["sample"])


@given(tables(), splits, seeds)
def test_row_order_and_class_spelling_dont_matter(table, split, order):
    other = table.sample(frac=1, random_state=order).reset_index(drop=True)
    other["label"] = other["label"].replace({"Control": "healthy", "PD": "Parkinson"})
    assert membership(plan_of(other, split)) == membership(plan_of(table, split))


@given(tables(), splits.filter(lambda split: split.folds != "loso"))
def test_a_subject_has_the_same_side_in_every_task(table, split):
    table = table.assign(given="")
    assert membership(plan_of(table, split, ["Control", "PD"])) <= membership(plan_of(table, split))


@given(tables(), splits, st.integers(0, 100))
def test_one_fold_alone_is_that_fold_of_all(table, split, number):
    folds = plan_of(table, split).folds
    only = number % len(folds)
    (alone,) = plan_of(table, split.model_copy(update={"only": only})).folds
    assert (alone.repeat, alone.fold) == (folds[only].repeat, folds[only].fold)
    assert alone.train.equals(folds[only].train) and alone.val.equals(folds[only].val)


@given(tables(), st.integers(2, 5), seeds)
def test_folds_are_stratified(table, folds, seed):
    people = table.assign(fold=subject_folds(table, folds, seed)).drop_duplicates(["subject", "fold"])
    assert people["subject"].is_unique
    sizes = pd.crosstab(people["fold"], people["label"])
    assert len(sizes) == folds
    assert np.ptp(sizes, axis=0).max() <= 1 and np.ptp(sizes.sum(axis=1)) <= 1


@given(tables(), shares, seeds)
def test_a_hold_out_takes_its_share_of_each_class(table, share, seed):
    people = table.assign(held=holdout_mask(table, share, seed)).drop_duplicates("subject")
    for _, held in people.groupby("label")["held"]:
        assert 0 < held.sum() < len(held)
        assert abs(held.sum() - share * len(held)) < 1


def test_splits_dont_change_between_versions_and_do_with_the_seed():
    table = pd.DataFrame({"subject": list("abcdefghij"), "label": ["PD", "Control"] * 5})
    assert subject_folds(table, 5, 0).tolist() == [3, 2, 4, 4, 1, 3, 2, 1, 0, 0]
    assert subject_folds(table, 5, 1).tolist() != subject_folds(table, 5, 0).tolist()
