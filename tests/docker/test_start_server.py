"""The team server's start script, against a real PostgreSQL."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import requests

from pdlightning.tracking.store import CHECKPOINT, MODEL_ID, WITHDRAWN, open_store
from tests import tiny
from tests.browser import open_page
from tests.conftest import REPOSITORY
from tests.postgres import postgres
from tests.servers import answers, free_port, wait_for
from tests.ui import team

pytestmark = pytest.mark.slow

SCRIPT = REPOSITORY / "docker" / "start-server.sh"
ADMIN = ("admin", "the admin's 100% secret")
MEMBER = ("member", "a-member's-password")
FOUNDER = ("founder", 'the "founder\'s" password')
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


def add_member(server, name, *passwords):
    command = [sys.executable, SCRIPT.with_name("add-member.py"), name, "--server", server]
    typed = "".join(f"{password}\n" for password in passwords)
    return subprocess.run(command, input=typed, capture_output=True, text=True, start_new_session=True)


def deletions(server, auth, run):
    """The statuses of the ways to delete a run, its model, and the first version of `detector`."""
    calls = [
        ("POST", "runs/delete", {"run_id": run.id}),
        ("POST", "experiments/delete", {"experiment_id": run.experiment_id}),
        ("DELETE", f"logged-models/{run.tags[MODEL_ID]}", {}),
        ("DELETE", "model-versions/delete", {"name": "detector", "version": "1"}),
        ("DELETE", "registered-models/delete", {"name": "detector"}),
    ]
    api = f"{server}/api/2.0/mlflow"
    calls = [(method, f"{api}/{path}", content) for method, path, content in calls]
    calls.append(
        ("DELETE", f"{api}-artifacts/artifacts/{run.experiment_id}/{run.id}/artifacts/split.csv", {})
    )
    return {
        requests.request(method, url, json=content, auth=auth).status_code for method, url, content in calls
    }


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

    train = ["train", tiny.QUICKSTART, *tiny.settings(scans, "protocol.epochs=1"), "--json"]
    monkeypatch.setenv("MLFLOW_TRACKING_URI", server)
    assert "MLFLOW_TRACKING_PASSWORD" in cli(*train, code=2).err

    assert "password is wrong" in add_member(server, FOUNDER[0], "mistyped").stderr
    assert add_member(server, FOUNDER[0], ADMIN[1], FOUNDER[1]).returncode == 0
    assert add_member(server, FOUNDER[0], ADMIN[1]).returncode == 0
    log_in(*FOUNDER)
    run = cli(*train).json["run_id"]

    # Another member resumes it, in an experiment that is the founder's.
    log_in(*MEMBER)
    cli("resume", run, "protocol.epochs=2", "tracking.keep_checkpoint=false")
    store = open_store()
    assert store.run(run).tags["mlflow.user"] == FOUNDER[0]
    assert (store.run(run).status, len(store.history(run, "val/loss"))) == ("FINISHED", 2)
    assert Path(store.client.download_artifacts(run, CHECKPOINT, ".")).read_text() == WITHDRAWN
    assert "kept only its best weights" in cli("resume", run, "protocol.epochs=3", code=2).err
    log_in(*FOUNDER)
    cli("register", run, "detector", "--alias", "best")
    assert deletions(server, MEMBER, store.run(run)) == deletions(server, FOUNDER, store.run(run)) == {403}

    log_in(*ADMIN)
    monkeypatch.setenv("PDLIGHTNING_CACHE", str(tmp_path / "another machine"))
    file, expected = tiny.scored_file(run, scans)
    (answer,) = cli("predict", "detector@best", file, "--json").json
    assert answer["p_PD"] == pytest.approx(expected, abs=1e-5)
    assert not Path("mlruns/mlflow.db").exists()
    assert deletions(server, ADMIN, store.run(run)) == {200}


def test_a_member_sees_the_results_in_a_browser(server, cli, scans, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", server)
    monkeypatch.setenv("MLFLOW_TRACKING_USERNAME", MEMBER[0])
    monkeypatch.setenv("MLFLOW_TRACKING_PASSWORD", MEMBER[1])
    ids = team.fill_store(cli, scans)
    assert ids["link"].startswith(f"{server}/#") and f"Open {ids['link']}" in cli("ui").out
    with open_page(ids["link"], http_credentials={"username": MEMBER[0], "password": MEMBER[1]}) as page:
        # On localhost, MLflow opens its assistant at the first visit.
        page.get_by_role("button", name="Close", exact=True).last.click()
        team.check_all(page, ids)
        team.go(page, "#/experiments")
        page.get_by_text("Model training").click()  # as the docs say
        team.check_way_from_list(page)
