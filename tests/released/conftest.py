"""A store written by the released commit, whose source comes from git's history."""

import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path
from types import SimpleNamespace

import pytest
from filelock import FileLock

RELEASED = "60b7c71"
FOLDER = Path(__file__).parent


def extract_source(target):
    archive = target.with_suffix(".zip")
    command = ["git", "archive", "--output", archive, RELEASED, "pdlightning"]
    try:
        subprocess.run(command, cwd=FOLDER.parents[1], capture_output=True, text=True, check=True)
    except (FileNotFoundError, subprocess.CalledProcessError) as error:
        cause = getattr(error, "stderr", str(error)).strip()
        stop = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        stop(f"needs git and a clone with commit {RELEASED}; try `git fetch --unshallow` ({cause})")
    with zipfile.ZipFile(archive) as files:
        files.extractall(target)


def write_store(folder, log):
    source = folder / "source"
    extract_source(source)
    own = {"PYTHONPATH": str(source), "PDLIGHTNING_CACHE": str(folder / "cache")}
    with log.open("wb") as output:
        command = [sys.executable, FOLDER / "write_store.py", source]
        subprocess.run(command, cwd=folder, env=os.environ | own, stdout=output, stderr=output, timeout=900)


@pytest.fixture(scope="session")
def released(tmp_path_factory, _own_cache):
    """The store's folder, and what the released code answered. All of xdist's workers share it."""
    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "released"
    log, record = folder / "write_store.log", folder / "record.json"
    folder.mkdir(exist_ok=True)
    with FileLock(folder / "lock"):
        if not log.exists():
            write_store(folder, log)
    assert record.exists(), f"{log} ends with:\n{log.read_text()[-2000:]}"
    return SimpleNamespace(folder=folder, **json.loads(record.read_text()))


@pytest.fixture
def old(released, monkeypatch):
    """Works in the store's own folder. For tests that only read."""
    monkeypatch.chdir(released.folder)
    return released


@pytest.fixture
def moved(released, tmp_path):
    """Works on a copy of the store, in another folder. The data stays where it was."""
    shutil.copytree(released.folder / "mlruns", tmp_path / "mlruns")
    yield released
    # These take 90 MB for each test. The models' code stays, since this process may import more of it.
    for file in [*tmp_path.rglob("*.ckpt"), *tmp_path.rglob("*.safetensors")]:
        file.unlink()
