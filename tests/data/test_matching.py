from pathlib import Path

import pytest
from PIL import Image

from pdlightning.config.data import DataConfig
from pdlightning.data.cohort import load_cohort
from pdlightning.data.matching import same_subjects
from tests.scans import nm, save_dicom, save_pictures, volume

NAMES = ["ann", "bob", "carl", "dora", "emil", "fay", "gus", "hugo", "ida", "jon", "kim", "lea"]


def cohort(root, scheme, takes, people=range(12), label=lambda n: n % 2):
    names = [
        scheme.format(
            label=["Control", "PD"][label(n)], n=n + 1, long=3007 + 13 * n, name=NAMES[n], take=take
        )
        for n in people
        for take in takes
    ]
    return load_cohort(DataConfig(root=save_pictures(root, names, first_seed=1000 * len(root))))


@pytest.mark.parametrize(
    ("trained", "follow_up"),
    [
        ("{label}/patient{n}/{take}.png", "{label}/Patient_{n:03}_visit{take}.png"),
        ("{label}/sub-{n:02}_run{take}.png", "{label}/sub-{n:02}_run{take}.png"),
        ("{label}/{name}_slice{take}.png", "{label}/{name}.png"),
        ("{label}/{name}/{take}.png", "{label}/2024-01-05_{name}.png"),
        ("{label}/subject{long}/{take}.png", "{label}/{long}.png"),
        ("{label}/{long}-{take}.jpg", "{label}/{long}.jpg"),
        ("{label}/P{n:03}_{take}.png", "{label}/P{n:03}.png"),
    ],
)
def test_follow_ups_are_matched_by_their_ids(trained, follow_up):
    before, after = cohort("a", trained, (1, 2), range(8)), cohort("bb", follow_up, (3,), range(4, 12))
    for first, second in ((before, after), (after, before)):
        pairs = same_subjects(first, second)
        assert len(pairs) == pairs["subject"].nunique() == pairs["other"].nunique() == 4
        assert same_subjects(first, second, by_ids=False).empty


def test_a_person_is_found_by_their_whole_name_where_surnames_repeat():
    people = ["Kim Minsu", "Kim Jin", "Lee Minsu", "Lee Hana", "Ko Ara", "Ko Yuna", "Oh Sora", "Oh Hana"]
    names = [f"PD/{person}/{take}.png" for person in people for take in (1, 2)]
    before = load_cohort(DataConfig(root=save_pictures("a", names)))
    later = [f"PD/{person}/3.png" for person in ("Kim Jin", "Ann Berg", "Bo Li")]
    after = load_cohort(DataConfig(root=save_pictures("b", later, first_seed=1000)))
    (found,) = same_subjects(after, before)["subject"]
    assert "Kim Jin" in after.table.set_index("subject")["path"][found]


@pytest.mark.parametrize(
    "scheme",
    ["{label}/scan_{n:04}.png", "{label}/{n}.png", "{label}/{label}_{n}.png", "{label}/1{n:03}.jpg"],
)
def test_running_numbers_match_nobody(scheme):
    assert same_subjects(cohort("a", scheme, (1,)), cohort("bb", scheme, (1,))).empty


def test_file_numbers_whose_classes_agree_only_by_chance_match_nobody():
    scheme = "{label}/{long}.jpg"
    assert same_subjects(cohort("a", scheme, (1,)), cohort("bb", scheme, (1,), label=lambda n: n < 6)).empty


def test_a_patient_id_matches_a_sheets_column():
    for n in range(4):
        save_dicom(nm(volume(n), n), f"a/{'PD' if n % 2 else 'Control'}/{n}.dcm")
    save_pictures("b", ["x.png", "y.png", "z.png"])
    Path("b/labels.csv").write_text("file,PATNO,label\nx,900001,PD\ny,900002,PD\nz,900009,Control")
    assert len(same_subjects(*(load_cohort(DataConfig(root=root)) for root in "ab"))) == 2


def test_near_copies_are_one_subject_within_a_dataset_and_between_two(scans):
    originals = load_cohort(DataConfig(root=scans))
    for number, row in enumerate(originals.table.head(16).itertuples()):
        folder = Path("copies", row.label)
        folder.mkdir(parents=True, exist_ok=True)
        Image.open(row.path).save(folder / f"{4100 + number}.jpg")
        Image.open(row.path).resize((182, 218)).save(folder / f"{5200 + number}.png")
    copies = load_cohort(DataConfig(root="copies"))
    assert (len(copies.table), copies.table["subject"].nunique()) == (32, 16)
    assert set(same_subjects(copies, originals)["other"]) == set(originals.table["subject"].head(16))
