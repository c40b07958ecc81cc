import tarfile
from pathlib import Path

import pytest

from pdlightning import UserError, load_experiment
from pdlightning.config.data import DataConfig
from pdlightning.data.cohort import load_cohort
from pdlightning.data.splits import make_splits
from pdlightning.phantoms import synth
from tests.scans import save_pictures


def load(names=(), **settings):
    save_pictures("data", list(names))
    return load_cohort(DataConfig(root="data", **settings))


def people_by_site(cohort):
    return cohort.table.groupby("site")["subject"].nunique().to_dict()


def clinic(name, first=1, people=3):
    return [
        f"{name}/{label}/patient{first + 10 * (label == 'PD') + person}_{take}.png"
        for label in ("PD", "Control")
        for person in range(people)
        for take in (1, 2)
    ]


def test_each_source_keeps_its_layout_and_is_a_site():
    synth("tablet", Path("data/all/tablet"), 6)
    kaggle = [f"all/drawings/spiral/training/healthy/V0{n // 2 + 1}HE0{n}.png" for n in range(4)]
    listed = [f"all/Clinic B/scans/{letter}.png" for letter in "abc"]
    save_pictures("data", [*kaggle, *listed, *clinic("all/more/spirals/2020"), "all/figures/plot.png"])
    rows = "scans/a.png,ann,PD\nscans/b.png,ann,PD\nscans/c.png,bob,HC\nscans/d.png,cy,HC\n"
    Path("data/all/Clinic B/labels.csv").write_text("path,subject,label\n" + rows)
    cohort = load()
    assert (cohort.layout, cohort.classes, cohort.subjects_verified) == ("sources", ["Control", "PD"], True)
    assert people_by_site(cohort) == {"Clinic B": 2, "drawings": 2, "more": 6, "tablet": 6}
    assert [path.name for path in cohort.audit.discovery.skipped] == ["plot.png"]
    assert "Left out 1 row of labels.csv" in " ".join(cohort.audit.notices())


def test_one_id_in_two_sources_is_one_person_unless_they_are_said_to_be_apart(capsys):
    cohort = load(clinic("north") + clinic("south"))
    assert cohort.table["subject"].nunique() == 6
    assert "6 subjects in more than one source" in capsys.readouterr().err
    assert load(layout="sources").table["subject"].nunique() == 12


@pytest.mark.parametrize("names", ["visit1,visit2", "train,test", "2021-03-04,2021-05-06", "left,right"])
def test_visits_sides_and_dates_are_no_sources(names):
    assert people_by_site(load(file for name in names.split(",") for file in clinic(name))) == {"": 6}


def test_peoples_folders_above_the_classes_are_no_sources():
    assert people_by_site(load(["Ann Berg/PD/1.png", "Ann Berg/PD/2.png", "Bob Cruz/HC/1.png"])) == {"": 2}


def test_two_sources_are_left_out_in_turn_and_one_is_split_by_subject():
    save_pictures("data", clinic("north", people=4) + clinic("south", 50))

    def test_sites(root, *settings):
        splits = make_splits(load_experiment({"data.root": root, "split.by": "source"}, list(settings)))
        return [set(fold.test["site"]) for fold in splits.folds]

    assert test_sites("data", "split.folds=3") == [{"north"}, {"south"}]
    assert test_sites("data/north", "split.folds=3") == [{""}] * 3
    with pytest.raises(UserError, match="no folder for each source"):
        test_sites("data/north")


@pytest.mark.slow
def test_the_real_traces_are_76_people(real_data):
    with tarfile.open(real_data / "tablet.tar.xz") as archive:
        archive.extractall("data", filter="data")
    cohort = load()
    assert (cohort.layout, cohort.subjects_verified) == ("tablet", True)
    assert cohort.table.groupby("label")["subject"].nunique().to_dict() == {"control": 15, "parkinson": 61}
    assert set(cohort.table["shape"]) == {(512, 512)}
