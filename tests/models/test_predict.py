import io
import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from mlflow import pyfunc
from PIL import Image

import pdlightning
from pdlightning.inference.model import Model
from pdlightning.inference.spreadsheet import from_csv
from pdlightning.models.registry import find_model
from pdlightning.tracking.store import open_store


def test_a_bad_file_gets_its_row_and_the_others_still_come(cli, scans, trained, tmp_path):
    run_id = trained
    folder = tmp_path / "été 2026"
    folder.mkdir()
    shutil.copy(next(scans.rglob("*.png")), folder / "a good.PNG")
    Image.new("L", (90, 90)).save(folder / "b blank.png")
    (folder / "c cut.png").write_bytes((folder / "a good.PNG").read_bytes()[:200])
    Image.fromarray(np.uint8(240 - 200 * np.eye(90))).save(folder / os.fsdecode(b"d \xe9.png"))
    (folder / ".DS_Store").write_bytes(b"\0")
    printed = cli("predict", f"runs:/{run_id}/model", folder, "=missing.dcm", "--explain", "maps", code=2)
    table = pd.read_csv(io.StringIO(printed.out), keep_default_na=False)
    assert list(table["prediction"] != "") == list(table["error"] == "") == [True, False, False, False, False]
    assert "blank" in table["error"][1] and "drawing" in table["error"][3]
    assert table["path"][4] == "'=missing.dcm" and "4 of 5" in printed.err
    assert [(file.name, Image.open(file).size) for file in Path("maps").iterdir()] == [
        ("0001_a good.png", (224, 224))
    ]

    assert cli("predict", run_id, folder / "a good.PNG", "-o", "out/answers.csv").out == ""
    assert pd.read_csv("out/answers.csv")["p_PD"][0] == float(table["p_PD"][0])
    assert "one of the inputs" in cli("predict", run_id, folder, "-o", folder / "a good.PNG", code=2).err


@pytest.fixture
def visits(scans):
    """A folder in which two people have a folder each: three scans and a broken file, and one scan."""
    names = ["Patient_007/a.png", "Patient_007/b.png", "Patient_007/c.png", "Patient_12/a.png"]
    for name, file in zip(names, sorted(scans.rglob("*.png"))[::8], strict=False):
        Path("visits", name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, Path("visits", name))
    Path("visits/Patient_007/d.png").write_text("no picture")
    return Path("visits")


def test_a_subjects_files_vote_for_one_row(cli, trained, visits):
    files = pdlightning.predict(trained, str(visits), "answers.csv")
    assert list(files["subject"]) == ["Patient_007"] * 4 + ["Patient_12"]
    pd.testing.assert_frame_equal(from_csv("answers.csv"), files, check_dtype=False)

    printed = cli("predict", trained, visits, "--by-subject", "-o", "answers.csv", code=2)
    people = from_csv("answers.csv")
    assert people[["subject", "files", "unanswered", "error"]].to_numpy().tolist() == [
        ["Patient_007", 3, 1, ""],
        ["Patient_12", 1, 0, ""],
    ]
    assert list(people["p_PD"]) == pytest.approx([files["p_PD"][:3].mean(), files["p_PD"][4]])
    assert list(people["prediction"] == "PD") == list(people["p_PD"] > 0.5)
    assert "d.png" in printed.err

    for name, file in zip(("x.png", "y.png"), sorted(visits.rglob("*.png"))[2:], strict=False):
        shutil.copy(file, name)
    loose = pdlightning.predict(trained, ["x.png", "y.png"], by_subject=True)
    assert list(loose["subject"]) == ["", ""] and list(loose["error"] == "") == [True, False]
    (nothing,) = pdlightning.predict(trained, "y.png", by_subject=True).to_dict("records")
    assert nothing["prediction"] == "" and nothing["error"]


def test_python_takes_a_folder_and_keeps_the_callers_index_and_ids(trained, visits):
    expected = pdlightning.predict(trained, visits)
    Path("empty").mkdir()
    files = [
        expected["path"][4],
        str(visits / "Patient_007"),
        "empty",
        Path(expected["path"][0]).read_bytes(),
    ]
    given = pd.DataFrame({"file": files, "id": [3, 1, 2, 0], "subject": ["007", "=1", None, "x"]}, [*"zyyw"])
    for model in (pdlightning.load_model(trained), pyfunc.load_model(str(find_model(trained).folder))):
        table = model.predict(given)
        assert list(table.index) == [*"zyyyyyw"] and list(table["id"]) == [3, 1, 1, 1, 1, 2, 0]
        assert list(table["subject"][:2]) == ["007", "=1"]
        np.testing.assert_allclose(
            table["p_PD"], [*expected["p_PD"][[4, 0, 1, 2, 3]], np.nan, expected["p_PD"][0]], atol=1e-6
        )
        assert table["error"].iloc[5] == "it holds no images or scans"
        assert model.predict(given[:0]).empty

    model = pdlightning.load_model(trained)
    assert list(model.predict(visits)["path"]) == list(expected["path"])
    with pytest.raises(pdlightning.UserError, match="column `file`"):
        model.predict(pd.DataFrame({"path": files}))
    with pytest.raises(pdlightning.UserError, match="not an image"):
        model.predictor.preprocess(b"no picture")


def test_a_version_in_the_embedded_store_is_loaded_without_mlflow(trained, monkeypatch):
    store = open_store()
    monkeypatch.setenv("MLFLOW_TRACKING_URI", store.uri)
    store.client.create_registered_model("dat")
    for _ in range(3):
        store.client.create_model_version("dat", f"models:/{find_model(trained).model_id}")
    store.client.set_registered_model_alias("dat", "champion", "2")
    store.client.delete_model_version("dat", "3")
    for reference in ("dat/3", "dat@other", "other@champion"):
        with pytest.raises(pdlightning.UserError, match="No model"):
            pdlightning.load_model(reference)
    assert pdlightning.load_model("dat/latest").name == "dat/2"

    monkeypatch.setitem(sys.modules, "pdlightning.models.registry", None)
    names = [pdlightning.load_model(reference).name for reference in ("dat@champion", "models:/dat/1")]
    assert names == ["dat/2", "dat/1"]


@pytest.mark.slow
def test_worker_processes_give_the_same_rows_and_overlays(trained, scans, every_job_is_long, monkeypatch):
    pdlightning.register(trained, "dat")
    files = [*sorted(scans.rglob("*.png"))[:8], "missing.png"]
    alone = pdlightning.predict("dat/1", files, explain="alone")

    monkeypatch.setattr("pdlightning.models.predict._FILES_A_JOB", 1)
    here, answer = [], Model.answer
    monkeypatch.setattr(Model, "answer", lambda *arguments: here.append(1) or answer(*arguments))
    pd.testing.assert_frame_equal(pdlightning.predict("dat/1", files, explain="shared"), alone, atol=1e-6)
    assert len(here) < len(files)
    names = [sorted(file.name for file in Path(folder).iterdir()) for folder in ("alone", "shared")]
    assert names[0] == names[1] != []
