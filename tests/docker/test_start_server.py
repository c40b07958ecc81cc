"""The team server's start script, against a real PostgreSQL."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import requests

from pdlightning.tracking.store import open_store
from tests import tiny
from tests.conftest import REPOSITORY
from tests.postgres import postgres
from tests.servers import answers, free_port, wait_for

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
        wait_for(lambda: process.poll() is not None or answers(f"{uri}/health"), pause=0.2)
        assert process.poll() is None, log.read_text()
        user = {"username": MEMBER[0], "password": MEMBER[1]}
        requests.post(f"{uri}/api/2.0/mlflow/users/create", json=user, auth=ADMIN).raise_for_status()
        yield uri
    finally:
        process.terminate()
        process.wait(60)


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
    server, cli, scans, monkeypatch, tmp_path
):
    def log_in(name, password):
        monkeypatch.setenv("MLFLOW_TRACKING_USERNAME", name)
        monkeypatch.setenv("MLFLOW_TRACKING_PASSWORD", password)

    train = ["train", tiny.QUICKSTART, *tiny.settings(scans, "tracking.keep_checkpoint=false"), "--json"]
    monkeypatch.setenv("MLFLOW_TRACKING_URI", server)
    assert "MLFLOW_TRACKING_PASSWORD" in cli(*train, code=2).err

    # The member works in an experiment that someone else made.
    experiment = {"name": "shared"}
    requests.post(
        f"{server}/api/2.0/mlflow/experiments/create", json=experiment, auth=ADMIN
    ).raise_for_status()
    log_in(*MEMBER)
    run = cli(*train, "tracking.experiment=shared").json["run_id"]
    assert not open_store().client.list_artifacts(run, "checkpoints")
    cli("register", run, "detector", "--alias", "best")

    log_in(*ADMIN)
    monkeypatch.setenv("PDLIGHTNING_CACHE", str(tmp_path / "another machine"))
    file, expected = tiny.scored_file(run, scans)
    (answer,) = cli("predict", "detector@best", file, "--json").json
    assert answer["p_PD"] == pytest.approx(expected, abs=1e-5)
    assert not Path("mlruns/mlflow.db").exists()
