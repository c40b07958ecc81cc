"""What a working store refuses holds nothing else back, and an outage is never taken for a refusal."""

import time
from pathlib import Path

import pytest

from pdlightning.inference.errors import UserError
from pdlightning.tracking import heartbeat, uploader
from pdlightning.tracking.logger import flush_outbox, has_checkpoint, reopen_run, start_run
from pdlightning.tracking.outbox import Outbox
from pdlightning.tracking.refusals import UndeliveredError
from pdlightning.tracking.store import CHECKPOINT, MODEL_ID, UNDELIVERED, open_store
from tests import tiny
from tests.proxies import CUT, page

pytestmark = pytest.mark.slow  # most need a server


def log_everything(logger):
    def write_model(folder):
        (folder / "weights.bin").write_text("weights")
        return logger.run_id

    logger.checkpoint.parent.mkdir(parents=True, exist_ok=True)
    logger.checkpoint.write_text("state")
    for step in range(3):
        logger.log_metrics({"train/loss": 0.5 + step, "val/loss": 0.25}, step)
    logger.set_tags({"colour": "red"})
    logger.log_text("summary.json", "{}")
    logger.log_results({"test/accuracy": 0.75})
    logger.log_model(write_model, ["test/accuracy"])


def assert_whole(run_id):
    store = open_store()
    run = store.run(run_id)
    assert (run.status, run.tags["colour"]) == ("FINISHED", "red")
    assert run.metrics == {"train/loss": 2.5, "val/loss": 0.25, "test/accuracy": 0.75}
    assert store.history(run_id, "train/loss") == {0: 0.5, 1: 1.5, 2: 2.5}
    assert MODEL_ID in run.tags and UNDELIVERED not in run.tags
    assert store.download(run_id, "summary.json").read_text() == "{}"
    assert not list(store.work_folder.iterdir())


@pytest.mark.parametrize("answer", [page(413), page(504), CUT])
def test_a_refused_checkpoint_leaves_a_finished_run_and_waits_for_sync(proxy, cli, capfd, answer):
    proxy.refuse(answer, "PUT", "last.ckpt")
    with start_run(open_store(), "refusals", "run") as logger:
        log_everything(logger)
    said = capfd.readouterr().err
    assert "lacks the checkpoint" in said and "<" not in said
    assert ("client_max_body_size" in said) == (answer == page(413))
    run = open_store().run(logger.run_id)
    assert (run.status, run.tags[UNDELIVERED], MODEL_ID in run.tags) == ("FINISHED", "the checkpoint", True)
    assert "lacks the checkpoint" in cli("sync", code=2).out
    proxy.open()
    assert cli("sync", "--json").json == {run.id: "delivered"}
    assert_whole(run.id)
    assert open_store().download(run.id, CHECKPOINT).read_text() == "state"


def test_a_refused_checkpoint_serves_a_resume_in_its_folder_even_after_a_failed_one(proxy):
    proxy.refuse(page(413), "PUT", "last.ckpt")
    store = open_store()
    with start_run(store, "refusals", "run") as logger:
        log_everything(logger)
    for _ in range(2):
        run = flush_outbox(store, logger.run_id)
        assert has_checkpoint(store, run)
        with pytest.raises(KeyError), reopen_run(store, run) as again:
            assert again.fetch_checkpoint().read_text() == "state"
            raise KeyError


@pytest.mark.parametrize(("part", "name"), [("weights.bin", "the model"), ("summary.json", "summary.json")])
def test_a_refused_result_is_an_error_and_keeps_the_checkpoint(proxy, cli, part, name):
    proxy.refuse(page(413), "PUT", part)
    store = open_store()
    with (
        pytest.raises(UndeliveredError, match=f"lacks {name}.*413"),
        start_run(store, "refusals", "r") as logger,
    ):
        log_everything(logger)
        logger.discard_checkpoint()
    run = store.run(logger.run_id)
    assert (run.status, run.metrics["test/accuracy"], has_checkpoint(store, run)) == ("FAILED", 0.75, True)
    if name == "the model":
        assert "refused the model" in cli("register", run.id, "name", code=2).err
    proxy.open()
    cli("sync")
    assert_whole(run.id)
    assert not has_checkpoint(store, run)


def test_one_refused_value_is_found_among_the_others(proxy, cli):
    proxy.refuse(page(400), "POST", "1.5")
    store = open_store()
    with (
        pytest.raises(UndeliveredError, match="the metric train/loss"),
        start_run(store, "refusals", "r") as logger,
    ):
        log_everything(logger)
    assert store.run(logger.run_id).status == "FINISHED"
    assert store.history(logger.run_id, "train/loss") == {0: 0.5, 2: 2.5}
    proxy.open()
    cli("sync")
    assert_whole(logger.run_id)


def test_a_tag_that_mlflow_rejects_costs_no_result(capfd):
    with start_run(open_store(), "refusals", "run") as logger:
        logger.set_tags({"what?": "this", "colour": "red"})
        logger.log_metrics({"acc@1": 1.0})
    run = open_store().run(logger.run_id)
    assert (run.status, run.tags["colour"], run.metrics) == ("FINISHED", "red", {"acc1": 1.0})
    assert "lacks the tag what?" in capfd.readouterr().err


def test_a_refused_file_never_replaces_a_later_version(proxy, cli):
    with start_run(open_store(), "refusals", "run") as logger:
        proxy.refuse(page(413), "PUT")
        logger.log_text("a.txt", "first")
        logger.flush()
        proxy.open()
        logger.log_text("a.txt", "second")
    assert cli("sync", "--json").json == {}
    assert open_store().download(logger.run_id, "a.txt").read_text() == "second"


@pytest.mark.parametrize("answer", [page(500), page(403), (200, "{}")])
def test_a_store_that_cannot_delete_gets_a_note_in_place_of_the_checkpoint(proxy, answer):
    proxy.refuse(answer, "DELETE", "artifacts")
    store = open_store()
    with start_run(store, "refusals", "run") as logger:
        log_everything(logger)
        store.client.log_text(logger.run_id, "state", CHECKPOINT)
        logger.discard_checkpoint()
    assert_whole(logger.run_id)
    assert not has_checkpoint(store, store.run(logger.run_id)) and not store.download(
        logger.run_id, CHECKPOINT
    )


@pytest.mark.parametrize(
    ("answer", "method"), [(page(404), ""), (page(401), ""), (CUT, ""), (page(503), "PUT")]
)
def test_an_outage_is_no_refusal_whatever_the_proxy_answers(proxy, cli, capfd, answer, method):
    with start_run(open_store(), "refusals", "run") as logger:
        proxy.refuse(answer, method)
        log_everything(logger)
    said = capfd.readouterr().err
    assert "Send it later" in said and "<" not in said and not logger.outbox.refused()
    proxy.open()
    cli("sync")
    assert_whole(logger.run_id)


def test_a_failure_that_passes_is_waited_out(proxy, monkeypatch):
    monkeypatch.setattr(uploader, "PATIENCE_SECONDS", 30)
    monkeypatch.setattr(uploader, "_ROUND_SECONDS", 0.05)
    answers = iter([page(500)] * 8)
    proxy.rule = lambda method, *_: method == "PUT" and next(answers, None)
    with start_run(open_store(), "refusals", "run") as logger:
        log_everything(logger)
    assert_whole(logger.run_id)


def test_a_run_that_was_deleted_meanwhile_is_an_error_and_keeps_its_results(cli, monkeypatch):
    monkeypatch.setattr(uploader, "PATIENCE_SECONDS", 0)
    store = open_store()
    with (
        pytest.raises(UndeliveredError, match="may have been deleted"),
        start_run(store, "e", "run") as logger,
    ):
        store.client.delete_run(logger.run_id)
        log_everything(logger)
    store.client.restore_run(logger.run_id)
    cli("sync")
    assert_whole(logger.run_id)


@pytest.mark.parametrize(("version", "named"), [((200, "2.22.1"), "version 2.22.1"), (page(404), "MLflow 2")])
def test_an_mlflow_2_server_is_named_before_training(proxy, cli, scans, version, named):
    proxy.rule = lambda _, path, body: (
        version if path == "/version" else "logged-models" in path and page(404)
    )
    printed = cli("train", tiny.QUICKSTART, *tiny.settings(scans), code=2)
    assert named in printed.err and "Upgrade it" in printed.err and "<" not in printed.err
    assert "Data:" not in printed.err


def test_a_server_without_the_checkpoint_swap_is_named(proxy, cli):
    assert "Upgrade" not in cli("sync").err
    proxy.refuse((200, "3.4.0"), "GET", "/version")
    assert "is version 3.4.0" in cli("sync").err


def left_behind():
    """The outbox of a process that ended in an outage."""
    store = open_store()
    run = store.create_run("damage", "run", {}, None, None)
    outbox = Outbox(store.work_folder, run.id)
    outbox.reset(store.label, run.tags[heartbeat.OWNER])
    outbox.put("values", metrics=[("first", 1.0, 1, 0)])
    (outbox.new_attachments() / "a.txt").write_text("a")
    outbox.put("files")
    outbox.put("values", metrics=[("last", 2.0, 1, 0)])
    outbox.put("status", status="FINISHED", time=int(time.time() * 1000))
    return outbox


@pytest.mark.parametrize("content", [b"", b'{"form', b"[]", b"{}", b"\xff\0\0"])
def test_a_damaged_outbox_record_or_file_message_loses_nothing(cli, content):
    outbox = left_behind()
    for file in (outbox.metadata_file, outbox.messages()[1]):
        file.write_bytes(content)
    printed = cli("sync", "--json")
    assert printed.json == {outbox.run_id: "delivered"} and "outbox.json was damaged" in printed.err
    run = open_store().run(outbox.run_id)
    assert (run.status, run.metrics) == ("FINISHED", {"first": 1.0, "last": 2.0})
    assert open_store().download(run.id, "a.txt").read_text() == "a"


def test_a_damaged_record_of_a_resumed_run_is_left_to_the_user_and_blocks_no_other_run(cli):
    damaged, other = left_behind(), left_behind()
    open_store().client.set_tag(damaged.run_id, "resumes", 1)
    damaged.metadata_file.write_text("")
    outcomes = cli("sync", "--json", code=2).json
    assert outcomes[other.run_id] == "delivered" and "delete that one file" in outcomes[damaged.run_id]
    with pytest.raises(UserError, match="is damaged"):
        flush_outbox(open_store(), damaged.run_id)
    damaged.metadata_file.unlink()
    assert cli("sync", "--json").json == {damaged.run_id: "delivered"}
    assert open_store().run(damaged.run_id).metrics == {"first": 1.0, "last": 2.0}


def test_a_damaged_message_holds_back_no_other_and_the_run_does_not_pass_for_whole(cli):
    outbox = left_behind()
    outbox.messages()[0].write_text("")
    for _ in range(2):
        assert f"pdlightning resume {outbox.run_id}" in cli("sync", code=2).out
    run = open_store().run(outbox.run_id)
    assert (run.status, run.metrics) == ("FAILED", {"last": 2.0})
    assert Path(outbox.folder).exists()
