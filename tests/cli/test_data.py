import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from pdlightning.inference.spreadsheet import from_csv
from tests.scans import save_nifti, save_pictures, volume


def test_inspect_gives_the_audit(cli):
    names = {"train/PD/1001.png": 1, "test/PD/1001-1.png": 2, "train/HC/1002.png": 3, "train/HC/1003.png": 3}
    root = save_pictures(
        "data", names | {"test/SWEDD/1004.png": 4, "test/PD/1005.png": 5, "test/HC/1006.png": 5}
    )
    (root / "test/PD/bad\x1b[2J.png").write_text("no picture")
    found = cli("inspect", "data", "--json").json
    assert (found["samples"], found["subjects"], found["leaked_subjects"]) == (4, 3, 1)
    assert found["classes"] == {"HC": 1, "SWEDD": 1, "PD": 2}
    assert [str(root / "train/HC/1002.png"), str(root / "train/HC/1003.png")] in found["duplicates"]
    assert (len(found["duplicates"]), len(found["conflicting_labels"]), len(found["skipped"])) == (2, 1, 3)
    assert cli("inspect", "data", "data.task=pd-vs-nonpd", "--json").json["classes"] == {"Non-PD": 2, "PD": 2}
    text = cli("inspect", "data").out
    assert "4 samples of 3 subjects" in text and "train/HC/1002.png = train/HC/1003.png" in text
    assert "bad?[2J.png" in text


def test_inspect_says_what_train_would_refuse(cli):
    for number in range(16):
        name = f"{('PD', 'HC')[number % 2]}/sub-{number}.nii"
        save_nifti(volume(number), f"volumes/{name}")
        save_nifti(np.stack([volume(number), volume(99), volume(98)][: 2 + (number > 0)]), f"series/{name}")

    def refusals(*arguments):
        return " ".join(
            line for line in cli("inspect", *arguments, "--json").json["warnings"] if "refuse" in line
        )

    assert "no usable DaT-SPECT scan" in refusals("volumes")
    assert "subjects" in refusals("volumes", "data.slices=[3]", "split.folds=12")
    assert not refusals("volumes", "data.slices=[3]")
    assert "sub-0.nii: it has 2 frames" in refusals("series")
    assert not refusals("series", "model.method=census", "census.first_frames=2")


def test_inspect_the_real_spirals(cli, real_data):
    found = cli("inspect", real_data / "drawings" / "spiral", "--json").json
    assert (found["samples"], found["subjects"], found["leaked_subjects"]) == (102, 28, 25)


def test_the_mapping_and_the_contact_sheet_may_be_kept_with_the_data(cli):
    cli("synth", "ppmi", "data", "--subjects", 4)
    before = cli(
        "inspect", "data", "--mapping", "data/map.csv", "--contact-sheet", "data/sheet.png", "--json"
    )
    mapping = from_csv("data/map.csv")
    assert (
        len(mapping) == before.json["samples"]
        and mapping["id"].nunique() == mapping["subject"].nunique() == 4
    )
    assert all(f"/{id}/" in path for id, path in zip(mapping["id"], mapping["path"], strict=True))
    assert (np.asarray(Image.open("data/sheet.png").convert("L")) < 128).mean() > 0.08
    assert cli("inspect", "data", "--json").json["digest"] == before.json["digest"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("inspect gone", "doesn't exist"),
        ("inspect . data.tsak=all", "Did you mean data.task"),
        ("inspect . data.subject_pattern=(", "not a regular expression"),
        ("inspect . data.labels=gone.csv", "gone.csv doesn't exist"),
        ("synth brains out", "Choose from small, large"),
        ("synth small out --subjects 0", "--subjects is 0"),
        ("synth small out --effect nan", "--effect is nan"),
        ("synth small out --seed -1", "--seed is -1"),
        ("synth small out --full-size", "for fmri"),
    ],
)
def test_mistakes(cli, arguments, cause):
    assert cause in cli(*arguments.split(), code=2).err
    assert not Path("out").exists()


@pytest.mark.slow
def test_inspect_imports_no_torch():
    save_pictures("data", ["PD/a.png", "HC/b.png"])
    command = [
        sys.executable,
        "-X",
        "importtime",
        "-m",
        "pdlightning",
        "inspect",
        "data",
        "--contact-sheet",
        "s.png",
    ]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert " pandas\n" in imports and " torch\n" not in imports
