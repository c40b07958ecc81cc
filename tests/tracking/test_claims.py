"""Of two resumes at once one goes on, and one that changes nothing leaves the run as it was."""

import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import chdir, suppress
from pathlib import Path

import pytest

import pdlightning
from pdlightning.inference.errors import UserError
from pdlightning.tracking import claims
from pdlightning.tracking.connection import mlflow_settings
from pdlightning.tracking.logger import flush_outbox, reopen_run, start_run
from pdlightning.tracking.store import CHECKPOINT, open_store
from tests import tiny

pytestmark = pytest.mark.slow  # most need a server


def ended_run(status):
    with start_run(open_store(), "claims", "run", params={"seed": 0}) as logger:
        logger.log_metrics({"train/loss": 1.0})
    open_store().client.set_terminated(logger.run_id, status)
    return open_store().run(logger.run_id)


def assert_goes_on(logger):
    with logger:
        logger.log_metrics({"train/loss": 0.5}, 1)
    run = open_store().run(logger.run_id)
    assert (run.status, run.metrics, run.params, run.is_busy) == (
        "FINISHED",
        {"train/loss": 0.5},
        {"seed": "0"},
        False,
    )


def store_in(folder):
    Path(folder).mkdir(exist_ok=True)
    with chdir(folder):
        return open_store()


@pytest.mark.parametrize("force", [False, True])
@pytest.mark.parametrize("status", ["KILLED", "FINISHED"])
def test_a_second_resume_in_the_same_folder_is_refused(status, force):
    run = ended_run(status)
    first = reopen_run(open_store(), run)
    with pytest.raises(UserError, match="running"):
        reopen_run(open_store(), run, force)
    assert_goes_on(first)


@pytest.mark.parametrize("status", ["KILLED", "FINISHED"])
def test_a_second_resume_elsewhere_is_refused_at_every_moment(server, monkeypatch, status):
    run, elsewhere, check, winners = ended_run(status), store_in("elsewhere"), claims.check_is_free, []

    def lose_the_race(*arguments, **options):
        check(*arguments, **options)
        monkeypatch.setattr(claims, "check_is_free", check)
        winners.append(reopen_run(open_store(), run))

    monkeypatch.setattr(claims, "check_is_free", lose_the_race)
    with pytest.raises(UserError, match="at the same moment"):
        reopen_run(elsewhere, run)
    with pytest.raises(UserError, match="seems to be running"):
        reopen_run(elsewhere, flush_outbox(elsewhere, run.id))
    assert_goes_on(winners[0])
    with pytest.raises(UserError, match="has just resumed"):
        reopen_run(elsewhere, run)
    assert not list(elsewhere.work_folder.iterdir())


def test_of_several_resumes_that_race_exactly_one_wins(server):
    stores, start = [store_in(name) for name in "abc"], threading.Barrier(3)

    def resume(store, run):
        start.wait()
        with suppress(UserError):
            return reopen_run(store, run)

    for _ in range(3):
        run = ended_run("KILLED")
        with mlflow_settings(), ThreadPoolExecutor(3) as pool:
            (winner,) = filter(None, pool.map(resume, stores, [run] * 3))
        assert_goes_on(winner)


def state(run_id):
    store = open_store()
    run = store.run(run_id)
    return (
        run.status,
        run.params,
        run.tags,
        run.metrics,
        store.config(run_id),
        store.client.get_run(run_id).info.end_time,
    )


def test_a_resume_that_fails_on_the_checkpoint_leaves_a_finished_run_as_it_was(cli, trained):
    file, before = open_store().download(trained, CHECKPOINT), state(trained)
    whole = file.read_bytes()
    os.truncate(file, 1000)
    printed = cli("resume", trained, "protocol.epochs=4", code=2)
    assert "damaged" in printed.err and "Continue it" not in printed.err
    assert state(trained) == before and cli("sync", "--json").json == {}
    file.write_bytes(whole)
    cli("resume", trained, "protocol.epochs=4")
    assert len(open_store().history(trained, "val/loss")) == 4


def test_folds_stay_finished_until_one_of_them_has_changed(cli, scans):
    parent = pdlightning.train(tiny.experiment(scans, "split.folds=2", "protocol.epochs=1")).run_id
    store = open_store()
    runs = [parent, *(child.id for child in store.children(parent))]
    before, files = list(map(state, runs)), [store.download(run_id, CHECKPOINT) for run_id in runs[1:]]
    whole = [file.read_bytes() for file in files]
    os.truncate(files[0], 1000)
    cli("resume", parent, "protocol.epochs=2", code=2)
    assert list(map(state, runs)) == before

    files[0].write_bytes(whole[0])
    os.truncate(files[1], 1000)
    cli("resume", parent, "protocol.epochs=2", code=2)
    assert [store.run(run_id).status for run_id in runs] == ["FAILED", "FINISHED", "FINISHED"]
    files[1].write_bytes(whole[1])
    assert cli("resume", parent, "--json").json["marks"].count("a member has changed") == 0

    # A fold that goes on by itself leaves its parent behind.
    cli("resume", runs[1], "protocol.epochs=3", "outputs.test=false")
    assert not store.run(parent).is_up_to_date
    result = cli("resume", parent, "protocol.epochs=3", "outputs.test=false", "--json").json
    assert result["summary"] is None and store.run(parent).is_up_to_date
    assert not [key for key in store.run(parent).metrics if key.startswith("test/")]


def test_a_signal_right_after_the_claim_ends_the_run_as_killed(trained, monkeypatch):
    def claim_and_get_a_signal(*arguments):
        logger = reopen_run(*arguments)
        signal.raise_signal(signal.SIGTERM)
        return logger

    open_store().client.set_terminated(trained, "FAILED")
    monkeypatch.setattr("pdlightning.training.runner.reopen_run", claim_and_get_a_signal)
    with pytest.raises(SystemExit):
        pdlightning.resume(trained, ["protocol.epochs=4"])
    assert open_store().run(trained).status == "KILLED"
