"""The whole method, on phantoms in their real files."""

import io
import shutil
from pathlib import Path

import nibabel
import numpy as np
import pandas as pd
import pytest
import yaml
from PIL import Image

from pdlightning.config.loading import flatten, load_experiment
from pdlightning.evaluation.predictions import labels_of
from pdlightning.evaluation.summary import summarize
from pdlightning.inference.census.features import FeatureExtractor
from pdlightning.inference.errors import InputError, UserError
from pdlightning.inference.io import read_scan
from pdlightning.inference.predictor import load_predictor, save_predictor
from pdlightning.methods.census.folds import copy_factors
from pdlightning.phantoms import synth
from pdlightning.phantoms.fmri import phantom_series, planted_slices
from pdlightning.phantoms.writing import Person
from pdlightning.tracking.logger import start_run
from pdlightning.tracking.store import open_store
from pdlightning.training.resume import allowed_changes, with_first_values
from tests.census_cohorts import QUICK
from tests.methods.fitting import split_and_fit

pytestmark = pytest.mark.slow


def run(root, *settings):
    return split_and_fit("model.method=census", f"data.root={root}", *QUICK, *settings)


def save_nifti(voxels, file, mm=3.3):
    """`voxels` is [t, z, y, x]."""
    nibabel.save(nibabel.Nifti1Image(voxels.T, np.diag([-mm, -mm, mm, 1])), file)
    return file


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fmri")
    synth("fmri", folder, subjects=60)
    return folder


@pytest.fixture(scope="module")
def single(root):
    return run(root)


@pytest.fixture
def series(single):
    return Path(single[0].folds[0].test["path"].iloc[0])


def test_the_planted_slices_are_found_and_the_stages_told_apart(root):
    splits, outcome = run(root, "split.repeats=4", "census.counts=2,kept")
    relevance = outcome.details.tables["census/relevance"]
    assert set(relevance.nlargest(4, "score")["slice"]) == set(planted_slices())
    assert not {1, 20} & set(relevance["slice"])  # air
    assert summarize(outcome.test, splits.cohort.classes).metrics["balanced_accuracy"] >= 0.85
    assert "refitted on all subjects" in outcome.details.procedure
    (fitted,) = outcome.predictor.classifier.stages[0][1].values()
    labels = labels_of(splits.cohort.table, splits.cohort.classes)
    assert fitted.class_sizes_.sum() == copy_factors(labels, "two-stage")[labels].sum()


def test_the_stored_model_repeats_its_run_from_the_files(single, tmp_path):
    splits, outcome = single
    save_predictor(outcome.predictor, tmp_path)
    loaded = load_predictor(tmp_path)
    answers = loaded.predict([loaded.preprocess(Path(path)) for path in splits.folds[0].test["path"]])
    assert [loaded.classes[index] for index in answers.predicted] == list(outcome.test["prediction"])
    assert list(outcome.val["sample"].sort_values()) == list(splits.folds[0].val["sample"])
    assert {file.suffix for file in tmp_path.iterdir()} == {".json", ".skops"}


def test_nifti_gives_the_features_of_dicom(single, series, tmp_path):
    predictor, file = single[1].predictor, save_nifti(read_scan(series).voxels, tmp_path / "bold.nii.gz")
    assert np.array_equal(predictor.preprocess(file), predictor.preprocess(series))
    assert np.array_equal(predictor.preprocess(file.read_bytes()), predictor.preprocess(series))


@pytest.mark.parametrize(
    ("cut", "mm", "message"),
    [
        (np.s_[:, 1:], 3.3, "it has 19 slices of 24×22 voxels .* the model's series have 20 slices"),
        (np.s_[:], 2, r"\(2×2×2 mm\), and the model's series have .*3.3×3.3×3.3 mm"),
        (np.s_[:4], 3.3, "it has 4 frames, and the model's series have 6. Some of its files"),
        (np.s_[[0, 1, 2, 3, 4, 5, 0]], 3.3, "it has 7 frames.*census.first_frames=6"),
        (np.s_[:1], 3.3, "one volume, not a time series"),
    ],
)
def test_another_geometry_gets_a_message(single, series, tmp_path, cut, mm, message):
    with pytest.raises(InputError, match=message):
        single[1].predictor.preprocess(save_nifti(read_scan(series).voxels[cut], tmp_path / "bold.nii", mm))


@pytest.mark.parametrize("lost", [1, 3, 6])
def test_a_lost_dicom_file_gets_a_message(single, series, tmp_path, lost):
    shutil.copytree(series, tmp_path / "series", ignore=shutil.ignore_patterns(f"*_{lost}_S*"))
    with pytest.raises(InputError, match="missing"):
        single[1].predictor.preprocess(tmp_path / "series")


def test_the_answer_ignores_the_units_and_noise_gets_none(single, series, tmp_path):
    predictor, voxels = single[1].predictor, read_scan(series).voxels
    save_predictor(predictor, tmp_path)
    predictor = load_predictor(tmp_path)
    scaled = save_nifti((voxels * 19.37).astype("f4"), tmp_path / "scaled.nii")
    assert np.array_equal(predictor.preprocess(scaled), predictor.preprocess(series))
    noise = np.random.default_rng(0).integers(0, 1000, voxels.shape, np.int16)
    with pytest.raises(InputError, match="shows no head"):
        predictor.preprocess(save_nifti(noise, tmp_path / "noise.nii"))


def test_units_that_differ_by_class_teach_nothing(tmp_path):
    for number in range(40):
        label = ("Control", "PD")[number % 2]
        voxels = phantom_series((2, 8, 22, 24), Person(number, label, 0), effect=0)
        (tmp_path / "data" / label).mkdir(parents=True, exist_ok=True)
        scaled = np.rint(voxels * (19.37 if label == "PD" else 1)).astype(np.int16)
        save_nifti(scaled, tmp_path / "data" / label / f"sub-{number}.nii")
    scores = {}
    for tolerance in ("null", "absolute"):
        settings = ("split.folds=2", "census.counts=2", f"census.tolerance={tolerance}")
        test = run(tmp_path / "data", *settings)[1].test
        scores[tolerance] = (test["prediction"] == test["label"]).mean()
    assert scores["absolute"] > 0.95 and scores["null"] < 0.66  # chance stays under that in 39 of 40 tries


def test_work_that_began_without_the_key_keeps_the_absolute_tolerance(root):
    store, experiment = open_store(), load_experiment({"data.root": root, "model.method": "census"})
    for name, expected in (("today", None), ("earlier", "absolute")):
        settings = experiment.settings()
        if name == "earlier":
            del settings["census"]["tolerance"]
        with start_run(store, "e", name, params=flatten(settings), tags={"kind": "study"}) as logger:
            logger.log_text("config.yaml", yaml.safe_dump(settings))
        stored = store.run(logger.run_id)
        resumed = with_first_values(store, experiment, stored, None)
        assert resumed.census.tolerance == expected and not allowed_changes(store, stored, resumed)
        assert with_first_values(store, experiment, None, stored.id) == resumed


def test_an_image_gets_a_message(single, tmp_path):
    Image.radial_gradient("L").save(tmp_path / "slice.png")
    with pytest.raises(InputError, match="not an fMRI series"):
        single[1].predictor.preprocess(tmp_path / "slice.png")


def test_features_are_found_again_by_content(single, root, tmp_path, monkeypatch):
    shutil.copytree(root, tmp_path / "moved")
    original, whole_series = FeatureExtractor.extract, []

    def counting(self, voxels, slices):
        whole_series.extend([slices] * (len(slices) == 20))
        return original(self, voxels, slices)

    monkeypatch.setattr(FeatureExtractor, "extract", counting)
    assert run(tmp_path / "moved")[1].test.equals(single[1].test)
    assert not whole_series


def test_without_the_test_set_nothing_is_said_of_it(root, single):
    _, outcome = run(root, "outputs.test=false")
    assert outcome.test is None
    assert not {"census/predictions", "census/models"} & set(outcome.details.tables)
    assert outcome.details.procedure == single[1].details.procedure


def test_as_published_the_stored_split_shows_the_leak(root):
    _, outcome = run(root, "split.as_published=true", "census.counts=2")
    sides = outcome.details.split.groupby("part")["sample"].agg(set)
    assert sides["train"] & sides["test"]
    assert outcome.details.split.query("part == 'test'")["copies"].sum() == len(outcome.test)
    assert outcome.val.equals(outcome.test)
    assert outcome.predictor.extractor.tolerance == "absolute"


def test_two_classes_get_one_classifier(root):
    _, outcome = run(root, "data.task=pd-vs-control", "census.counts=2")
    assert set(outcome.details.tables["census/choices"]["scheme"]) == {"multiclass"}
    with pytest.raises(UserError, match="two stages, which need three classes"):
        run(root, "data.task=pd-vs-control", "census.classifier=logistic,logistic")


def test_a_short_series_in_the_cohort_is_named_and_can_be_allowed_for(tmp_path):
    synth("fmri", tmp_path / "data", subjects=12)
    last = next((tmp_path / "data").rglob("*_6_S*.dcm"))
    last.unlink()
    with pytest.raises(
        UserError, match=rf"(?s)1 of \d+ series.*{last.parent.name}: it has 5 frames.*first_frames=5"
    ):
        run(tmp_path / "data")
    splits, outcome = run(tmp_path / "data", "census.first_frames=5", "census.counts=1")
    assert all(
        outcome.predictor.preprocess(Path(path)).shape == (56,) for path in splits.cohort.table["path"]
    )


@pytest.mark.parametrize("setting", ["census.frames=21", "census.first_frames=21", "census.slices=3,21"])
def test_frames_and_slices_that_do_not_exist_are_refused_before_any_work(root, monkeypatch, setting):
    monkeypatch.delattr(FeatureExtractor, "extract")
    with pytest.raises(UserError, match=f"{setting.partition('=')[0]} asks for 21, but the series have"):
        run(root, setting, "census.transform=classical")


def test_train_register_and_predict(cli, experiments, root, series):
    file = experiments / "fmri" / "hierarchical.yaml"
    settings = [
        f"data.root={root}",
        "split.repeats=1",
        "census.counts=4",
        "census.classifier=bagged-trees,cubic-svm",
    ]
    run_id = cli("train", file, *settings, *QUICK, "--json").json["run_id"]
    cli("register", run_id, "stages", "--alias", "champion")
    nifti = save_nifti(read_scan(series).voxels, Path("bold.nii"))
    answers = pd.read_csv(io.StringIO(cli("predict", "stages@champion", series, nifti).out))
    assert (
        list(answers["prediction"])
        == [open_store().table(run_id, "predictions/test.csv")["prediction"][0]] * 2
    )
    assert not list(Path("mlruns").rglob("*.nb[ci]"))  # Numba's pickles
    figures = {file.stem for file in open_store().download(run_id, "figures").iterdir()}
    assert figures == {"confusion_matrix", "slice_relevance", "census_transform"}
