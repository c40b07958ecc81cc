import shutil
import zipfile
from pathlib import Path

import pydicom
import pytest

from pdlightning import UserError
from pdlightning.data.identify import identify
from pdlightning.inference.io import find_inputs

SHARED_NAMES = ["Kim Minsu", "Kim Jin", "Lee Minsu", "Lee Hana", "Ko Ara", "Ko Yuna", "Oh Sora", "Oh Hana"]


def subjects(names, **options):
    files = [Path("new", name) for name in names]
    for file in files:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.touch()
    return identify([Path("new")], files, **options)


@pytest.mark.parametrize(
    "expected",
    [
        {"sub-01/func/sub-01_bold.nii.gz": "sub-01", "sub-02/ses-2/sub-02_ses-2_bold.nii.gz": "sub-02"},
        {"V01HE01.png": "V01H", "V01HO02.png": "V01H", "V01PE01.png": "V01P"},
        {"PD/900001.jpg": "900001", "PD/900001-1.jpg": "900001", "Control/900002.jpg": "900002"},
        {
            "Patient_007_visit1.nii": "Patient_007",
            "patient7_visit2.nii": "Patient_007",
            "Patient_17.nii": "Patient_17",
        },
        {f"{name}/scan{number}.nii": name for name in ("Ann Lee", "bob", "Çelik") for number in (1, 2)},
        {f"{name}/baseline/dat.nii": name for name in ("0041", "0042", "0107")},
        {f"{c}/patient{n}/a.png": f"{c}/patient{n}" for c in ("PD", "Control") for n in (1, 2, 3)},
        {f"{name} ({4100 + 7 * n})/dat.nii": name for n, name in enumerate(["Ann Lee", "Bo Li", "Eva Kay"])}
        | {f"Jo Berg ({number})/dat.nii": f"Jo Berg ({number})" for number in (4300, 4400)},
        {f"{name} {year}/dat.nii": name for name in ("Ann Lee", "Bo Li", "Eva Kay") for year in (2019, 2021)},
        {f"{name}/dat.nii": name for name in SHARED_NAMES},
        {f"{name}_{number}.png": name for name in SHARED_NAMES for number in (1, 2)},
        # Sites, classes and running numbers are no people.
        {
            f"{site}/{900 + 7 * n + len(site)}.nii": ""
            for site in ("Northern", "South", "East")
            for n in (1, 2)
        },
        {f"{name}/img{number}.png": "" for name in ("PD", "Control") for number in (1, 2, 3)},
        {"scan.nii": ""},
        {"PD/p1.zip": "PD/p1", "Control/p1.zip": "Control/p1"},
    ],
)
def test_a_path_says_whose_a_file_is(expected):
    assert subjects(expected) == list(expected.values())


def test_reports_and_a_viewer_beside_the_scans_are_no_inputs():
    subjects(["ann/dat.nii", "ann/Report.PDF", "ann/letter.doc", "viewer.exe", "autorun.inf"])
    assert find_inputs(Path("new")) == [Path("new/ann/dat.nii")]


def test_a_pattern_or_a_sheet_says_it_where_the_path_doesnt():
    names = ["a17.nii", "b17.nii", "c9.nii", "d.nii"]
    assert subjects(names, pattern=r"(\d+)") == ["17", "17", "9", ""]
    for pattern, cause in {"(": "not a regular expression", "x(y)": "matches no path"}.items():
        with pytest.raises(UserError, match=cause):
            subjects(names, pattern=pattern)

    Path("ids.csv").write_text("File;Patient ID\na17.nii;007\nb17;7\nc9.nii;A\nc9.nii;B\n", "utf-8-sig")
    assert subjects(names, sheet=Path("ids.csv")) == ["007", "007", "", ""]
    shutil.move("ids.csv", "new")
    Path("new/answers.csv").write_text("path,subject,prediction,model,error\nd.nii,earlier,PD,dat/1,\n")
    Path("new/costs.csv").write_text("item,price\n")
    assert subjects(names) == ["007", "007", "", ""]
    with pytest.raises(UserError, match=r"costs\.csv has no header row"):
        subjects(names, sheet=Path("new/costs.csv"))


def test_a_header_says_it_unless_it_was_anonymised(volumes):
    scan = pydicom.dcmread(min(volumes.rglob("*.dcm")))

    def write(name, patient_id):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        scan.PatientID = patient_id
        scan.save_as(name)
        return Path(name)

    files = [write("a.dcm", "0042"), write("b.dcm", "ANONYMOUS"), Path("c.zip"), Path("gone.dcm")]
    with zipfile.ZipFile("c.zip", "w") as archive:
        archive.write("a.dcm")
    assert identify(files, files) == ["0042", "", "0042", ""]
    assert identify(files[:1], files[:1]) == ["0042"]

    for number in range(4):
        write(f"export/patient{number}/dat.dcm", "STUDY-A")
    assert identify([Path("export")], find_inputs(Path("export"))) == [f"patient{n}" for n in range(4)]
