import io
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from pdlightning import UserError, load_model
from pdlightning.config.loading import load_experiment
from pdlightning.data.splits import make_splits
from pdlightning.methods.ink import features
from pdlightning.methods.ink.config import InkConfig
from pdlightning.methods.ink.features import load_features
from pdlightning.phantoms import synth
from pdlightning.phantoms.photo import phone_photo
from pdlightning.tracking.store import open_store
from tests.drawings import sheet_of, zipped
from tests.methods.fitting import fit

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """Ten people, with a spiral and a wave each."""
    folder = tmp_path_factory.mktemp("drawings")
    synth("drawings", folder, subjects=10, effect=3)
    for kind in ("spiral", "wave"):
        shutil.rmtree(folder / kind / "training")
    return folder


def settings(root, *more):
    return [
        f"data.root={root}",
        "model.method=ink",
        "ink.candidates=[measures]",
        "outputs.figures=false",
        *more,
    ]


def train(cli, root, *more):
    Path("ink.yaml").write_text("model: {method: ink}")
    return cli("train", "ink.yaml", *settings(root, *more), "--json").json


def planned(root, *more):
    experiment = load_experiment({}, settings(root, *more))
    return experiment, make_splits(experiment)


def test_the_model_repeats_its_run_and_answers_a_photo_as_it_does_the_scan(cli, root):
    more = ("split.test=0.4",)
    run = train(cli, root, *more)
    assert run["metrics"]["test/accuracy"] == run["metrics"]["test/subject_accuracy"] == 1
    cli("register", run["run_id"], "ink", "--alias", "best")
    model, test = (
        load_model("ink@best"),
        planned(root, *more)[1].folds[0].test.groupby(["label", "kind"]).head(1),
    )
    stored = open_store().table(run["run_id"], "predictions/test.csv").set_index("sample").loc[test["sample"]]
    scans = model.predict(test["path"])
    assert list(scans["p_parkinson"]) == pytest.approx(list(stored["p_parkinson"]), abs=1e-5)

    photos = model.predict(
        [phone_photo(Image.open(path), n, 2000, n % 2) for n, path in enumerate(test["path"])]
    )
    assert list(photos["prediction"]) == list(scans["prediction"]) == list(test["label"])
    assert list(photos["p_parkinson"]) == pytest.approx(list(scans["p_parkinson"]), abs=0.1)
    person = model.predict(
        zipped({f"{n}.png": Path(path).read_bytes() for n, path in enumerate(test["path"][:2])})
    )
    assert list(person["p_parkinson"]) == pytest.approx([scans["p_parkinson"][:2].mean()])


def test_fused_kinds_give_one_answer_per_person(cli, root, tmp_path):
    runs = [train(cli, root, f"data.kind={kind}", "split.folds=2")["run_id"] for kind in ("spiral", "wave")]
    fused = cli("fuse", *runs, "--rule", "soft", "--json").json
    assert fused["metrics"]["test/samples"] == 10
    for code in ("V01H", "V01P"):
        (tmp_path / "people" / code).mkdir(parents=True)
        for n, file in enumerate(root.rglob(f"{code}*")):
            shutil.copy(file, tmp_path / "people" / code / f"{n}.png")
    table = pd.read_csv(io.StringIO(cli("predict", fused["run_id"], "people").out))
    assert [Path(path).name for path in table["path"]] == ["V01H", "V01P"]
    assert list(table["prediction"]) == ["healthy", "parkinson"]


def test_nothing_is_fitted_or_chosen_on_the_test_subjects(root):
    experiment, splits = planned(root, "ink.candidates=[baseline,measures]", "split.test=0.2")
    fold, table = splits.folds[0], splits.cohort.table
    swapped = table["label"].map({"healthy": "parkinson", "parkinson": "healthy"})
    lying = table.assign(label=table["label"].mask(table["sample"].isin(fold.test["sample"]), swapped))
    honest, misled = (
        fit(experiment, splits),
        fit(experiment, replace(splits, cohort=splits.cohort.with_rows(lying))),
    )
    assert list(honest.test["p_parkinson"]) == list(misled.test["p_parkinson"])
    assert honest.details.tables["ink_candidates"].equals(misled.details.tables["ink_candidates"])
    assert not set(honest.val["subject"]) & set(honest.test["subject"])
    scores = honest.details.tables["ink_candidates"].set_index("candidate")
    assert honest.details.tags["ink_candidate"] == scores["inner_brier"].idxmin() == scores["chosen"].idxmax()


def test_runs_side_by_side_read_each_drawing_once(root, tmp_path, monkeypatch):
    table, reads, read = planned(root)[1].cohort.table.head(4), [], features.find_drawings
    monkeypatch.setenv("PDLIGHTNING_CACHE", str(tmp_path))
    monkeypatch.setattr(features, "find_drawings", lambda page: reads.append(1) or read(page))
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(lambda _: load_features(table, InkConfig()), range(2))
    assert len(reads) == 4
    assert np.array_equal(first.features["measures"], second.features["measures"])


def test_a_few_blank_pages_are_left_out_and_many_are_refused(root, tmp_path, capfd):
    copy = shutil.copytree(root, tmp_path / "copy")

    def add_blank(repeat):
        paper = np.random.default_rng(repeat).normal(225, 4, (200, 200)).astype(np.uint8)
        Image.fromarray(paper).save(copy / "spiral" / "testing" / "healthy" / f"V01HE0{repeat}.png")

    add_blank(2)
    outcome = fit(*planned(copy, "split.folds=2"))
    assert (outcome.details.metrics["pictures_left_out"], len(outcome.test)) == (1, 20)
    assert "V01HE02.png: no drawing was found" in capfd.readouterr().err
    for repeat in range(3, 9):
        add_blank(repeat)
    with pytest.raises(UserError, match="no spiral or wave in 7 of the 27 files"):
        fit(*planned(copy, "split.folds=2"))


def test_a_source_is_left_out_and_its_model_takes_paper_and_tablet(cli, root, tmp_path, capfd):
    both = tmp_path / "both"
    shutil.copytree(root, both / "paper")
    synth("tablet", both / "tablet", subjects=9, effect=3)
    # A sheet with two drawings is one sample.
    spiral, wave = (next(both.rglob(f"V01H{kind}*")) for kind in "EO")
    sheet_of([Image.open(spiral), Image.open(wave)], 2).save(spiral)
    outcome = fit(*planned(both, "split.by=source", "split.folds=2"))
    assert (
        "Left out 10 drawings from a fold's scores: that fold was trained only on spirals"
        in capfd.readouterr().err
    )
    assert outcome.test.groupby(["fold", "site"]).size().to_dict() == {(0, "paper"): 10, (1, "tablet"): 9}
    assert outcome.predictor.kinds == ["spiral", "wave"]

    # Alone, the tablet's folder is split by subject, and the model repeats the run from a trace's bytes.
    experiment, splits = planned(both / "tablet", "split.test=0.3")
    outcome, rows = fit(experiment, splits), splits.folds[0].test
    answers = outcome.predictor.predict(
        [outcome.predictor.preprocess(Path(p).read_bytes()) for p in rows["path"]]
    )
    assert answers.probabilities[:, 1] == pytest.approx(list(outcome.test["p_parkinson"]))


def test_the_settings_of_removed_views_are_read_and_not_trained(root):
    stored = {"model.method": "ink", "ink": {"candidates": ["measures+dino"], "dino_weights": None}}
    experiment = load_experiment(stored, [f"data.root={root}"])
    splits = make_splits(experiment)
    with pytest.raises(UserError, match=r"measures\+dino, which was removed"):
        experiment.method(experiment, splits.cohort).check(splits)
