import json
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from pdlightning.config.data import DataConfig
from pdlightning.config.loading import load_experiment
from pdlightning.data.cohort import load_cohort
from pdlightning.data.layouts import LAYOUTS
from pdlightning.data.splits import make_splits
from pdlightning.data.stored_splits import restore_splits
from pdlightning.inference.errors import UserError
from tests.data.naming import FIRST, LAST, parted, scheme, subjects_of
from tests.scans import nm, save_dicom, save_nifti, save_pictures, volume


def files(form, people=16, takes=4):
    """The person behind each path. `p` numbers all people, `q` those of a class, and `n` the files."""
    paths = {}
    for p in range(people):
        for t in range(takes):
            code = f"{(p + 1) * 2654435761 % 2**32:08x}"
            fields = {"c": "PD" if p % 2 else "Control", "p": p, "q": p // 2 + 1, "t": t, "s": p % 3 + 1}
            fields |= {"n": 1000 + takes * p + t, "big": 3000 + 7 * p, "code": code, "name": FIRST[p % 20]}
            fields |= {
                "last": LAST[p % 19],
                "date": f"2021{t + 1:02}{p % 18 + 10}",
                "state": ["on", "off"][t % 2],
            }
            fields |= {"side": "train" if t else "test", "city": ["london", "paris", "rome"][p % 3]}
            fields |= {
                "word": ["foo", "bar", "baz", "qux"][t % 4],
                "copy": ["", " (1)", " copy", " - Copy (2)"][t % 4],
            }
            paths[form.format(**fields) + ".png"] = p
    return paths


def load(names, **settings):
    return load_cohort(DataConfig(root=save_pictures("data", list(names)), **settings))


def count(cohort):
    return cohort.table["subject"].nunique()


def test_no_person_is_parted_under_generated_naming_schemes():
    outcomes = Counter()
    for seed in range(300):
        people = scheme(seed)
        try:
            subjects, verified = subjects_of(people)
        except UserError as error:
            assert "data.layout" in str(error)
            outcomes["refused"] += 1
            continue
        assert not parted(people, subjects), seed
        outcomes["exact"] += len(set(subjects.values())) == len(set(people.values())) and verified == 1
    assert outcomes["refused"] <= 6 and outcomes["exact"] >= 285


@pytest.mark.parametrize(
    "form",
    [
        *("{c}/patient{p}/{n}", "{c}/patient{q}/{n}", "{c}/{q}/{t}", "{name}/{c}/{n}", "{c}/{code}/{n}"),
        *("{city}/{c}/{q}/{t}", "{c}/{date}/{big}", "{c}/{t}/{p}", "{c}/visit{t}/{name} {last}/scan"),
        *(
            "{c}/patient{p}_slice{t}",
            "{c}/{date}_person{p}",
            "{c}/{n}_{q}",
            "{c}/{c}_{q}_{t}",
            "{c}/{big}_{t}",
        ),
        *("{c}/{name}{t}", "{c}/slice{t}{name}", "{c}/{name}{word}", "{c}/{word}{name}", "{c}/{code}{t}"),
        *("{c}/P{p:03}{t:02}", "{c}/{big}{t}", "{c}/S{p:02}T{t}", "{c}/{name}{copy}", "{c}/{p}{copy}"),
        *(
            "{c}/{name}_{last}_{word}_{t}",
            "{state}/{name}_{t}",
            "{state}/patient{p}_{t}",
            "{side}/{c}/{p}_{t}",
        ),
    ],
)
def test_the_person_is_found(form):
    people = files(form)
    subjects, verified = subjects_of(people)
    assert (parted(people, subjects), len(set(subjects.values())), verified) == ([], 16, 1)


@pytest.mark.parametrize(
    "form", ["{c}/img_{p}{copy}", "{c}/visit{t}/img_{q}", "{c}/series{big}/{t}", "{c}/scan_{p}_{t}"]
)
def test_files_of_one_scan_stay_together_but_prove_no_person(form):
    people = files(form)
    subjects, verified = subjects_of(people)
    assert (parted(people, subjects), len(set(subjects.values())), verified) == ([], 16, 0)


@pytest.mark.parametrize(
    "form",
    [
        *("{c}/img_{n}", "{c}/{n}", "{c}/{c}_{n}", "{c}/{c} ({n})", "{c}/{date}", "{c}/{n}_slice{t}"),
        *("{c}/{n}_{t}", "{c}/batch{t}/img_{q}", "{c}/visit{t}/{n}", "{c}/{city}/{n}", "{c}/{word}_{n}"),
    ],
)
def test_counters_dates_and_batches_are_no_people(form):
    subjects, verified = subjects_of(files(form))
    assert (len(set(subjects.values())), verified) == (64, 0)


def test_a_person_under_two_classes_or_in_two_schemes_is_one():
    people = files("{c}/{big}/{t}") | {"PD/3000/9.png": 0, "Control/3007_9.png": 1}
    subjects, _ = subjects_of(people)
    assert (parted(people, subjects), len(set(subjects.values()))) == ([], 16)


def test_sixty_people_with_a_folder_each(cli):
    save_pictures("data", list(files("{c}/patient{p}/{n}", 60, 6)))
    found = cli("inspect", "data", "--json").json
    assert (found["samples"], found["subjects"], found["subjects_verified"]) == (360, 60, True)
    (source,) = found["subject_sources"]
    assert (source["source"], source["ids"], source["examples"][0]["id"]) == ("folder", 60, "patient0")
    assert (
        "folder names (60 IDs, such as 'patient0' for Control/patient0/1000.png" in cli("inspect", "data").out
    )


def test_a_split_that_shares_patients_folders_is_made_anew(cli):
    save_pictures("data", list(files("{side}/{c}/patient{p}/slice{t}")))
    assert cli("inspect", "data", "--json").json["leaked_subjects"] == 16
    table = make_splits(load_experiment({"data.root": "data"})).table
    assert table.groupby("subject")["part"].nunique().tolist() == [1] * 16


def test_an_unverified_split_is_never_called_clean(cli, capfd):
    save_pictures("data", list(files("{side}/{c}/img_{n}", 8)))
    text = cli("inspect", "data").out
    assert "clean" not in text and "two sides of it: unknown" in text
    make_splits(load_experiment({"data.root": "data"}))
    assert "one person may be in two of its parts" in capfd.readouterr().err


def test_readings_that_cross_are_refused_until_one_is_named():
    names = [
        f"{c}/patient{c}{a}/{name}_{a}.png"
        for c, names in (("PD", FIRST[:6]), ("HC", FIRST[6:12]))
        for a in "123"
        for name in names
    ]
    names = [name.replace("patientPD", "patient1").replace("patientHC", "patient2") for name in names]
    with pytest.raises(UserError, match=r"(?s)folder names \(6 IDs.*file names \(12 IDs.*data\.layout"):
        load(names)
    assert count(load(names, layout="subject-folders")) == 6
    assert count(load(names, layout="subject-names")) == 12
    assert count(load(names, subject_pattern=r"patient(\d+)")) == 6
    alone = load(names, layout="files")
    assert (count(alone), alone.subjects_verified) == (36, False)


@pytest.mark.parametrize("form", ["{c}/{q}_{t}", "{c}/{s}/{p}/{t}", "{c}/subject_{s}_{p}_{t}"])
def test_numbers_that_could_each_be_the_person_are_refused(form):
    with pytest.raises(UserError, match=r"data\.subject_pattern"):
        subjects_of(files(form))


def test_few_guessed_subjects_come_with_a_warning(capsys):
    assert count(load(files("{c}/{s}/{n}"))) == 6
    assert "few subjects come from folder names" in capsys.readouterr().err


def test_each_layout_can_be_named():
    assert set(DataConfig.model_json_schema()["properties"]["layout"]["enum"]) == {"auto", *LAYOUTS}
    names = files("{c}/{big}_{name}{t}", 4, 2)
    assert (count(load(names, layout="large")), count(load(names, layout="small"))) == (4, 8)
    for layout, cause in (("ppmi", "finds no subject"), ("sheet", "needs a label sheet")):
        with pytest.raises(UserError, match=cause):
            load(names, layout=layout)


def with_sheet(header, row, form="images/u{n}"):
    names, rows = files(form), files(row)
    save_pictures("data", list(names))
    Path("data/labels.csv").write_text("\n".join([header, *(line.removesuffix(".png") for line in rows)]))
    return load_cohort(DataConfig(root="data"))


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("uid,subject_code,label", "u{n},P{p},{c}"),
        ("uid,MRN,label,visit", "u{n},{big},{c},{t}"),
        ("file,PatientName,label", "u{n},{name},{c}"),
        ("uid,who,label,where", "u{n},{name},{c},{city}"),
        ("uid,x,label,y", "u{n},{big},{c},{t}"),
        ("file,id,label", "u{n},{q},{c}"),
        ("file,uid,label", "u{n},{code},{c}"),
        ("file,subject,patient_no,label", "u{n},{n},{p},{c}"),
    ],
)
def test_a_column_names_the_subjects_by_its_heading_or_its_values(header, row):
    cohort = with_sheet(header, row)
    # Without a heading to say so, one number in two classes may be one person.
    assert (count(cohort), cohort.subjects_verified) == (8 if "{q}" in row else 16, True)


def test_a_uid_is_no_proof_and_leaves_the_paths_their_say():
    cohort = with_sheet("uid,label,visit", "u{n},{c},{t}")
    assert (count(cohort), cohort.subjects_verified) == (64, False)


def test_a_sheet_of_files_and_a_folder_a_person():
    assert count(with_sheet("uid,label", "u{n},{c}", "{name}/u{n}")) == 16


def test_site_scanner_sex_and_age_are_kept_and_name_nobody():
    cohort = with_sheet(
        "uid,Centre ID,Camera,label,patient_sex,Age,note", "u{n},{name},{last},{c},F,{big},{t}"
    )
    table = cohort.table.set_index(cohort.table["path"].str[-9:-4])
    assert count(cohort) == 64
    assert table.loc["u1005", ["site", "scanner", "sex", "age"]].tolist() == ["Bob", "Berg", "F", "3007"]
    assert cohort.cells[table.loc["u1005", "sample"]]["note"] == "1"


def save_scans(path_form, patient_form, people=8):
    ids = [name.removesuffix(".png").split()[0] for name in files(patient_form + " {n}", people)]
    for seed, (path, patient_id) in enumerate(zip(files(path_form, people), ids, strict=True)):
        dataset = nm(volume(seed))
        dataset.PatientID, dataset.Manufacturer = patient_id, "Acme"
        save_dicom(dataset, Path("data", path).with_suffix(".dcm"))


@pytest.mark.parametrize("header", ["uid,label", "subject,label"])
def test_an_id_a_scan_never_overrules_a_patient_id(header):
    save_scans("scans/u{n}", "P{p}")
    rows = [line.removesuffix(".png") for line in files("u{n},{c}", 8)]
    Path("data/labels.csv").write_text("\n".join([header, *rows]))
    cohort = load_cohort(DataConfig(root="data"))
    assert (count(cohort), cohort.subjects_verified) == (8, True)
    assert cohort.table["scanner"].str.contains("Acme").all() and set(cohort.table["site"]) == {""}


def test_a_patient_id_a_scan_doesnt_part_a_persons_folder():
    save_scans("{c}/{name}/{n}/IM1", "A{n}")
    assert count(load_cohort(DataConfig(root="data"))) == 8


@pytest.mark.parametrize(
    "folders",
    [
        "patient1,patient2",
        "Ann Berg,Bob Cruz",
        "ann,bob",
        "Ines,Wei,Olu",
        "ann,bob,carl,dora",
        "P001,P002,P003",
        "3107,3250",
        "DOE^JANE,ROE^JIM",
        "1,2,3,4,5,6,7,8,9,10",
    ],
)
def test_peoples_folders_are_not_taken_for_classes(folders):
    names = [f"{folder}/{number}.png" for folder in folders.split(",") for number in range(2)]
    with pytest.raises(UserError, match=r"look like people's.*data\.layout=folders"):
        load(names)
    assert len(load(names, layout="folders").classes) == len(names) / 2


@pytest.mark.parametrize(
    "folders",
    ["groupA,groupB", "MSA,PSP,CBD,DLB", "0,1", "stage1,stage2,stage3,stage4", "Essential Tremor,Lewy Body"],
)
def test_unknown_classes_stay_classes(folders):
    assert load(f"{folder}/a.png" for folder in folders.split(",")).classes == sorted(folders.split(","))


@pytest.mark.parametrize(("form", "people"), [("{}/patient{}.png", 3), ("{}/{}.png", 7)])
def test_any_word_is_a_class_if_its_folder_holds_several_people(form, people):
    assert load(form.format(word, n) for word in ("elm", "oak") for n in range(people)).classes == [
        "elm",
        "oak",
    ]


def test_a_persons_folder_beside_the_classes_is_left_out():
    cohort = load(["PD/a.png", "Control/b.png", "MSA/c.png", "Ann Berg/d.png"])
    assert cohort.classes == ["Control", "MSA", "PD"] and len(cohort.audit.discovery.skipped) == 1


def test_a_bids_run_is_one_sample_whatever_its_echoes_and_parts():
    entities = [f"echo-{echo}_part-{part}" for echo in (1, 2, 3) for part in ("mag", "phase")]
    names = [f"sub-1/func/sub-1_task-rest_run-{run}_{more}_bold.nii" for run in (1, 2) for more in entities]
    for seed, name in enumerate([*names, "sub-2/func/sub-2_task-rest_echo-1_bold.nii"]):
        save_nifti(np.stack([volume(seed), volume(seed + 50)]), Path("data", name))
    Path("data/participants.tsv").write_text("participant_id\tgroup\nsub-1\tPD\nsub-2\tHC\n")
    cohort = load_cohort(DataConfig(root="data"))
    kept = sorted(path.rpartition("rest_")[2].removesuffix("_bold.nii") for path in cohort.table["path"])
    assert kept == ["echo-1", "run-1_echo-2_part-mag", "run-2_echo-2_part-mag"]
    assert sorted(map(len, cohort.audit.skipped_by_reason().values())) == [4, 6]


def test_a_stored_run_keeps_samples_that_a_new_one_would_leave_out():
    names = [
        f"{folder}/sub-{folder[0]}{p}_echo-{echo}.png"
        for folder in ("Ann Berg", "Bob Cruz")
        for p in range(3)
        for echo in (1, 2)
    ]
    save_pictures("data", names)
    table = load_cohort(DataConfig(root="data"), for_stored_run=True).table
    stored = table.assign(repeat=0, fold=0, part=["train", "val", "test"] * 4)
    assert len(restore_splits(load_experiment({"data.root": "data"}), stored).cohort.table) == 12
    newer = load_experiment({"data.root": "data", "data.layout": "folders"})
    assert len(restore_splits(newer, make_splits(newer).table).cohort.table) == 6


def refusals(cli, *settings):
    return json.dumps(cli("inspect", "data", *settings, "--json").json["train_refusals"])


def test_inspect_says_what_train_would_refuse_of_images(cli):
    save_pictures("data", list(files("PD/patient{p}_{t}", 4, 1)))
    assert "one class" in refusals(cli)
    save_pictures("data", ["HC/patient7.png", "HC/patient8.png"], first_seed=70)
    assert "Class HC has 2 subjects" in refusals(cli)
    assert "`train` would refuse" in cli("inspect", "data").out
    save_pictures("data", ["HC/patient9.png"], first_seed=90)
    assert refusals(cli) == "[]"
    assert "flat image" in refusals(cli, "data.stack=true")
    Image.fromarray(np.pad(np.zeros((30, 30), np.uint8), 2, constant_values=99)).save(
        "data/HC/patient9_2.png"
    )
    assert "patient9_2.png: the part of it" in refusals(cli, "protocol.geometry=center-crop")
