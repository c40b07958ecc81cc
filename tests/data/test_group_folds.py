import numpy as np
import pandas as pd
import pytest
from PIL import Image

from pdlightning import UserError, load_experiment
from pdlightning.data.splits import make_splits
from pdlightning.data.subgroups import age_bands, site_balanced_weights, subgroup_columns


def write_cohort(root, sites, heading="Centre"):
    """Eight people a site. Person 0 was also scanned at the last site."""
    lines = [f"file,subject,label,{heading},Ward"]
    people = [(person, sites[person // 8]) for person in range(8 * len(sites))] + [(0, sites[-1])]
    for number, (person, site) in enumerate(people):
        pixels = np.random.default_rng(number).integers(0, 255, (24, 24), np.uint8)
        Image.fromarray(pixels).save(root / f"{number}.png")
        lines.append(f"{number}.png,P{person},{'PD' if person % 2 else 'Control'},{site},{person // 12}")
    (root / "labels.csv").write_text("\n".join(lines))


def splits_of(root, *settings):
    return make_splits(load_experiment({"data.root": root}, list(settings)))


def test_each_site_is_left_out_in_turn_with_all_scans_of_its_subjects(tmp_path):
    write_cohort(tmp_path, ["Ulm", "Graz", "Bern"])
    splits = splits_of(tmp_path, "split.by=site")
    assert [set(fold.test["site"]) for fold in splits.folds] == [{"Bern"}, {"Graz"}, {"Ulm"}]
    assert sorted(pd.concat(fold.test for fold in splits.folds)["sample"]) == list(
        splits.cohort.table["sample"]
    )
    for fold in splits.folds:
        seen = pd.concat([fold.train, fold.val])
        assert not set(seen["site"]) & set(fold.test["site"])
        assert not set(seen["subject"]) & set(fold.test["subject"])
        assert set(fold.val["label"]) == {"Control", "PD"}


def test_spellings_of_a_site_are_one_and_any_column_will_do(tmp_path):
    write_cohort(tmp_path, ["St  Anna", "st anna", "Bern"])
    assert [len(fold.test) for fold in splits_of(tmp_path, "split.by=Centre").folds] == [9, 16]
    assert [len(fold.test) for fold in splits_of(tmp_path, "split.by=ward").folds] == [13, 12]
    with pytest.raises(UserError, match=r"needs two values, and the data has 0.*Centre, Ward"):
        splits_of(tmp_path, "split.by=country")


def test_with_folds_too_fewer_than_three_sites_are_split_by_subject(tmp_path, capfd):
    write_cohort(tmp_path, ["Ulm", "Graz"])
    folds = splits_of(tmp_path, "split.by=site", "split.folds=4").folds
    assert len(folds) == 4 and "split into folds by subject" in capfd.readouterr().err


def test_the_store_gets_age_only_in_ten_year_bands():
    ages = pd.Series(["67", "67,5", "070Y", "59.9 years", "93", "90+", "", "1958", "3/4/1958", "n.k."])
    assert list(age_bands(ages)) == ["60–69", "60–69", "70–79", "50–59", "90+", "90+", "", "", "", ""]
    columns = subgroup_columns(pd.DataFrame({"age": ["67", "71"], "sex": ["f", "Female"], "site": ["", ""]}))
    assert {name: list(values) for name, values in columns.items()} == {
        "sex": ["Female", "Female"],
        "age_band": ["60–69", "70–79"],
    }


def test_a_site_s_share_of_patients_carries_no_weight():
    rows = pd.DataFrame({"site": [*"aaaabbbbbb"], "label": [*"PPPCPCCCCC"], "sample": range(10)})
    totals = rows.assign(weight=site_balanced_weights(rows)).groupby(["site", "label"])["weight"].sum()
    assert list(totals) == pytest.approx([2, 2, 3, 3])
