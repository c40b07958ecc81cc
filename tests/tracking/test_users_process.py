"""A script that calls pdlightning finds its process as it was."""

import json
import logging
import os
import subprocess
import sys

import pytest

from pdlightning.process import environment_defaults, quiet_loggers, restored_environment
from tests import tiny

SWITCHES = [
    "HF_HUB_DISABLE_TELEMETRY",
    "MLFLOW_DISABLE_TELEMETRY",
    "MLFLOW_MODEL_CATALOG_URI",
    "ORT_DISABLE_TELEMETRY",
    "RAY_USAGE_STATS_ENABLED",
]
# The libraries come first, since they set variables and levels of their own on import.
SCRIPT = """
import gc, json, logging, os, sys
gc.set_threshold(90_000)
import lightning, mlflow, sklearn, timm, torch._dynamo

def state():
    loggers = logging.root.manager.loggerDict
    ours = [name for name in loggers if name.startswith(("mlflow", "lightning", "urllib3", "alembic"))]
    levels = {name: level for name in ["", *ours] if (level := logging.getLogger(name).level)}
    return {"environment": dict(os.environ), "levels": levels, "gc": [gc.isenabled(), *gc.get_threshold()]}

before = state()
import pdlightning
pdlightning.load_model(pdlightning.train(sys.argv[1], sys.argv[2:]).run_id)
print(json.dumps([before, state()]))
"""


@pytest.mark.slow
def test_a_run_leaves_the_environment_log_levels_and_collector_as_they_were(scans):
    kept = {"PATH", "HOME", "PYTHONPATH", "PDLIGHTNING_CACHE", "OMP_NUM_THREADS"}
    environment = {name: os.environ[name] for name in kept | set(SWITCHES[1:3]) if name in os.environ}
    settings = tiny.settings(scans, "protocol.epochs=1", "trainer.deterministic=true")
    command = [sys.executable, "-c", SCRIPT, tiny.QUICKSTART, *settings]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    before, after = json.loads(done.stdout)
    before["environment"] |= {name: after["environment"][name] for name in SWITCHES}
    assert after == before
    assert "INFO" not in done.stderr and "WARNING" not in done.stderr


def test_changes_end_with_their_block_even_if_it_fails(monkeypatch):
    monkeypatch.setenv("USERS", "theirs")
    before, logger = dict(os.environ), logging.getLogger("a library")
    with pytest.raises(KeyError), environment_defaults({"USERS": "ours", "NEW": "ours"}):
        assert (os.environ["USERS"], os.environ["NEW"]) == ("theirs", "ours")
        with restored_environment("USERS", "OTHER"), quiet_loggers(logger.name):
            os.environ.update(USERS="changed", OTHER="added")
            assert logger.level == logging.ERROR
            raise KeyError
    assert (dict(os.environ), logger.level) == (before, logging.NOTSET)
