import shutil
from pathlib import Path

import numpy as np
import pydicom
import pytest
from sklearn.metrics import roc_auc_score

from pdlightning.config.data import DataConfig
from pdlightning.data.cohort import load_cohort
from pdlightning.data.matching import same_subjects
from pdlightning.inference.errors import UserError
from pdlightning.phantoms import datspect, drawings, synth
from pdlightning.phantoms.striatum import anatomy_of, scan_of
from pdlightning.phantoms.writing import Person, make_people


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("kind", "shapes", "classes"),
    [
        ("small", {(109, 91)}, ["Non-PD", "PD"]),
        ("large", {(733, 612)}, ["Control", "SWEDD", "PD"]),
        ("ppmi", {(91, 109, 91)}, ["Control", "SWEDD", "PD"]),
        ("drawings", {(256, 256), (256, 512)}, ["healthy", "parkinson"]),
        ("tablet", {(512, 512)}, ["control", "parkinson"]),
    ],
)
def test_each_kind_reads_as_its_layout_and_is_deterministic(kind, shapes, classes):
    synth(kind, Path("first"), 6)
    synth(kind, Path("again"), 6)
    assert contents("first") == contents("again")
    shutil.copytree("first", "copy", ignore=shutil.ignore_patterns(".*"))
    cohort = load_cohort(DataConfig(root="copy"))
    assert (cohort.layout, set(cohort.table["shape"]), cohort.classes) == (kind, shapes, classes)
    assert (cohort.table["subject"].nunique(), cohort.phantom) == (6, True)
    synth(kind, Path("again"), 4, seed=1)
    other = load_cohort(DataConfig(root="again"))
    assert (other.layout, other.table["subject"].nunique()) == (kind, 4)
    assert same_subjects(cohort, other).empty


def test_a_ppmi_download_has_names_pet_objects_and_projections():
    synth("ppmi", Path("out"), 4)
    headers = [pydicom.dcmread(file, stop_before_pixels=True) for file in Path("out").rglob("*.dcm")]
    kinds = {(header.Modality, header.ImageType[2]) for header in headers}
    assert kinds == {("NM", "RECON TOMO"), ("PT", "RECON TOMO"), ("NM", "TOMO")}
    assert all(header.PatientID in str(header.PatientName) for header in headers)


def test_other_content_is_never_overwritten(monkeypatch):
    synth("small", Path("out"), 2)
    before = contents("out")
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(datspect, "save_image", lambda *_: 1 / 0)
        synth("small", Path("out"), 3)
    assert contents("out") == before
    for file in (Path("out/notes.txt"), next(Path("out").rglob("*.png"))):
        file.write_text("mine")
        with pytest.raises(UserError, match=f"holds other files, such as .*{file.name}"):
            synth("small", Path("out"), 2)
        assert file.read_text() == "mine"
        file.unlink()


def test_without_an_effect_the_group_changes_nothing():
    def scan(group, effect):
        person = Person(0, group, 0)
        return scan_of(anatomy_of(person, effect), 1, person.random(1))

    assert np.array_equal(scan("PD", 0), scan("Control", 0))
    assert not np.array_equal(scan("PD", 1), scan("Control", 1))
    assert drawings._handwriting_of(Person(0, "parkinson", 0), 0) == drawings._handwriting_of(
        Person(0, "healthy", 0), 0
    )


@pytest.mark.parametrize("planes", [range(40, 41), range(41, 44), range(41, 43), range(88, 91)])
def test_some_planes_are_those_of_the_whole_scan(planes):
    person = Person(0, "PD", 0)
    whole, some = (scan_of(anatomy_of(person, 1), 0, person.random(1), part) for part in (range(91), planes))
    assert np.array_equal(some, whole[planes])


def test_pd_loses_the_posterior_putamen_and_the_classes_overlap():
    everybody = make_people(150, {"PD": 1, "Control": 1, "SWEDD": 1}, seed=0)
    groups = np.array([person.group for person in everybody])
    ratios = []
    for person in everybody:
        plane = scan_of(anatomy_of(person, 1), 0, person.random(1), range(41, 42))[0]
        ratios.append(
            min(plane[48:54, 27:35].mean(), plane[48:54, 56:64].mean()) / plane[72:84, 35:55].mean()
        )
    loss = -np.array(ratios)
    assert 0.9 < roc_auc_score(groups == "PD", loss) < 0.999
    assert roc_auc_score(groups[groups != "PD"] == "SWEDD", loss[groups != "PD"]) < 0.75
