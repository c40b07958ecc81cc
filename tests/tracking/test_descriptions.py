"""What the store says of a run that goes on, fails or dies, and what it must not say."""

import errno
import re
import time
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

import pdlightning
from pdlightning.caveats import CAVEATS_TAG, MEANINGS, PHANTOM
from pdlightning.inference.errors import UserError
from pdlightning.tracking import heartbeat
from pdlightning.tracking.causes import FinalError, cause_for_store
from pdlightning.tracking.logger import reopen_run, start_run
from pdlightning.tracking.markdown import as_markdown
from pdlightning.tracking.notes import NOTE, note_tags
from pdlightning.tracking.store import open_store
from tests import tiny
from tests.servers import wait_for

FILES = ["Wu Mei", "scan 0417.dcm", "müller_hans.png"]


def note_of(run_id):
    return open_store().run(run_id).tags.get(NOTE, "")


@pytest.mark.parametrize(
    ("error", "stored"),
    [
        (UserError("Training diverged at once: lower protocol.lr."), None),
        (UserError("The GPU ran out of memory. Free it, or set trainer.devices=2."), None),
        (RuntimeError("val/loss is nan in epoch 3"), "RuntimeError: val/loss is nan in epoch 3"),
        (OSError(errno.ENOSPC, "No space left on device", "/a/Jane Doe"), "OSError: No space left on device"),
        (
            UserError("/data/jane doe/scan 1.dcm: it has changed. Run it again."),
            "…: it has changed. Run it again.",
        ),
        (UserError(r"can't read C:\scans\jane doe\1.dcm"), "can't read …"),
        (UserError("/a/jane doe/jane doe.bin holds no weights"), "… holds no weights"),
        (UserError(f"The data in {Path(__file__).parent} has changed."), "The data in … has changed."),
        (UserError("Jane Doe/a.png: cut short"), "…: cut short"),
        (UserError("wu mei and MÜLLER are in 0417"), "… and … are in …"),
        (UserError("Wu is missing"), "… is missing"),
        (
            UserError("bad image of Jane Doe (DOE^JANE, JaneDoe), born 1950-03-02"),
            "bad image of … (…), born …",
        ),
        (UserError("Doe, Jane has sub-07 and 3102 in jane.doe.png"), "… has … and … in …"),
        (KeyError("jane doe"), "KeyError: …"),
        (ValueError("first line\njane doe"), "ValueError: first line"),
        (MemoryError(), "MemoryError"),
        (KeyboardInterrupt(), "It was stopped by Ctrl-C."),
    ],
)
def test_a_cause_keeps_its_sense_and_loses_names_and_paths(error, stored):
    assert cause_for_store(error, FILES) == (stored or str(error))


@given(st.text("ab1 \n_*`[]()<>|&#!:.-+=\\~$@/", max_size=20))
def test_text_stays_text_in_markdown(text):
    parsed = MarkdownIt("commonmark").enable(["table", "strikethrough"]).parse(as_markdown(text))
    assert {token.type for token in parsed} <= {"paragraph_open", "inline", "paragraph_close"}
    inline = [child for token in parsed for child in token.children or ()]
    assert {child.type for child in inline} <= {"text"}
    assert "".join(child.content for child in inline) == " ".join(text.split())


@pytest.mark.parametrize(
    ("edit", "typed"),
    [
        (lambda note: note, ""),
        (lambda note: "Mine.\n\n- one\n  - two", "Mine.\n\n- one\n  - two"),
        (lambda note: f"Before. {note} After.", "Before.\n\nAfter."),
        (lambda note: note.replace("\n\n", "\n\nBetween.\n\n"), "Between."),
        (lambda note: note.replace("Second", "My second"), "My second part."),
        (lambda note: "x" * 7999, "x" * 7999),
    ],
)
def test_whatever_a_user_types_in_a_description_is_kept(edit, typed):
    tags = note_tags({}, ["First part.", "Second part."])
    tags[NOTE] = edit(tags[NOTE])
    for new in ("Running.", "Result."):
        tags = note_tags(tags, [new])
    assert tags[NOTE] == (typed if len(typed) > 7990 else f"{typed}\n\nResult.".lstrip())


def test_an_earlier_versions_result_is_replaced_and_its_comment_kept():
    earlier = (
        "Test set, 8 samples from 8 subjects: Accuracy 0.500 [0.2, 0.8]. The most common class has a share"
    )
    earlier += f" of 0.625. {MEANINGS[PHANTOM]}"
    assert note_tags({NOTE: f"{earlier}\nMine."}, ["New."])[NOTE] == "Mine.\n\nNew."


@pytest.mark.parametrize(
    ("kind", "epochs", "error", "advice"),
    [
        ("run", 3, RuntimeError("no luck"), "pdlightning resume"),
        ("run", 0, MemoryError("no luck"), "pdlightning resume"),
        ("run", 0, RuntimeError("no luck"), None),
        ("run", 1, FinalError("no luck"), None),
        ("evaluation", 0, MemoryError("no luck"), None),
        ("study", 3, RuntimeError("no luck"), "pdlightning study"),
    ],
)
def test_a_failure_is_stored_with_a_resume_only_where_that_can_help(kind, epochs, error, advice):
    store = open_store()
    with pytest.raises(type(error)), start_run(store, "e", "run", tags={"kind": kind}) as logger:
        logger.log_progress(epochs, 8, "epoch")
        raise error
    (listed,) = pdlightning.runs().to_dict("records")
    assert re.fullmatch(rf"Failed after {epochs} of 8 epochs\. .*no luck", listed["cause"])
    note = note_of(logger.run_id)
    assert "no luck" in note and re.findall(r"pdlightning \w+", note) == [advice] * bool(advice)

    with reopen_run(store, store.run(logger.run_id)) as again:
        again.description = ["Result."]
    assert note_of(logger.run_id) == "Result." and pdlightning.runs()["cause"][0] == ""
    assert CAVEATS_TAG not in store.run(logger.run_id).tags


@pytest.mark.parametrize("command", ["runs", "sync"])
def test_a_silent_run_is_closed_and_reopens_itself_if_it_was_only_cut_off(cli, command, monkeypatch):
    store = open_store()
    with start_run(store, "e", "run", tags={"kind": "run"}) as logger:
        logger.log_progress(3, 8, "epoch")
        logger.flush()
        with monkeypatch.context() as elsewhere:
            elsewhere.setattr(heartbeat, "_machine", lambda: "another machine")
            cli(command)
            assert store.client.get_run(logger.run_id).info.status == "RUNNING"
            store.client.set_tags(logger.run_id, {heartbeat.HEARTBEAT: f"{time.time() - 200:.0f}"})
            cli(command)
            assert store.client.get_run(logger.run_id).info.status == "KILLED"
            assert "DIED" in (out := cli("runs").out) and "Died after 3 of 8 epochs" in out
        monkeypatch.setattr(heartbeat, "HEARTBEAT_SECONDS", 0)
        logger.flush()
        wait_for(lambda: "Died" not in note_of(logger.run_id))
        assert store.client.get_run(logger.run_id).info.status == "RUNNING"
    assert store.run(logger.run_id).status == "FINISHED" and not note_of(logger.run_id)


@pytest.mark.slow
def test_a_run_says_how_it_failed_and_then_that_it_stopped_early(scans, capfd, monkeypatch):
    file = min(scans.rglob("*.png"))

    def fail(epoch, metrics):
        if epoch == 1:
            raise RuntimeError(f"bad pixels of {file.stem} in {file}")

    experiment = tiny.experiment(
        scans,
        "protocol.epochs=40",
        "protocol.patience=1",
        "protocol.select_by=loss",
        "control=shuffled-labels",
    )
    with pytest.raises(RuntimeError):
        pdlightning.train(experiment, {"tracking.keep_checkpoint": False}, callbacks=[tiny.AfterEpoch(fail)])
    (run,) = open_store().search()
    assert (
        f"Failed after 2 of 40 epochs. Continue it with: pdlightning resume {run.id}"
        in capfd.readouterr().err
    )
    assert "RuntimeError: bad pixels of … in …" in note_of(run.id) and not run.timings.keys() - {
        "epoch/seconds"
    }

    store = open_store()
    store.client.set_tags(run.id, {NOTE: f"Mine.\n\n{note_of(run.id)}"})
    monkeypatch.setenv("MLFLOW_ENABLE_SYSTEM_METRICS_LOGGING", "true")
    result = pdlightning.resume(run.id)
    rates, seconds = (store.history(run.id, f"epoch/{name}") for name in ("learning_rate", "seconds"))
    stopped = f"Stopped early after {len(rates)} of 40 epochs: the validation loss got no better for 1 epoch."
    note = note_of(run.id)
    assert stopped in note and stopped in capfd.readouterr().err
    assert note.startswith("Mine.") and result.summary.text("auroc") in note and "resume" not in note
    assert rates[0] == experiment.protocol.lr > rates[1] and seconds.keys() == rates.keys()
    assert store.history(run.id, "system/system_memory_usage_megabytes")[0] > 0
    assert not list(Path("mlruns/artifacts").rglob("checkpoints"))
