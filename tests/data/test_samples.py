"""A cache holds what its key stands for."""

from pathlib import Path

import nibabel
import numpy as np
import pytest

from pdlightning import inspect, load_experiment, synth
from pdlightning.cache import cache_root
from pdlightning.config.data import DataConfig
from pdlightning.data import index, samples
from pdlightning.data.cache import load_images, preprocessing_for
from pdlightning.data.cohort import load_cohort
from pdlightning.data.splits import load_task_cohort
from pdlightning.inference.census.features import FeatureExtractor
from pdlightning.inference.errors import UserError
from pdlightning.inference.io import reading
from pdlightning.inference.preprocess import Grid, Preprocessing
from pdlightning.methods.census import features as census
from pdlightning.methods.ink import features as ink
from pdlightning.methods.ink.config import InkConfig
from pdlightning.methods.sbr.features import load_measures
from tests.scans import nm, save_dicom, save_nifti, save_pictures, volume

SPEC = Preprocessing("center-crop", 32, slices=(3,), large=False, grids=(Grid((6, 10, 8), ()),))
SERIES = np.stack([volume(0), volume(1)])
CACHES = {
    "images": lambda cohort: load_images(cohort.table, SPEC),
    "ink": lambda cohort: ink.load_features(cohort.table, InkConfig()),
    "census": lambda cohort: census.load_features(cohort, FeatureExtractor()),
}


@pytest.fixture(autouse=True)
def _empty_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("PDLIGHTNING_CACHE", str(tmp_path / "cache"))


def cohort():
    return load_cohort(DataConfig(root="data"), quiet=True)


@pytest.mark.parametrize("name", CACHES)
def test_a_file_that_changed_after_indexing_is_not_cached(name, tmp_path, monkeypatch):
    def write(seed):
        save_nifti(SERIES + seed, "data/PD/a.nii") if name == "census" else save_pictures(
            "data", ["PD/a.png"], seed
        )

    monkeypatch.setattr(index, "_stamp", lambda path: "a disk whose times don't tell")
    write(0)
    indexed = cohort()
    write(1)
    with pytest.raises(UserError, match="has changed since"):
        CACHES[name](indexed)
    assert not [file for file in tmp_path.glob(f"cache/{name}/*/*") if file.suffix != ".lock"]
    assert cohort().digest != indexed.digest


def test_the_same_voxels_under_another_header_are_another_image():
    dataset = nm(volume())
    save_dicom(dataset, "data/PD/a.dcm")
    CACHES["images"](cohort())
    dataset.Modality = "CT"
    save_dicom(dataset, "data/PD/a.dcm")
    with pytest.raises(UserError, match="its modality is CT"):
        CACHES["images"](cohort())


def test_census_features_follow_a_corrected_voxel_size():
    Path("data/PD").mkdir(parents=True)
    for mm in (2, 3):
        nibabel.save(nibabel.Nifti1Image(SERIES.T, np.diag([mm, mm, mm, 1])), "data/PD/a.nii")
        assert CACHES["census"](cohort()).geometry.spacing == (mm,) * 3


def test_damaged_images_and_index_rows_are_made_again(tmp_path):
    save_pictures("data", ["PD/a.png", "HC/b.png"])
    before = cohort()
    expected = np.array(CACHES["images"](before))
    sample = before.table["sample"][0].encode()
    for file in tmp_path.glob("cache/*/*/*"):
        content = file.read_bytes().replace(sample, b"a" * 16)
        file.write_bytes(content.replace(expected.tobytes()[:99], bytes(99)))
    assert cohort().digest == before.digest
    np.testing.assert_array_equal(CACHES["images"](cohort()), expected)


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("small", {"model.size": 32}),
        ("clinical", {"model.size": 32, "protocol.base": "clinical"}),
        ("clinical", {"model.method": "sbr"}),
        ("small", {"model.method": "compression", "compression.geometry": "resize"}),
        ("tablet", {"model.method": "ink"}),
        ("fmri", {"model.method": "census"}),
    ],
)
def test_a_new_file_is_decoded_once_and_gives_what_a_later_reading_would(kind, settings, monkeypatch):
    def prepared():
        experiment = load_experiment({"data.root": root, **settings})
        cohort = load_task_cohort(experiment)[1]
        match experiment.model.method:
            case "sbr":
                return load_measures(cohort.table).to_numpy()
            case "ink":
                return CACHES["ink"](cohort).features["measures"]
            case "census":
                return census.load_features(cohort, census.extractor_for(experiment)).values
            case "compression":
                (method := experiment.method(experiment, cohort)).prepare()
                assert method.preprocessing.geometry == "resize"
                return method.images(cohort.table)
        return load_images(cohort.table, preprocessing_for(experiment, cohort))

    root, opened, read_path = synth(kind, "data", 4), [], reading._read_path
    monkeypatch.setattr(reading, "_read_path", lambda path: opened.append(path) or read_path(path))
    at_once = prepared()
    assert len(opened) == len(set(opened)) == len(at_once)
    assert not list(cache_root().rglob("*.image"))

    monkeypatch.setenv("PDLIGHTNING_CACHE", "another-cache")
    cohort()
    np.testing.assert_array_equal(prepared(), at_once)


def test_inspect_decodes_a_new_file_once(monkeypatch):
    save_pictures("data", ["PD/a.png", "HC/b.png"])
    monkeypatch.setattr(samples, "decode", None)
    assert inspect("data")["samples"] == 2
