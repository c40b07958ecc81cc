import gc
import json
import os
import shutil
from contextlib import chdir
from dataclasses import dataclass
from pathlib import Path

import pytest
from filelock import FileLock
from hypothesis import HealthCheck, settings
from threadpoolctl import threadpool_limits

import pdlightning
from pdlightning.cli.main import main
from pdlightning.models import register
from pdlightning.phantoms import synth
from tests import databases, forks
from tests.servers import mlflow_server

# Two test workers share two cores, and exact resume needs the same thread count in every process.
os.environ.setdefault("OMP_NUM_THREADS", "1")
threadpool_limits(int(os.environ["OMP_NUM_THREADS"]))  # NumPy has been loaded already
gc.set_threshold(100_000)  # as the command does
databases.copy_in_place_of_migrating()
register.subprocess = forks  # tests/models has the check in a new interpreter

settings.register_profile(
    "quick",
    derandomize=True,
    deadline=None,
    max_examples=40,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")

REPOSITORY = Path(__file__).parents[1]
_DATA = os.environ.get("PDLIGHTNING_TEST_DATA")
REAL_DATA = Path(_DATA).absolute() if _DATA else None


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not pytest.importorskip("torch").cuda.is_available():
        pytest.skip("needs a GPU")


@pytest.fixture(scope="session")
def built_once(tmp_path_factory):
    """`built_once(name, build)` returns a folder that `build(folder)` has filled, once for all workers."""
    own = tmp_path_factory.getbasetemp()
    shared = (own.parent if "PYTEST_XDIST_WORKER" in os.environ else own) / "built"

    def folder_for(name, build):
        folder, done = shared / name, shared / f"{name}.done"
        with FileLock(shared / f"{name}.lock"):
            if not done.exists():
                shutil.rmtree(folder, ignore_errors=True)
                folder.mkdir()
                build(folder)
                done.touch()
        return folder

    return folder_for


@pytest.fixture(scope="session", autouse=True)
def _own_cache(built_once):
    os.environ["PDLIGHTNING_CACHE"] = str(built_once("cache", lambda folder: None))
    os.environ.pop("MLFLOW_TRACKING_URI", None)


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    """Each test works in an empty folder, and so has its own embedded store."""
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def real_data():
    if REAL_DATA is None:
        pytest.skip("PDLIGHTNING_TEST_DATA is not set")
    return REAL_DATA


@pytest.fixture(scope="session")
def experiments():
    return REPOSITORY / "experiments"


@pytest.fixture(scope="session")
def scans(built_once, _own_cache):
    """Ready images of 37 phantom subjects in two classes. Don't change them."""
    return built_once("scans", lambda folder: synth("small", folder / "small", subjects=37)) / "small"


@pytest.fixture(scope="session")
def volumes(built_once, _own_cache):
    """A PPMI tree of DICOM phantoms. Don't change it."""
    return built_once("volumes", lambda folder: synth("ppmi", folder / "ppmi", subjects=20)) / "ppmi"


@pytest.fixture
def trained(built_once, scans):
    """The id of a finished run of `tiny.experiment(scans)`, in a copy of its store that is the test's own."""
    from tests import tiny  # only now, since it imports torch

    def train(folder):
        with chdir(folder):
            Path("run_id").write_text(pdlightning.train(tiny.experiment(scans)).run_id)

    folder = built_once("trained", train)
    shutil.copytree(folder / "mlruns", "mlruns")
    return (folder / "run_id").read_text()


@pytest.fixture(scope="session")
def shared_server(tmp_path_factory):
    with mlflow_server(tmp_path_factory.mktemp("server")) as running:
        yield running


@pytest.fixture
def server(shared_server, monkeypatch):
    """Makes a real MLflow server the store."""
    if shared_server.process is None:
        shared_server.start()
    monkeypatch.setenv("MLFLOW_TRACKING_URI", shared_server.uri)
    return shared_server


@dataclass
class Printed:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def cli(capfd):
    """Runs the real command line in this process, and checks its exit status."""

    def run(*arguments, code=0):
        capfd.readouterr()
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        printed = Printed(stop.value.code or 0, *capfd.readouterr())
        assert printed.code == code, printed.err
        return printed

    return run


@pytest.fixture
def every_job_is_long(monkeypatch):
    """Moves reading and predicting to worker processes after the first few items."""
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    monkeypatch.setattr("pdlightning.parallel._TRIAL_SECONDS", 0)
    monkeypatch.setattr("pdlightning.parallel._WORTH_PROCESSES_SECONDS", 0)
