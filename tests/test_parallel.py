import os
import subprocess
import sys

import pytest
from joblib import cpu_count

from pdlightning import UserError, parallel
from pdlightning.cache import cache_root

_KILLED_MIDWAY = """
import os, signal
from pdlightning.parallel import map_in_processes
print(os.getpid() not in map_in_processes(lambda _: os.getpid(), range(4)), flush=True)
os.kill(os.getpid(), signal.SIGKILL)
"""


@pytest.mark.slow
@pytest.mark.skipif(cpu_count() < 2, reason="needs two cores")
def test_workers_end_with_a_killed_run():
    # Its output closes only when the workers have ended too.
    environment = os.environ | {"OMP_NUM_THREADS": "2"}
    ended = subprocess.run(
        [sys.executable, "-c", _KILLED_MIDWAY], env=environment, capture_output=True, timeout=60
    )
    assert ended.stdout.strip() == b"True"


@pytest.mark.slow
@pytest.mark.skipif(cpu_count() < 2, reason="needs two cores")
def test_a_long_job_moves_to_processes_and_loses_no_item(every_job_is_long, monkeypatch, tmp_path):
    items, workers = zip(*parallel.map_on_cores(lambda item: (item, os.getpid()), range(99), ""), strict=True)
    assert items == tuple(range(99))
    assert workers[0] == os.getpid() != workers[-1]

    monkeypatch.chdir(tmp_path.parent)
    monkeypatch.setenv("PDLIGHTNING_CACHE", "moved")
    places = parallel.map_on_cores(lambda _: cache_root().resolve(), range(99), "")
    assert set(places) == {tmp_path.parent / "moved"}

    parent = os.getpid()
    with pytest.raises(UserError, match="lack of memory"):
        list(parallel.map_on_cores(lambda _: os.getpid() == parent or os._exit(1), range(99), ""))
