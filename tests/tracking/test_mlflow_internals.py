"""Each test fails if MLflow changes one of the internals that we rely on."""

import inspect
import re
from pathlib import Path

import pytest
from mlflow import environment_variables, pyfunc
from mlflow.pyfunc import scoring_server
from mlflow.tracking._tracking_service import utils as tracking_service
from mlflow.utils import environment

import pdlightning
from pdlightning.models.loading import _embedded_version
from pdlightning.models.register import _add_version
from pdlightning.models.registry import find_model
from pdlightning.tracking import connection
from pdlightning.tracking.store import open_store

PACKAGE = Path(pdlightning.__file__).parent


def test_one_file_imports_mlflows_internals_and_none_imports_mock():
    public = r"(artifacts|entities|exceptions|models|pyfunc|types|types\.schema) "
    sources = {file.relative_to(PACKAGE).as_posix(): file.read_text() for file in PACKAGE.rglob("*.py")}
    internal = re.compile(rf"(from|import) mlflow\.(?!{public})")
    assert [name for name, text in sources.items() if internal.search(text)] == ["tracking/connection.py"]
    assert not [name for name, text in sources.items() if "unittest" in text]


@pytest.mark.parametrize("name", connection.SETTINGS)
def test_mlflow_knows_each_setting(name):
    assert getattr(environment_variables, name).name == name


def test_a_new_client_forgets_the_folders_of_runs():
    store = open_store()
    run = store.create_run("e", "run", {}, None, None)
    store.client.log_text(run.id, "", "a.txt")
    assert run.id in tracking_service._artifact_repos_cache
    open_store()
    assert not tracking_service._artifact_repos_cache


def test_the_repository_uploads_and_deletes_files(tmp_path):
    store = open_store()
    run = store.create_run("e", "run", {}, None, None)
    (tmp_path / "sent/inner").mkdir(parents=True)
    (tmp_path / "sent/inner/a.txt").write_text("a")
    store.client.upload_folder(tmp_path / "sent", run.artifact_uri)
    assert store.download(run.id, "inner/a.txt").read_text() == "a"
    store.client.delete_artifact(run.id, "inner/a.txt")
    assert store.download(run.id, "inner/a.txt") is None


def test_a_version_is_found_in_the_embedded_stores_own_tables(trained):
    """If it weren't, `load_model` would ask MLflow, and only be slower."""
    store, model = open_store(), find_model(trained)
    _add_version(store, "m", model.model_id, trained, "", {})
    store.client.set_registered_model_alias("m", "best", "1")
    assert {_embedded_version(name).folder for name in ("m/1", "models:/m@best")} == {model.folder}
    store.client.delete_model_version("m", "1")
    assert _embedded_version("m/1") is None


def test_a_scripts_run_gets_mlflows_default_tags():
    assert {"mlflow.user", "mlflow.source.name", "own"} <= connection.with_default_tags({"own": ""}).keys()


def test_the_probe_can_still_limit_its_request():
    assert {"max_retries", "timeout", "raise_on_status"} <= set(
        inspect.signature(connection.http_request).parameters
    )
    assert connection.get_default_host_creds("http://127.0.0.1").host == "http://127.0.0.1"


def test_the_requirements_check_is_skipped_only_within_the_block(monkeypatch):
    def save(folder):
        pyfunc.save_model(folder, loader_module="json", pip_requirements=["numpy"])

    checked = []
    monkeypatch.setattr(environment, "warn_dependency_requirement_mismatches", checked.append)
    with connection.without_requirements_check():
        save("first")
    assert not checked
    save("second")
    assert checked


def test_a_model_can_tell_that_mlflow_serves_it():
    entry = (PACKAGE / "models/pyfunc_entry.py").read_text()
    assert f'"{scoring_server._SERVER_MODEL_PATH}"' in entry
    command, variables = scoring_server.get_cmd("model")
    assert scoring_server._SERVER_MODEL_PATH in variables
    assert "mlflow.pyfunc.scoring_server.app:app" in command and '"mlflow.pyfunc.scoring_server.app"' in entry


def test_the_servers_variables_and_the_browsers_keys_keep_their_names():
    from mlflow.server import app, constants

    assert connection.server_variables("", "").keys() <= set(map(str, vars(constants).values()))
    (bundle,) = Path(app.static_folder).glob("static/js/main.*.js")
    for key in ("mlflow.workflowType", "mlflow.assistant.fab.autoOpenedOnFirstLoad"):
        assert f'key:"{key}",version:1' in bundle.read_text()
