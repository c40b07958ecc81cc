"""The team server's start script, against a real PostgreSQL."""

import os
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytest
import requests

from tests.conftest import REPOSITORY
from tests.postgres import free_port, postgres

pytestmark = pytest.mark.slow

SCRIPT = REPOSITORY / "docker" / "start-server.sh"
ADMIN = ("admin", "the admin's 100% secret")
MEMBER = ("member", "a-member's-password")
SEARCH = "/api/2.0/mlflow/experiments/search"


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    with postgres() as database:
        yield (
            os.environ
            | database.environment
            | {
                "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
                "MLFLOW_AUTH_ADMIN_PASSWORD": ADMIN[1],
                "SERVER_DATA": str(tmp_path_factory.mktemp("team server")),
                "SERVER_PORT": str(free_port()),
                "SERVER_NAMES": "lab.example.org, 192.168.1.20",
                "SERVER_WORKERS": "1",
            }
        )


@pytest.fixture(scope="module")
def server(environment):
    uri = f"http://127.0.0.1:{environment['SERVER_PORT']}"
    log = Path(environment["SERVER_DATA"], "log")
    with log.open("w") as output:
        process = subprocess.Popen([SCRIPT], env=environment, cwd=log.parent, stdout=output, stderr=output)
    try:
        deadline = time.monotonic() + 240
        while not answers(uri):
            assert process.poll() is None and time.monotonic() < deadline, log.read_text()
            time.sleep(0.2)
        user = {"username": MEMBER[0], "password": MEMBER[1]}
        requests.post(f"{uri}/api/2.0/mlflow/users/create", json=user, auth=ADMIN).raise_for_status()
        yield uri
    finally:
        process.terminate()
        process.wait(60)


def answers(uri):
    with suppress(requests.ConnectionError):
        return requests.get(f"{uri}/health").ok


def search(server, auth, **headers):
    return requests.post(server + SEARCH, json={"max_results": 1}, auth=auth, headers=headers).status_code


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"MLFLOW_AUTH_ADMIN_PASSWORD": ""}, "MLFLOW_AUTH_ADMIN_PASSWORD needs at least 12"),
        ({"PGPASSWORD": ""}, "PGPASSWORD is not set"),
        ({"PGPASSWORD": "mistyped"}, "password authentication failed"),
        ({"SERVER_NAMES": "http://lab.example.org"}, "bare host names"),
        ({"SERVER_PERMISSION": "write"}, "Use MANAGE, EDIT"),
    ],
)
def test_a_bad_setting_is_named(environment, change, message):
    done = subprocess.run([SCRIPT], env=environment | change, capture_output=True, text=True, timeout=60)
    assert done.returncode == 2
    assert message in done.stderr


def test_only_a_login_gets_in(server):
    assert search(server, None) == search(server, ("admin", "a mistyped password")) == 401
    assert requests.get(f"{server}/api/2.0/mlflow-artifacts/artifacts").status_code == 401
    assert search(server, ADMIN) == search(server, MEMBER) == 200


def test_the_server_answers_to_the_names_that_it_was_given(server):
    assert search(server, MEMBER, Host="mlflow:5000") == 200
    assert search(server, MEMBER, Host="192.168.1.20:5000", Origin="http://192.168.1.20:5000") == 200
    assert search(server, MEMBER, Host="lab.example.org", Origin="https://lab.example.org") == 200
    assert search(server, MEMBER, Host="other.example.org") == 403
    assert search(server, MEMBER, Origin="http://other.example.org") == 403


def test_without_a_login_train_is_refused_and_with_one_a_team_works(
    server, cli, experiments, monkeypatch, tmp_path
):
    def log_in(name, password):
        monkeypatch.setenv("MLFLOW_TRACKING_USERNAME", name)
        monkeypatch.setenv("MLFLOW_TRACKING_PASSWORD", password)

    cli("synth", "small", "scans", "--subjects", 20)
    train = ["train", experiments / "quickstart.yaml", "data.root=scans", "model.backbone=test_resnet"]
    train += ["model.size=32", "protocol.epochs=1", "protocol.pretrained=false", "outputs.figures=false"]
    train += ["outputs.umap=false", "tracking.keep_checkpoint=false", "--json"]
    monkeypatch.setenv("MLFLOW_TRACKING_URI", server)
    assert "MLFLOW_TRACKING_PASSWORD" in cli(*train, code=2).err

    # The member works in an experiment that someone else made.
    experiment = {"name": "shared"}
    requests.post(
        f"{server}/api/2.0/mlflow/experiments/create", json=experiment, auth=ADMIN
    ).raise_for_status()
    log_in(*MEMBER)
    run = cli(*train, "tracking.experiment=shared").json["run_id"]
    cli("register", run, "detector", "--alias", "best")

    log_in(*ADMIN)
    monkeypatch.setenv("PDLIGHTNING_CACHE", str(tmp_path / "another machine"))
    (answer,) = cli("predict", "detector@best", min(Path("scans").rglob("*.png")), "--json").json
    assert 0 <= answer["p_PD"] <= 1
    assert not Path("mlruns/mlflow.db").exists()
