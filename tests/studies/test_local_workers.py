import os
import signal
from functools import partial
from pathlib import Path

import pytest

from pdlightning.config.loading import load_experiment
from pdlightning.studies.executors.jobs import WORKER_DIED, Job
from pdlightning.studies.executors.local import LocalWorkers, start_importing
from tests.servers import wait_for

pytestmark = pytest.mark.slow


def run(*calls, environments=({},)):
    start_importing("study", [load_experiment({"data.root": "."})])
    with LocalWorkers(environments) as workers:
        done = workers.run(Job(str(number), call) for number, call in enumerate(calls))
        return sorted(done, key=lambda one: one.name)


def test_workers_are_reused_and_end_with_the_block():
    pids = {done.value for done in run(*[os.getpid] * 6, environments=[{}, {}])}
    assert len(pids) == 2
    assert not any(Path(f"/proc/{pid}").exists() for pid in pids)


def test_a_worker_has_its_own_gpu_and_the_folder_and_environment_of_the_moment(monkeypatch):
    run(os.getpid)
    monkeypatch.setenv("SET_LATER", "yes")
    calls = [os.getcwd, partial(os.getenv, "SET_LATER"), partial(os.getenv, "CUDA_VISIBLE_DEVICES")]
    done = run(*calls, environments=[{"CUDA_VISIBLE_DEVICES": "3"}])
    assert [one.value for one in done] == [str(Path.cwd()), "yes", "3"]


def test_a_job_that_raises_or_kills_its_worker_fails_alone(capfd):
    done = run(partial(int, "x"), partial(signal.raise_signal, signal.SIGKILL), partial(int, "7"))
    assert done[0].error.startswith("ValueError: invalid literal")
    assert done[1].error == WORKER_DIED
    assert done[2].value == 7
    assert capfd.readouterr().err.count("Continuing in a new one") == 2


def test_a_worker_that_died_between_two_jobs_is_replaced():
    run(os.getpid)
    with LocalWorkers([{}]) as workers:
        (first,) = workers.run([Job("first", os.getpid)])
        os.kill(first.value, signal.SIGKILL)
        wait_for(lambda: not Path(f"/proc/{first.value}").exists())
        (second,) = workers.run([Job("second", os.getpid)])
    assert second.error is None and second.value != first.value


def test_what_workers_print_is_said_once_and_never_among_the_results(capfd):
    run(partial(print, "hello"), partial(print, "hello"))
    assert capfd.readouterr() == ("", "[0] hello\n")
