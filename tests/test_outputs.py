"""No output replaces an input, the store, or a file of another kind."""

import os
import shutil
from pathlib import Path

import pytest

from pdlightning import UserError
from pdlightning.models.predict import PREDICTIONS

SHEET = "path,label\na.png,PD\n"
ANSWERS = "path,prediction,p_Control,p_PD,model,error\na.png,PD,0.1,0.9,dat/1,\n"


def written(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text)
    return Path(name)


def contents():
    return {file: file.read_bytes() for file in Path().rglob("*") if file.is_file()}


@pytest.mark.parametrize("text", ["", ANSWERS, "\ufeffpath,prediction,model,error\r\n"])
def test_an_earlier_output_is_replaced_even_through_a_link(text):
    Path("link.csv").symlink_to(written("answers.csv", text))
    assert PREDICTIONS.check(Path("link.csv")) == Path("answers.csv").resolve()


@pytest.mark.parametrize("text", [SHEET, ANSWERS.replace("error", "error,label"), "\0\1"])
def test_a_file_of_another_kind_is_not(text):
    with pytest.raises(UserError, match="not recognised as an earlier table of predictions"):
        PREDICTIONS.check(written("labels.csv", text))


@pytest.mark.parametrize(
    "spelling", ["data/../data/in.csv", "soft.csv", "hard.csv", "via/in.csv", "~/in.csv"]
)
def test_an_input_is_kept_however_it_is_spelt(spelling, monkeypatch):
    file = written("data/in.csv", ANSWERS)
    monkeypatch.setenv("HOME", str(file.parent.absolute()))
    Path("soft.csv").symlink_to(file)
    Path("hard.csv").hardlink_to(file)
    Path("via").symlink_to("data")
    with pytest.raises(UserError, match="one of the inputs"):
        PREDICTIONS.check(Path(spelling), [file])


@pytest.mark.parametrize("name", ["mlruns/mlflow.db", "team.db-journal", "artifacts/1/a.csv", "link/new.csv"])
def test_the_store_is_kept_whether_or_not_the_file_exists(name, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "sqlite:///team.db")
    written("artifacts/1/a.csv", ANSWERS)
    Path("link").symlink_to("artifacts")
    with pytest.raises(UserError, match="belongs to the store"):
        PREDICTIONS.check(Path(name))
    assert PREDICTIONS.check(Path("beside.csv"))


def test_what_is_no_plain_file_is_refused():
    os.mkfifo("pipe")
    written("file", "")
    for name, cause in {"pipe": "exists", ".": "is a folder", "file/a.csv": "can't be made"}.items():
        with pytest.raises(UserError, match=cause):
            PREDICTIONS.check(Path(name))


def test_inspect_replaces_only_its_own_files(cli, scans):
    shutil.copytree(scans, "data")
    for _ in range(2):
        cli("inspect", "data", "--mapping", "map.csv", "--contact-sheet", "sheet.jpg")
    written("labels.csv", SHEET)
    before = contents()
    for arguments in (
        ["--mapping", "labels.csv"],
        ["--mapping", "sheet.jpg"],
        ["--mapping", "map.csv", "data.labels=map.csv"],
        ["--mapping", "new.csv", "--contact-sheet", next(Path("data").rglob("*.png"))],
        ["--mapping", "new.png", "--contact-sheet", "./new.png"],
    ):
        assert " name." in cli("inspect", "data", *arguments, code=2).err
    assert contents() == before


@pytest.mark.slow
def test_predict_replaces_only_its_own_files(cli, trained, scans):
    image = Path(shutil.copy(next(scans.rglob("*.png")), "scan.png"))
    for _ in range(2):
        cli("predict", trained, image, "-o", "answers.csv", "--explain", "overlays")
    Path("photos").mkdir()
    shutil.copy(image, "photos/0001_scan.png")
    written("labels.csv", SHEET)
    before = contents()
    for arguments in (
        ["-o", "labels.csv"],
        ["-o", "mlruns/mlflow.db"],
        ["-o", "new.csv", "--explain", "photos"],
        ["overlays", "--explain", "overlays"],
        ["-o", "new", "--explain", "new"],
    ):
        assert " name." in cli("predict", trained, image, *arguments, code=2).err
    assert contents() == before


@pytest.mark.slow
def test_a_report_replaces_only_an_earlier_one(cli, trained):
    for _ in range(2):
        cli("report", trained, "-o", "report.html")
    written("report-tables/headline.csv", SHEET)
    written("index.html", "<p>My page</p>")
    written("other-tables/settings.csv", SHEET)
    stored = next(Path("mlruns").rglob("report.html"))
    before = contents()
    for page in ("report.html", "index.html", "other.html", stored):
        assert "Nothing was written" in cli("report", trained, "-o", page, code=2).err
    assert contents() == before


def test_demo_and_init_keep_what_is_there(cli):
    written("mine/report.html", "<p>My page</p>")
    assert "report.html exists" in cli("demo", "--folder", "mine", code=2).err
    assert list(contents()) == [Path("mine/report.html")]
    Path("experiments").mkdir()
    Path("experiments/quickstart.yaml").symlink_to("../elsewhere")
    assert "Kept your" in cli("init").err
    assert not Path("elsewhere").exists()
