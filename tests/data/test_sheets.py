from pathlib import Path

import pytest
from openpyxl import Workbook

from pdlightning.config.data import DataConfig
from pdlightning.data import sheets
from pdlightning.data.cohort import load_cohort
from pdlightning.inference.errors import UserError
from tests.scans import save_nifti, save_pictures, volume

NAMES = ["scans/007.png", "scans/é b.png", "more/9.png"]
CLEAN = "path,label,subject\nscans/007.png,PD,01\nscans/é b.png,PD,01\nmore/9.png,Control,02\n"


def cohort_with(sheet, names=NAMES, **settings):
    root = save_pictures("data", names)
    (root / "labels.csv").write_bytes(sheet if isinstance(sheet, bytes) else sheet.encode())
    return load_cohort(DataConfig(root=root, **settings))


def labels(cohort):
    return {
        Path(path).name: label
        for path, label in zip(cohort.table["path"], cohort.table["label"], strict=True)
    }


def test_the_clean_sheet():
    cohort = cohort_with(CLEAN)
    assert labels(cohort) == {"007.png": "PD", "é b.png": "PD", "9.png": "Control"}
    assert (cohort.layout, cohort.table["subject"].nunique(), cohort.subjects_verified) == ("sheet", 2, True)


@pytest.mark.parametrize(
    "sheet",
    [
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        CLEAN.upper(),
        "Our scans, March,\n,,\n" + CLEAN.replace("\n", "\n,,\n\n"),
        CLEAN + CLEAN,
        CLEAN.replace("\n", ",,\n"),
        CLEAN.replace("path,label,subject", "File Name,Diagnosis,Patient_ID"),
        CLEAN.replace("PD,01\nmore", "parkinson,1.0\nmore").replace("Control", "healthy"),
        CLEAN.replace("/", "\\"),
        CLEAN.replace("\ns", "\nC:\\Users\\me\\data\\s").replace("\nm", "\n./m"),
        CLEAN.replace("scans/007.png", "7").replace("scans/", "").replace(".png", ""),
        CLEAN.replace("é", "e\u0301"),
        CLEAN.replace("01", '="01"'),
    ],
    ids=range(17),
)
def test_a_sheet_as_people_save_it_gives_the_same_cohort(sheet):
    assert cohort_with(sheet).digest == cohort_with(CLEAN).digest


def test_a_workbook_with_a_cover_sheet_and_numbers_for_ids():
    clean = cohort_with(CLEAN).digest
    book = Workbook()
    book.active.append(["About this study"])
    page = book.create_sheet()
    for row in (
        ["Title"],
        [],
        ["File", "Group", "Subject"],
        [7, "PD", 1],
        ["é b", "pd ", "01"],
        [9.0, "HC", 2],
    ):
        page.append(row)
    book.save("data/labels.xlsx")
    with pytest.raises(UserError, match=r"several label sheets \(labels.csv, labels.xlsx\)"):
        load_cohort(DataConfig(root="data"))
    assert load_cohort(DataConfig(root="data", labels="data/labels.xlsx")).digest == clean


def test_niftis_with_a_yes_or_no_column(tmp_path):
    for seed, uid in enumerate(["ab12", "0034", "1.5", "9"]):
        save_nifti(volume(seed), tmp_path / "niftis" / f"{uid}.nii.gz")
    (tmp_path / "train_labels.csv").write_text("uid,is_pathologic\nab12,1.0\n34,0E-01\n1.5,TRUE\n9,about 1\n")
    cohort = load_cohort(DataConfig(root=tmp_path))
    assert labels(cohort) == {"ab12.nii.gz": "PD", "0034.nii.gz": "Non-PD", "1.5.nii.gz": "PD"}
    assert cohort.subjects_verified


def test_a_sheet_of_subjects_finds_them_in_folders_and_names():
    cohort = cohort_with("subject,group\n7,PD\nann,HC\n", ["007/a.png", "007/b.png", "x/ann_1.png"])
    assert labels(cohort) == {"a.png": "PD", "b.png": "PD", "ann_1.png": "Control"}
    assert cohort.table["subject"].nunique() == 2


def test_an_id_among_other_words_of_a_folders_name():
    people = ["Berg, Ann (004107)", "LI^BO_2023_4114", "1001 Zoë", "Doe 4121", "Not Listed 2023 (4999)"]
    names = [f"{person}/SE 1001/{number}.png" for number, person in enumerate(people, 50)]
    sheet = "Patient ID,Diagnosis\n4107,PD\n4114,Control\n1001,PD\n4121,Control\n2023,PD\n"
    expected = {"50.png": "PD", "51.png": "Control", "52.png": "PD", "53.png": "Control"}
    cohort = cohort_with(sheet, names)
    assert labels(cohort) == expected
    stored = set(cohort.table["sample"][:2])
    resumed = load_cohort(DataConfig(root="data"), for_stored_run=True, samples=stored)
    assert set(resumed.table["sample"]) == stored


def test_a_split_column():
    cohort = cohort_with("file,class,split\n007.png,a,Training\né b.png,b,valid\n9.png,b,TEST\n")
    assert sorted(cohort.table["given"]) == ["test", "train", "val"]
    assert not cohort.subjects_verified


def test_all_that_is_left_out_is_counted(capsys):
    names = ["a.png", "b.png", "c.png", "d.png", "x/e.png", "y/e.png", "Control/f.png"]
    sheet = "file,label\na.png,PD\nb.png,\nc.png,PD\nc.png,HC\ne.png,PD\nf.png,PD\ngone.png,PD\n"
    cohort = cohort_with(sheet, names)
    assert labels(cohort) == {"a.png": "PD", "f.png": "PD"}
    assert len(cohort.audit.discovery.skipped) == 5
    notices = capsys.readouterr().err
    for words in (
        "no usable label",
        "different labels",
        "no row",
        "fits other files",
        "row 8",
        "than the folder",
    ):
        assert words in notices


def test_a_sheet_about_something_else_leaves_class_folders_alone():
    for sheet in ("age,sex\n1,M\n", "file,label\nother.png,PD\n"):
        cohort = cohort_with(sheet, ["PD/a.png", "HC/b.png"])
        assert labels(cohort) == {"a.png": "PD", "b.png": "HC"}
        assert "not used for labels" in next(iter(cohort.audit.skipped_by_reason()))


@pytest.mark.parametrize(
    ("sheet", "cause"),
    [
        ("", "no header row"),
        ("path,age\n9.png,3\n", "no header row"),
        ("path,label\n", "no rows"),
        ("path,label,Label\n9.png,PD,HC\n", "two columns"),
        ("path,label\n9.png,PD\na,b.png,PD\n", "row 3 has more cells"),
        ('path,label\n9.png,"PD\n007.png,HC\n', "row 2: a cell runs over several lines"),
        ("path,label,split\n9.png,PD,3\n", "the split is '3'"),
        ("path,label\nother.png,PD\n", "Row 2 names 'other.png'"),
        (CLEAN.encode("cp1252"), "row 3.*Save the sheet as CSV UTF-8"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
    ],
    ids=range(10),
)
def test_a_wrong_sheet_names_the_cause(sheet, cause):
    with pytest.raises(UserError, match=f"labels.csv.*{cause}"):
        cohort_with(sheet)


def test_a_sheet_past_the_limit(monkeypatch):
    monkeypatch.setattr(sheets, "MAX_SHEET_BYTES", 10)
    with pytest.raises(UserError, match="too large"):
        cohort_with(CLEAN)


def test_a_sheet_of_scans_doesnt_part_what_the_paths_join():
    cohort = cohort_with(
        "uid,pd\nann_1,1\nann_2,1\nbob_1,0\n",
        ["ann_1.png", "ann_2.png", "bob_1.png"],
        subject_pattern="[a-z]+",
    )
    assert cohort.table["subject"].nunique() == 2


def test_a_path_that_fits_two_subjects_is_not_guessed():
    cohort = cohort_with("subject,group\n1,PD\n2,HC\n", ["1/2.png", "2/a.png"])
    assert labels(cohort) == {"a.png": "Control"}
    assert "several subjects" in next(iter(cohort.audit.skipped_by_reason()))
