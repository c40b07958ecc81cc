import json
import signal
from pathlib import Path

import psutil
import pytest

from pdlightning.tracking import heartbeat
from pdlightning.tracking.store import open_store
from tests.ray_cluster import ray_cluster
from tests.servers import free_port
from tests.studies.helpers import CLASSICAL, TINY, checkpointed, stop
from tests.tiny import Command

pytestmark = pytest.mark.slow


def test_a_cluster_that_is_down_is_named(cli, scans, server):
    Path("study.yaml").write_text(f"{TINY}data.root: {scans}")
    assert "no cluster answers" in cli("study", "study.yaml", f"ray=127.0.0.1:{free_port()}", code=2).err


def test_a_study_on_ray_survives_a_killed_worker_and_a_stop(scans, server, monkeypatch):
    # The run must outlast both interruptions, and an epoch takes a twentieth of a second.
    cells = f"cells: {{long: {{protocol.epochs: 40}}, short: {{{CLASSICAL}}}}}\nfusions.vote.rule: soft\n"
    Path("study.yaml").write_text(f"{TINY}{cells}tracking.upload_seconds: 0\ndata.root: {scans}")
    store = open_store()
    # The cluster starts without the store's address: its workers get that from the study.
    monkeypatch.delenv("MLFLOW_TRACKING_URI")

    with ray_cluster(cores=2) as cluster:
        line = ["study", "study.yaml", f"ray={cluster.address}", "--json"]
        environment = cluster.environment | {"MLFLOW_TRACKING_URI": server.uri}
        with Command(".", *line, **environment) as study:
            broken = study.until(lambda: checkpointed(store, "long"), pause=0.2)
            worker = psutil.Process(int(broken.tags[heartbeat.OWNER].split()[-3]))
            assert worker in cluster.node.children(recursive=True)
            assert cluster.listening_addresses() <= {"127.0.0.1", "::1"}
            worker.kill()
            study.until(lambda: "resumes" in store.run(broken.id).tags, pause=0.2)
            stop(study, signal.SIGTERM)
        assert study.out == ""
        assert store.run(broken.id).status == store.run(broken.parent).status == "KILLED"
        with Command(".", *line, **environment) as study:
            study.finish()

    children = store.children(json.loads(study.out)["run_id"])
    assert sorted((run.tags["cell"], run.status) for run in children) == [
        (cell, "FINISHED") for cell in ("long", "short", "vote")
    ]
    assert store.run(broken.id).tags["resumes"] == "2"
    assert sorted(point.step for point in store.client.get_metric_history(broken.id, "val/loss")) == [
        *range(40)
    ]
