"""What stays out of the store and of reports, who can read the working files, and which tags are kept."""

import os
import shutil
import stat
from pathlib import Path

import pytest
import yaml

from pdlightning import storage
from pdlightning.cache import cache_folder
from pdlightning.config.study import load_study
from pdlightning.config.tags import is_reserved
from pdlightning.studies.grid import expand_grid
from pdlightning.tracking.store import open_store
from tests import tiny
from tests.predictions import from_counts, table_of
from tests.stored_runs import stored_parent, stored_run

SECRET = "JaneDoe"


def files_with(text, *folders):
    files = (file for folder in folders for file in Path(folder).rglob("*") if file.is_file())
    return [file for file in files if text.encode() in file.read_bytes()]


def mode(folder):
    return stat.S_IMODE(Path(folder).stat().st_mode)


@pytest.mark.slow
def test_a_sheet_is_found_again_although_the_store_lacks_its_path(cli, volumes, monkeypatch):
    shutil.copytree(volumes, "data")
    sheet = next(Path("data").glob("*.csv")).rename(f"{SECRET}.csv")
    settings = tiny.settings("data", f"data.labels={sheet}", "protocol.epochs=1")
    run_id = cli("train", tiny.QUICKSTART, *settings, "--json").json["run_id"]
    cli("resume", run_id)

    monkeypatch.setenv("PDLIGHTNING_CACHE", "cache")  # as on another machine
    for command in (["resume", run_id], ["register", run_id, "dat"]):
        assert "Add data.labels=" in cli(*command, code=2).err
    cli("resume", run_id, f"data.labels={sheet.rename(f'data/{sheet}')}", "protocol.epochs=2")
    cli("resume", run_id, f"data.root={Path('data').rename('moved')}")  # inside the root, it moves with it

    cli("report", run_id, "-o", "out/report.html")
    assert not files_with(SECRET, "mlruns", "out") + files_with(str(Path.cwd()), "out")


def test_a_studys_record_and_labels_lack_the_sheets_paths():
    for varied in (
        f"grid: {{data.labels: [a{SECRET}.csv, b{SECRET}.csv]}}",
        f"cells: {{a: {{}}, b: {{data: {{labels: b{SECRET}.csv}}}}}}",
    ):
        Path("study.yaml").write_text(f"data: {{root: ., labels: {SECRET}.csv}}\n{varied}")
        study = load_study(Path("study.yaml"))
        rows = {row.label: row.values for row in expand_grid(study).rows}
        assert len(rows) == 2 and SECRET not in yaml.safe_dump([rows, study.stored_settings()])


def test_the_report_of_a_study_over_folders_numbers_them(cli):
    roots = [f"/home/{SECRET}/{SECRET}{number}" for number in (1, 2)]
    parent = stored_parent(headline=f"root={roots[0]}")
    file = {"name": "study", "base": {}, "grid": {"data.root": roots}}
    open_store().client.log_text(parent, yaml.safe_dump(file), "study.yaml")
    for root in roots:
        table, tags = table_of(*from_counts(3, 2, 2, 3)), {"cell": f"root={root}"}
        child = stored_run(
            table, f"root={root}, seed 0", tags=tags, params={"data.root": root}, parent=parent
        )
    for run_id in (child, parent):
        cli("report", run_id, "-o", "out/report.html")
        page = Path("out/report.html").read_text()
        assert "dataset 2" in page and "too few to tell" in page
    assert not files_with(SECRET, "out") and not list(Path("out").rglob(f"*{SECRET.lower()}*"))


def test_the_cache_and_the_work_folder_become_the_owners_only_and_the_runs_stay_shared(monkeypatch):
    monkeypatch.setenv("PDLIGHTNING_CACHE", "cache")
    for folder in ("cache", "mlruns", "mlruns/work"):
        Path(folder).mkdir()
        Path(folder).chmod(0o775)
    cache_folder("images")
    before = os.umask(0o002)
    try:
        stored_run(table_of(*from_counts(3, 2, 2, 3)))
    finally:
        os.umask(before)
    assert (mode("cache"), mode("mlruns/work"), mode("mlruns")) == (0o700, 0o700, 0o775)
    assert all(mode(path) & 0o040 for path in Path("mlruns/artifacts").rglob("*"))


def test_a_folder_that_others_use_is_left_as_it_is(monkeypatch):
    Path("scratch").mkdir()
    Path("scratch").chmod(0o1777)
    monkeypatch.setenv("PDLIGHTNING_CACHE", "scratch")
    assert (mode(cache_folder("images").parent), mode("scratch")) == (0o700, 0o1777)

    Path("mlruns/work").mkdir(parents=True)
    monkeypatch.setattr(storage, "USER_ID", storage.USER_ID + 1)  # a colleague
    assert storage.work_folder_in(Path("mlruns")) == Path(f"mlruns/work-{storage.USER_ID}")


def test_no_command_lets_a_users_tag_replace_one_of_the_runs_own(cli, trained, scans):
    store = open_store()
    before = store.run(trained).tags
    assert [name for name in before if not is_reserved(name)] == []
    for command in (["resume", trained, "protocol.epochs=4"], ["evaluate", trained, scans]):
        assert "sets that tag itself" in cli(*command, "tracking.tags.phantom=false", code=2).err
    assert "sets that tag itself" in cli("resume", trained, "tracking.tags.cell=x", code=2).err
    assert store.run(trained).tags == before

    config = store.download(trained, "config.yaml")  # as the first release could store it
    config.write_text(config.read_text().replace("tags: {}", "tags: {phantom: 'false', site: a}"))
    assert store.config(trained)["tracking"]["tags"] == {"site": "a"}
