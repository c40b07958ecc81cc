import shutil
from pathlib import Path
from unittest.mock import patch

import pytest

import pdlightning
from pdlightning import UserError, load_experiment, load_splits
from pdlightning.config.sweep import Sweep
from pdlightning.data.splits import make_splits
from pdlightning.data.stored_splits import restore_splits
from pdlightning.data.subjects import Subjects
from pdlightning.studies.parent import ParentRunner
from pdlightning.tracking.store import open_store
from tests import tiny
from tests.scans import save_pictures
from tests.stored_runs import stored_split


def visits(people, *visits):
    return [f"{'PD' if n % 2 else 'Control'}/sub-{n:02}_v{visit}.png" for n in people for visit in visits]


def experiment(*settings, root="data"):
    return load_experiment({"data.root": root}, settings)


def people(rows):
    return {Path(path).name[:6] for path in rows["path"]}


def scored(fold):
    return fold.test[["sample", "subject", "label"]].to_numpy().tolist()


@pytest.mark.parametrize("setting", ["seed=0", "split.folds=3", "split.repeats=2"])
def test_split_like_keeps_sides_and_test_samples_while_the_data_grows(setting):
    save_pictures("data", visits(range(12), 0))
    before = load_splits(experiment(setting))
    run_id = stored_split(experiment(setting))
    save_pictures("data", visits(range(12), 1, 2) + visits(range(12, 16), 0), first_seed=100)
    assert not set(before.table["subject"]) <= set(load_splits(experiment()).table["subject"])

    like = experiment(f"split.like={run_id[:8]}")
    now = load_splits(like)
    for old, new in zip(before.folds, now.folds, strict=True):
        assert scored(new) == scored(old) and people(new.val) == people(old.val)
        assert people(new.train) == people(old.train) | {f"sub-{n}" for n in range(12, 16)}
        assert len(new.train) == 3 * len(old.train) + 4
    restored = restore_splits(like, now.table)
    assert (restored.digest, restored.cohort.digest) == (now.digest, now.cohort.digest)


def test_split_like_refuses_what_it_cannot_keep():
    save_pictures("data", visits(range(12), 0, 1))
    save_pictures("other", visits(range(20, 32), 0), first_seed=100)
    like = f"split.like={stored_split(experiment())}"
    by_file = f"split.like={stored_split(experiment('data.subject_pattern=/(.*)'))}"
    for wrong, cause in [
        (experiment(like, "split.folds=3"), "split.folds is 3, but split.like"),
        (experiment(like, "split.as_published=true"), "runs that split by subject"),
        (experiment(like, "split.only=1"), "from 0 to 0"),
        (experiment(like, root="other"), "has no subject of run"),
        (experiment(by_file), "in both its test set and its training data"),
        (experiment("split.like=0000"), "No run 0000"),
    ]:
        with pytest.raises(UserError, match=cause):
            load_splits(wrong)
    with pytest.raises(UserError, match="load_splits"):
        make_splits(experiment(like))


def sweep_runner(experiment):
    sweep = Sweep(
        name="rates", base=experiment.settings(), space={"protocol.lr": {"low": 1e-4, "high": 1e-2}}
    )
    runner = ParentRunner(sweep, [experiment], force=False)
    runner.run_id = "parent"
    return runner


def test_data_that_changes_during_a_study_or_sweep_is_refused():
    save_pictures("data", visits(range(8), 0))
    options = sweep_runner(experiment()).train_options("trial 0")
    assert load_splits(experiment("control=shuffled-labels"), options["data_states"]).folds
    save_pictures("data", visits([8], 0), first_seed=100)
    with pytest.raises(UserError, match="has changed since the study or sweep began"):
        pdlightning.train(experiment(), **options)


def test_a_sweep_refuses_to_split_like_a_run_with_folds():
    save_pictures("data", visits(range(8), 0))
    with pytest.raises(UserError, match="single split"):
        sweep_runner(experiment(f"split.like={stored_split(experiment('split.folds=2'))}"))


@pytest.mark.slow
def test_a_run_like_another_is_resumed_and_paired_with_it(cli, trained, scans):
    root = Path(shutil.copytree(scans, "grown"))
    save_pictures(root, [f"test/{label}/new_{label}.png" for label in ("PD", "Non-PD")])
    result = pdlightning.train(tiny.experiment(root, f"split.like={trained}", "protocol.epochs=1"))
    assert "39 samples" in cli("resume", result.run_id, "protocol.epochs=2").err
    comparison = cli("compare", trained, result.run_id, "--json").json
    assert comparison["tests"] and not comparison["untested"]


@pytest.mark.slow
def test_evaluate_leaves_out_follow_up_visits_or_says_that_it_could_not(cli):
    save_pictures("data", visits(range(10), 0))
    save_pictures("later", visits(range(14), 1), first_seed=100)
    run_id = pdlightning.train(tiny.experiment("data", "protocol.epochs=1")).run_id

    def evaluate(*options):
        result = cli("evaluate", run_id, "later", "outputs.figures=false", *options, "--json").json
        return result["metrics"]["test/subjects"], "overlap unchecked" in result["marks"]

    assert evaluate() == (2 + 4, False)
    assert evaluate("--unrelated-ids") == (14, True)
    Path("data").rename("moved")
    assert evaluate() == (14, True)
    assert evaluate("--training-data", "moved") == (2 + 4, False)
    assert "holds no sample" in cli("evaluate", run_id, "later", "--training-data", "later", code=2).err


def test_runs_on_two_folders_of_the_same_people_are_fused_only_with_the_same_sides(cli):
    for number, kind in enumerate(("spiral", "wave")):
        names = [f"{kind}/{name}" for name in visits(range(10), 0, 1)]
        save_pictures("data", names, first_seed=100 * number)
    spiral, wave = (stored_split(experiment(root=f"data/{kind}")) for kind in ("spiral", "wave"))
    assert "would leak" in cli("fuse", spiral, wave, code=2).err
    like = stored_split(experiment(f"split.like={spiral}", root="data/wave"))
    shutil.move("data", "moved")
    assert "can't be ruled out" in cli("fuse", spiral, wave, code=2).err
    assert cli("fuse", spiral, like, "--json").json["metrics"]["test/subjects"] == 2


@pytest.mark.slow
def test_a_run_resumes_and_registers_with_subjects_that_are_now_read_differently(cli):
    save_pictures("data", visits(range(6), 0, 1))
    settings = tiny.experiment("data", "protocol.epochs=1", "control=shuffled-labels")
    with patch("pdlightning.data.cohort.find_subjects", return_value=Subjects()):  # a subject for each file
        run_id = pdlightning.train(settings).run_id
    split = open_store().table(run_id, "split.csv")

    assert "now read differently: 6, where the run has 12" in cli("resume", run_id, "protocol.epochs=2").err
    with patch("pdlightning.data.cohort.find_subjects", side_effect=UserError("Who is who?")):
        assert "not clear who is who" in cli("resume", run_id).err
        assert "repeats its run's answers" in cli("register", run_id, "old").out
    assert open_store().table(run_id, "split.csv").equals(split)
    assert set(open_store().table(run_id, "predictions/test.csv")["subject"]) <= set(split["subject"])
