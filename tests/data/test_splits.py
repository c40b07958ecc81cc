from pathlib import Path

import pytest

from pdlightning.config.loading import load_experiment
from pdlightning.data.splits import make_splits
from pdlightning.data.stored_splits import restore_splits
from pdlightning.inference.errors import UserError
from pdlightning.inference.spreadsheet import from_csv, to_csv
from tests.scans import save_pictures


def plan_of(*settings, stored=None, seen=()):
    experiment = load_experiment({"data.root": "data"}, settings)
    return make_splits(experiment, seen) if stored is None else restore_splits(experiment, stored)


def names(rows):
    return {path.partition("/data/")[2] for path in rows["path"]}


def folder_split(**sizes):
    return [
        f"{part}/{label}/{part}{n}.png"
        for part, size in sizes.items()
        for label in ("PD", "NO")
        for n in range(size)
    ]


def large(**sizes):
    first = {"PD": 1000, "Control": 2000, "SWEDD": 3000, "Prodromal": 4000}
    return [
        f"{label}/{first[label] + n}{visit}.png"
        for label, size in sizes.items()
        for n in range(size)
        for visit in ("", "-1")
    ]


def test_a_clean_given_split_is_kept_and_validation_comes_from_training(capsys):
    save_pictures("data", folder_split(train=5, test=3))
    (fold,) = plan_of().folds
    assert names(fold.test) == set(folder_split(test=3))
    assert (names(fold.train) | names(fold.val), len(fold.val)) == (set(folder_split(train=5)), 2)
    assert "own split is kept" in capsys.readouterr().err


def test_a_given_validation_set_is_kept():
    save_pictures("data", folder_split(train=2, valid=3, test=1))
    assert names(plan_of().folds[0].val) == set(folder_split(valid=3))


def test_without_a_test_folder_the_validation_folder_is_the_test_set(capsys):
    save_pictures("data", folder_split(train=4, val=2))
    assert names(plan_of().folds[0].test) == set(folder_split(val=2))
    assert "serves as the test set" in capsys.readouterr().err


def test_a_copy_on_both_sides_forces_a_new_split(capsys):
    save_pictures("data", folder_split(train=5, test=5))
    save_pictures("data", {"test/PD/copy.png": 0})
    splits = plan_of()
    assert "split shares subjects" in capsys.readouterr().err
    assert splits.table["sample"].is_unique and len(splits.folds[0].test) == 4


def test_the_real_spirals(real_data, capsys):
    root = f"data.root={real_data / 'drawings' / 'spiral'}"
    table = plan_of(root).table
    notices = capsys.readouterr().err
    assert "the folder's split shares subjects" in notices and "15 drawings of V55H" in notices
    assert (len(table), table["subject"].nunique(), table.groupby("subject")["part"].nunique().max()) == (
        87,
        27,
        1,
    )
    (fold,) = plan_of(root, "split.as_published=true").folds
    assert (len(fold.train), len(fold.test)) == (72, 30) and fold.val is fold.test
    assert all("/testing/" in path for path in fold.test["path"])


def test_as_published_without_a_given_split_is_80_to_20_of_images():
    save_pictures("data", large(PD=15, Control=10))
    (fold,) = plan_of("split.as_published=true").folds
    assert fold.test["label"].value_counts().to_dict() == {"PD": 6, "Control": 4}
    assert set(fold.test["subject"]) & set(fold.train["subject"])


def test_repeats_without_folds_are_different_hold_outs():
    save_pictures("data", large(PD=10, Control=10))
    folds = plan_of("split.repeats=3").folds
    assert [(fold.repeat, fold.fold) for fold in folds] == [(0, 0), (1, 0), (2, 0)]
    assert len({tuple(fold.test["sample"]) for fold in folds}) == 3


def test_leave_one_subject_out_has_a_fold_for_each_subject_of_the_task():
    save_pictures("data", large(PD=3, Control=4, SWEDD=2))
    folds = plan_of("split.folds=loso", "data.task=pd-vs-control").folds
    assert [(len(fold.test), fold.test["subject"].nunique()) for fold in folds] == [(2, 1)] * 7


def test_shuffled_labels_move_between_the_subjects_of_the_task():
    save_pictures("data", large(PD=12, Control=8, Prodromal=5))
    real = plan_of().cohort.table
    first, again, other = (
        plan_of("control=shuffled-labels", f"seed={seed}").cohort.table for seed in (0, 0, 1)
    )
    assert first["sample"].equals(real["sample"]) and sorted(first["label"]) == sorted(real["label"])
    assert (first.groupby("subject")["label"].nunique() == 1).all()
    assert first.equals(again)
    assert not first["label"].equals(real["label"]) and not first["label"].equals(other["label"])


@pytest.mark.parametrize("setting", ["split.folds=3", "split.as_published=true", "control=shuffled-labels"])
def test_a_stored_split_stands_in_for_splitting(setting):
    save_pictures("data", large(PD=5, Control=5))
    splits = plan_of(setting)
    Path("split.csv").write_text(to_csv(splits.table))
    assert "data/" not in Path("split.csv").read_text()
    assert plan_of(setting, "split.seed=9").digest != splits.digest
    assert plan_of(setting, "split.seed=9", stored=from_csv("split.csv")).table.equals(splits.table)


def test_a_stored_split_refuses_changed_data():
    save_pictures("data", large(PD=5, Control=5))
    stored = plan_of().table
    Path("data/PD/1000.png").unlink()
    Path("data/PD/1001.png").rename("data/Control/1001.png")
    save_pictures("data", ["PD/1998.png", "PD/1999.png"], first_seed=99)
    with pytest.raises(UserError, match="digest: 1 samples are missing, 2 are new and 1 have another label"):
        plan_of(stored=stored)


@pytest.mark.parametrize(
    ("sizes", "setting", "cause"),
    [
        ({"PD": 9, "Control": 2}, "seed=0", "Class Control has 2 subjects, and a split needs 3"),
        ({"PD": 9, "Control": 4}, "split.folds=5", "Class Control has 4 subjects, and split.folds=5 needs 5"),
        ({"PD": 9, "Control": 2}, "split.folds=loso", "Class Control has too few subjects"),
        ({"PD": 9}, "seed=0", "one class"),
        ({"PD": 3, "Control": 3}, "split.only=1", "from 0 to 0"),
    ],
)
def test_too_little_data_is_named(sizes, setting, cause):
    save_pictures("data", large(**sizes))
    with pytest.raises(UserError, match=cause):
        plan_of(setting)


@pytest.mark.parametrize(
    "sizes", [{"Control": 3, "Prodromal": 1}, {"Control": 2, "SWEDD": 1}, {"Control": 2, "SWEDD": 2}]
)
def test_three_subjects_a_class_are_enough(sizes):
    save_pictures("data", large(PD=3, **sizes))
    splits = plan_of()
    assert (splits.table.groupby("part")["label"].nunique() == 2).all()


@pytest.mark.parametrize("setting", ["seed=0", "split.folds=3", "split.folds=loso", "split.repeats=4"])
def test_subjects_that_a_model_has_seen_are_never_tested(setting):
    save_pictures("data", large(PD=10, Control=10))
    table = plan_of().cohort.table
    seen = table[table["path"].str.contains(r"[0-5]-1\.png")]  # one of each subject's two scans
    for fold in plan_of(setting, seen=set(seen["sample"])).folds:
        assert len(fold.test) and not set(fold.test["subject"]) & set(seen["subject"])
        assert len(fold.train) + len(fold.val) + len(fold.test) == len(table)
    with pytest.raises(UserError, match="Class PD has 0 subjects that the model to be fine-tuned hasn't"):
        plan_of(setting, seen=set(table["sample"][table["label"] == "PD"]))


def test_a_given_test_set_that_a_model_has_seen_is_not_used():
    save_pictures("data", folder_split(train=5, test=3))
    seen = set(plan_of().folds[0].test["sample"])
    assert not seen & set(plan_of(seen=seen).folds[0].test["sample"])


def test_as_published_a_validation_folder_goes_to_training():
    save_pictures("data", folder_split(train=3, val=2, test=2))
    splits = plan_of("split.as_published=true")
    assert names(splits.folds[0].train) == set(folder_split(train=3, val=2))
    assert plan_of("split.as_published=true", stored=splits.table).digest == splits.digest

    # Version 0.1.0 stored no row for those samples.
    table = splits.cohort.table
    stored = splits.table[~splits.table["sample"].isin(table["sample"][table["given"] == "val"])]
    restored = plan_of("split.as_published=true", stored=stored)
    assert names(restored.folds[0].train) == set(folder_split(train=3))
    assert restored.cohort.digest == splits.cohort.digest


@pytest.mark.parametrize("setting", ["split.folds=3", "control=shuffled-labels"])
def test_a_stored_split_keeps_subjects_that_are_now_read_differently(setting, capsys):
    save_pictures("data", large(PD=8, Control=8))
    before = plan_of(setting, "data.subject_pattern=/(.*)")  # each file is a subject
    now = plan_of(setting, stored=before.table)
    assert now.table.equals(before.table) and now.cohort.digest == before.cohort.digest
    notices = capsys.readouterr().err
    assert "read differently: 16, where the run has 32" in notices and "optimistic" in notices
