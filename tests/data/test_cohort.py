import shutil

import numpy as np
import pytest

from pdlightning.config.data import DataConfig
from pdlightning.data.classes import canonical_name
from pdlightning.data.cohort import load_cohort, select
from pdlightning.inference.errors import UserError
from pdlightning.inference.forms import InputForm
from pdlightning.phantoms.writing import write_collection_sheet
from tests.scans import nm, save_dicom, save_nifti, save_pictures, series, volume


def cohort_of(names, **settings):
    return load_cohort(DataConfig(root=save_pictures("data", names), **settings))


def counts(cohort):
    return cohort.table["label"].value_counts().to_dict()


def people(cohort):
    """The file names of each subject."""
    names = cohort.table["path"].str.rpartition("/")[2]
    return sorted(sorted(group) for _, group in names.groupby(cohort.table["subject"]))


@pytest.mark.parametrize(
    ("expected", "names"),
    [
        (
            "PD",
            ["pd", "Parkinson", "Parkinson's Disease", "patient", "YES", "PatientSpiral", "wave_parkinson"],
        ),
        ("Control", ["control", "Healthy", "HC", "Healthy Control", "HealthySpiral"]),
        ("Non-PD", ["no", "non-PD", "Non PD", "non_pd"]),
        ("GenCohort PD", ["GenCohort PD"]),
        ("PD-", ["PD-"]),
    ],
)
def test_meanings(expected, names):
    assert {canonical_name(name) for name in names} == {expected}


def test_small_has_a_subject_per_file_and_says_so(capsys):
    cohort = cohort_of(["train/YES/3001.png", "train/NO/3001.png", "test/YES/3002.png", "test/NO/2.png"])
    assert (cohort.layout, cohort.classes, cohort.subjects_verified) == ("small", ["NO", "YES"], False)
    assert cohort.table["subject"].nunique() == 4
    assert sorted(cohort.table["given"]) == ["test", "test", "train", "train"]
    assert "subjects unverified" in capsys.readouterr().err


def test_large_with_all_its_flaws(tmp_path, capsys):
    names = {
        **{"PD/900001.jpg": 1, "PD/900001-1.jpg": 2, "PD/900002.JPG": 3, "PD/900003.jpg": 3},
        **{"PD/900003-1.jpg": 4, "PD/900004.jpg": 5, "SWEDD/900004.jpg": 6, "Control/900005.jpg": 7},
        **{"Control/900006.jpg": 8, "PD/900007.jpg": 8},
    }
    root = save_pictures("data/Dataset", names)
    (root / "PD" / "PD.zip").write_bytes(b"PK\3\4")
    (root / "PD" / "900008.jpg").write_text("version https://git-lfs.github.com/spec/v1\n")
    cohort = load_cohort(DataConfig(root=root.parent))
    assert (cohort.layout, cohort.subjects_verified) == ("large", True)
    assert cohort.classes == ["Control", "SWEDD", "PD"]
    assert people(cohort) == [
        ["900001-1.jpg", "900001.jpg"],
        ["900002.JPG", "900003-1.jpg"],  # a copy shows that these two numbers are one person's
        ["900004.jpg", "900004.jpg"],
        ["900005.jpg"],
    ]
    assert (cohort.table.groupby("subject")["sample"].min() == sorted(set(cohort.table["subject"]))).all()
    notices = capsys.readouterr().err
    for words in ("2 files", "another label", "archive", "Git LFS", "copies count once", "1 subject in more"):
        assert words in notices


def test_numbers_that_start_again_in_each_class_are_not_subjects():
    cohort = cohort_of(["PD/1001.png", "PD/1002.png", "Control/1001.png", "Control/1002.png"])
    assert (cohort.layout, cohort.subjects_verified, len(people(cohort))) == ("folders", False, 4)


def test_a_clone_without_lfs_names_the_cause(tmp_path):
    (tmp_path / "PD").mkdir()
    (tmp_path / "PD" / "900001.jpg").write_text("version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(UserError, match=r"900001\.jpg: it is a Git LFS pointer"):
        load_cohort(DataConfig(root=tmp_path))


def test_kaggles_archive_with_its_second_copy():
    names = [
        *("spiral/training/healthy/V03HE2.png", "wave/testing/healthy/V03HO01.png"),
        *("spiral/testing/parkinson/V03PE01.png", "wave/training/healthy/V55HO01.png"),
    ]
    once = cohort_of(names)
    save_pictures("data/drawings", names)
    twice = load_cohort(DataConfig(root="data"))
    assert (twice.layout, twice.classes, twice.digest) == ("drawings", ["healthy", "parkinson"], once.digest)
    assert people(twice) == [["V03HE2.png", "V03HO01.png"], ["V03PE01.png"], ["V55HO01.png"]]
    assert len(twice.audit.duplicates) == 4
    spirals = select(twice, DataConfig(root="data", kind="spiral"))
    assert people(spirals) == [["V03HE2.png"], ["V03PE01.png"]]
    assert set(spirals.table["subject"]) < set(twice.table["subject"])


def test_the_real_drawings(real_data):
    cohort = load_cohort(DataConfig(root=real_data / "drawings"))
    assert counts(cohort) == {"healthy": 102, "parkinson": 102}
    assert (cohort.table["subject"].nunique(), cohort.table["pooled"].sum(), cohort.phantom) == (
        28,
        30,
        False,
    )


def test_several_spellings_become_the_canonical_name():
    cohort = cohort_of(["HealthySpiral/a.png", "HealthyWave/b.png", "train/Patient/c.png", "test/PD/d.png"])
    assert counts(cohort) == {"Control": 2, "PD": 2}
    assert sorted(cohort.table["kind"]) == ["", "", "spiral", "wave"]


def test_other_classes_under_a_wrapping_folder():
    cohort = cohort_of(["set é/cats/x/1.png", "set é/cats/2.png", "set é/=1+1/3.png", "loose.png"])
    assert counts(cohort) == {"cats": 2, "=1+1": 1}
    assert list(cohort.audit.skipped_by_reason()) == ["it lies in no class folder"]


def test_a_pattern_names_the_subjects():
    names = ["PD/ann_1.png", "PD/ann_2.png", "HC/bob_1.png", "HC/odd.png"]
    cohort = cohort_of(names, subject_pattern=r"/([a-z]+)_\d")
    assert people(cohort) == [["ann_1.png", "ann_2.png"], ["bob_1.png"]]
    assert cohort.subjects_verified
    with pytest.raises(UserError, match="subject_pattern doesn't match"):
        cohort_of(names, subject_pattern="nobody")


def test_the_digest_follows_content_and_labels_but_not_paths():
    first = cohort_of(["PD/a.png", "Control/b.png"])
    moved = load_cohort(DataConfig(root=save_pictures("elsewhere", ["PD/z.tif", "Control/y.bmp"])))
    swapped = load_cohort(DataConfig(root=save_pictures("swapped", ["Control/a.png", "PD/b.png"])))
    assert first.digest == moved.digest != swapped.digest


@pytest.mark.parametrize(
    ("folders", "task", "resolved", "classes"),
    [
        ("PD Control SWEDD Prodromal", "auto", "pd-vs-nonpd", {"Non-PD": 2, "PD": 1}),
        ("PD Control SWEDD", "pd-vs-swedd", "pd-vs-swedd", {"SWEDD": 1, "PD": 1}),
        ("PD Control SWEDD", "all", "all", {"Control": 1, "SWEDD": 1, "PD": 1}),
        ("parkinson healthy", "auto", "pd-vs-control", {"healthy": 1, "parkinson": 1}),
        ("YES NO", "auto", "pd-vs-nonpd", {"NO": 1, "YES": 1}),
        ("PD HC Prodromal", "staging", "staging", {"HC": 1, "Prodromal": 1, "PD": 1}),
        ("MSA Control", "auto", "all", {"Control": 1, "MSA": 1}),
    ],
)
def test_tasks(folders, task, resolved, classes, capsys):
    whole = cohort_of([f"{folder}/a.png" for folder in folders.split()])
    cohort = select(whole, DataConfig(root="data", task=task))
    assert (cohort.task, cohort.classes, counts(cohort)) == (resolved, list(classes), classes)
    assert ("outside the task" in capsys.readouterr().err) == (len(cohort.table) < len(whole.table))


def test_a_task_that_the_data_cant_serve():
    with pytest.raises(UserError, match="needs a class for SWEDD, and the data has NO, YES"):
        select(cohort_of(["YES/a.png", "NO/b.png"]), DataConfig(root="data", task="pd-vs-swedd"))


def ppmi_tree(root, patient_id=None):
    scans = [
        series(0, "PD"),
        series(0, "PD", 1),
        series(1, "Control"),
        series(2, "GenCohort PD"),
        series(3, "PD"),
        series(4, "PD"),
    ]
    for seed, one in enumerate(scans):
        dataset = nm(volume(seed), one.person.number)
        dataset.PatientID = dataset.PatientID if patient_id is None else patient_id
        save_dicom(dataset, one.path(root))
    write_collection_sheet(root, scans)
    return DataConfig(root=root)


@pytest.mark.parametrize("patient_id", [None, "", "SAME"])
def test_a_ppmi_tree(tmp_path, patient_id):
    data = ppmi_tree(tmp_path, patient_id)
    cohort = load_cohort(data)
    assert (cohort.layout, cohort.subjects_verified, cohort.table["subject"].nunique()) == ("ppmi", True, 5)
    assert counts(select(cohort, data)) == {"PD": 4, "Control": 1}


def test_an_older_download_and_a_search_export(tmp_path):
    data = ppmi_tree(tmp_path)
    clean = load_cohort(data).digest
    for folder in list(tmp_path.glob("PPMI/*/*/*/I*")):
        folder.rename(folder.with_name("S600001"))
    assert load_cohort(data).digest == clean
    rows = "900001,PD\n900002,Control\n900003,GenCohort PD\n900004,PD\n900005,PD\n"
    (tmp_path / "collection.csv").write_text("Subject ID,Research Group\n" + rows)
    assert load_cohort(data).digest == clean


@pytest.mark.parametrize("below", ["", "PPMI"])
def test_a_ppmi_tree_without_its_sheet_asks_for_it(tmp_path, below):
    ppmi_tree(tmp_path)
    (tmp_path / "collection.csv").unlink()
    with pytest.raises(UserError, match=r"data\.labels"):
        load_cohort(DataConfig(root=tmp_path / below))


@pytest.mark.parametrize(("ids", "subjects", "verified"), [("aab", 2, True), ("aaa", 3, False)])
def test_patient_ids_name_subjects_unless_all_are_the_same(tmp_path, ids, subjects, verified):
    for seed, patient_id in enumerate(ids):
        dataset = nm(volume(seed))
        dataset.PatientID = patient_id
        save_dicom(dataset, tmp_path / ("PD" if seed < 2 else "HC") / f"{seed}.dcm")
    cohort = load_cohort(DataConfig(root=tmp_path))
    assert (cohort.table["subject"].nunique(), cohort.subjects_verified) == (subjects, verified)


def test_a_download_with_both_modalities(real_data, tmp_path):
    data = ppmi_tree(tmp_path)
    folder = tmp_path / "PPMI/900001/ep2d_RESTING_STATE/2012-03-04_10_11_12.0/I800001"
    shutil.copytree(real_data / "mosaic/ax_asc_35/dicom", folder, copy_function=shutil.copyfile)
    folder.chmod(0o755)
    with (tmp_path / "collection.csv").open("a") as sheet:
        sheet.write("800001,900001,PD\n")
    assert len(load_cohort(data).table) == 6
    fmri = load_cohort(data, [InputForm.TIME_SERIES]).table
    assert (fmri["path"].tolist(), fmri["shape"].tolist()) == ([str(folder)], [(2, 35, 64, 64)])


def test_bids(tmp_path):
    rest = [
        f"sub-{n}/ses-{s}/func/sub-{n}_ses-{s}_task-rest_bold.nii.gz"
        for n, s in ("1a", "1b", "2a", "3a", "4a")
    ]
    others = [
        "sub-1/anat/sub-1_T1w.nii",
        "derivatives/sub-1/func/a.nii",
        "sub-1/func/sub-1_task-tap_bold.nii",
    ]
    for seed, name in enumerate(rest + others):
        save_nifti(np.stack([volume(seed), volume(seed + 50)]), tmp_path / name)
    rows = [
        "participant_id\tage\tgroup",
        "sub-1\t60\tPD",
        "sub-2\tn/a\tHC",
        "sub-3\t1\tprodromal",
        "sub-4\t1\tn/a",
    ]
    (tmp_path / "participants.tsv").write_text("\n".join(rows))
    data = DataConfig(root=tmp_path)
    cohort = select(load_cohort(data), data)
    assert (cohort.layout, cohort.task, cohort.table["subject"].nunique()) == ("bids", "staging", 3)
    assert counts(cohort) == {"PD": 2, "Control": 1, "Prodromal": 1}
    assert len(cohort.audit.discovery.skipped) == 4


@pytest.mark.parametrize(
    ("root", "cause"),
    [
        ("gone", "doesn't exist"),
        ("flat/a.png", "is a file"),
        ("flat", "neither class folders"),
        ("empty", "no images"),
    ],
)
def test_a_wrong_root(tmp_path, root, cause):
    save_pictures("flat", ["a.png", "b.png"])
    (tmp_path / "empty").mkdir()
    with pytest.raises(UserError, match=cause):
        load_cohort(DataConfig(root=root))


@pytest.mark.parametrize(
    ("folders", "expected"),
    [
        ("patients/PD patients/Control patients/MSA", {"PD": 1, "Control": 1, "MSA": 1}),
        ("PD/patient Control/patient", {"PD": 1, "Control": 1}),
        ("PD/a Control/b more/PD more/Control more/SWEDD", {"PD": 2, "Control": 2, "SWEDD": 1}),
    ],
)
def test_the_class_level_is_the_one_that_tells_classes_apart(folders, expected):
    assert counts(cohort_of([f"{folder}/a.png" for folder in folders.split()])) == expected


def test_a_name_in_another_encoding_is_counted(capsys):
    assert counts(cohort_of(["PD/a.png", "PD/caf\udce9.png", "HC/b.png"])) == {"PD": 1, "HC": 1}
    assert "PD/caf?.png: its path is not UTF-8" in capsys.readouterr().err
