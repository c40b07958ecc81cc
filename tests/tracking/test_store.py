import shutil
import socket
from pathlib import Path

import pytest
import requests

import pdlightning
from pdlightning.inference.errors import UserError
from pdlightning.tracking.logger import reopen_run, start_run
from pdlightning.tracking.store import FORMAT_TAG, open_store
from tests.servers import answers


def logged_run(name="run"):
    with start_run(open_store(), "it's 100% <ours>", name, params={"seed": 1}) as logger:
        logger.log_metrics({"val/loss": 0.5, "val/auroc": float("nan")})
        logger.log_text("notes/a.txt", "é")
    return logger.run_id


def test_a_later_point_or_result_replaces_the_earlier_and_a_param_stays():
    store, run_id = open_store(), logged_run()
    with reopen_run(store, store.run(run_id)) as logger:
        logger.log_metrics({"val/loss": 0.7})
        logger.log_params({"seed": 2})
        for accuracy in (0.8, 0.8, 0.9):
            logger.log_results({"test/accuracy": accuracy})
    run = store.run(run_id[:5])
    assert (run.metrics, run.params) == ({"val/loss": 0.7, "test/accuracy": 0.9}, {"seed": "1"})
    assert store.history(run_id, "test/accuracy") == {0: 0.9}


def test_a_store_that_was_deleted_starts_empty():
    logged_run()
    shutil.rmtree("mlruns")
    second = logged_run()
    assert [run.id for run in open_store().search()] == [second]


def test_a_copy_of_a_store_is_its_own(tmp_path, monkeypatch):
    run_id = logged_run()
    monkeypatch.setenv("MLFLOW_TRACKING_URI", str(shutil.copytree("mlruns", tmp_path / "copy")))
    with reopen_run(open_store(), open_store().run(run_id)) as logger:
        logger.log_text("b.txt", "")
    assert [file.relative_to(tmp_path).parts[0] for file in tmp_path.rglob("b.txt")] == ["copy"]


def test_a_run_that_cannot_be_found_or_read_is_a_clear_error():
    store, run_id = open_store(), logged_run()
    store.client.set_tag(run_id, FORMAT_TAG, 2)
    for reference, message in {"a' OR '1": "not a run id", "0" * 32: "No run", run_id: "newer"}.items():
        with pytest.raises(UserError, match=message):
            store.run(reference)


@pytest.mark.parametrize(
    ("uri", "message"),
    [
        ("localhost:5000", "Write http://"),
        ("a?b", "Rename the folder"),
        ("databricks", "Databricks"),
        ("databricks://profile", "Databricks"),
        ("databricks-uc", "Databricks"),
        ("postgresql://ada:se/cret@127.0.0.1:1/mlflow", "mlflow server --backend-store-uri"),
        ("mysql+pymysql://127.0.0.1:1/mlflow", "mlflow server --backend-store-uri"),
        ("plugin://127.0.0.1:1/store", "starts with plugin:"),
        ("arn:some:name", "starts with arn:"),
        ("sqlite://", "sqlite:///FILE"),
        ("sqlite:///:memory:", "sqlite:///FILE"),
    ],
)
def test_a_store_address_that_would_mislead_is_refused_without_contact(cli, monkeypatch, uri, message):
    def contact(*_):
        pytest.fail("a connection was tried")

    monkeypatch.setattr(socket.socket, "connect", contact)
    monkeypatch.setattr(socket, "getaddrinfo", contact)
    monkeypatch.setattr("pdlightning.tracking.store.Client", contact)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    printed = cli("sync", code=2)
    assert message in printed.err and "cret" not in printed.err
    assert not list(Path().iterdir())


@pytest.mark.parametrize("kept", [0, 50, 0.5, -100, -4096])
def test_a_truncated_database_is_named_and_left_as_it_is(cli, kept):
    logged_run()
    database = Path("mlruns/mlflow.db")
    whole = database.read_bytes()
    rest = whole[: int(len(whole) * kept) if isinstance(kept, float) else kept]
    database.write_bytes(rest)
    for command in ("runs", "sync"):
        assert "mlflow.db is damaged" in cli(command, code=2).err
    assert database.read_bytes() == rest


@pytest.mark.slow
def test_python_gets_the_runs_as_a_table_and_the_ui_as_a_handle(trained):
    (row,) = pdlightning.runs(limit=1).to_dict("records")
    assert (row["run_id"], row["test/subjects"], row["test/majority_baseline"]) == (trained, 8, 0.5)
    assert list(pdlightning.sync()) == ["run_id", "outcome"]
    with pdlightning.ui(port=0) as served:
        address = served.url.partition("#")[0]
        assert requests.get(f"{address}get-artifact", {"run_uuid": trained, "path": "config.yaml"}).ok
    assert not answers(address)
