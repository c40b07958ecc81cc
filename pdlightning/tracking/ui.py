"""`ui`: MLflow's UI on the store, with each experiment's saved view."""

import atexit
import os
import socket
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from pdlightning.inference.errors import UserError
from pdlightning.tracking.connection import SETTINGS, StoreError, server_variables
from pdlightning.tracking.dead_runs import close_dead_runs
from pdlightning.tracking.heartbeat import HEARTBEAT_SECONDS
from pdlightning.tracking.links import DEFAULT_PORT, EXPERIMENTS_ROUTE, port_file, view_route
from pdlightning.tracking.store import FORMAT_TAG, Store, open_store, pages
from pdlightning.tracking.views import save_view


@dataclass(frozen=True)
class UI:
    """The UI's addresses. A server that `ui` has started runs until `stop`, or until Python exits."""

    url: str  # opens the view of the experiment with the newest run
    links: dict[str, str]  # that of each experiment, by its name
    store: Store
    process: subprocess.Popen[bytes] | None = None  # None if the store is a server already

    def wait(self) -> None:
        """Serves until the server ends, and meanwhile closes the runs that die."""
        while self.process and self.process.poll() is None:
            with suppress(subprocess.TimeoutExpired):
                self.process.wait(HEARTBEAT_SECONDS)
            with suppress(StoreError):
                close_dead_runs(self.store)

    def stop(self) -> None:
        """Stops the server that `ui` has started."""
        if self.process:
            _stop(self.process)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def __repr__(self) -> str:
        return f"The MLflow UI at {self.url}"


def ui(port: int = DEFAULT_PORT) -> UI:
    """Closes dead runs, saves missing views, and returns once the UI answers.

    Args:
        port: Where to serve the embedded store, on this machine only. 0 takes any free port.
    """
    store = open_store(create=False)
    port = _free_port(port) if store.database else port
    close_dead_runs(store)
    address = f"http://127.0.0.1:{port}" if store.database else store.label.rstrip("/")
    links = {name: f"{address}/{view_route(key)}" for name, key in _experiments_with_views(store).items()}
    url = next(iter(links.values()), f"{address}/{EXPERIMENTS_ROUTE}")
    return UI(url, links, store, _start_server(store.uri, store.database, port) if store.database else None)


def _experiments_with_views(store: Store) -> dict[str, str]:
    """Returns the ids, by name, of the experiments with runs of ours. That of the newest run is first."""
    names = [experiment.name for experiment in pages(store.client.search_experiments)]
    newest = [run for name in names for run in store.search(f"tags.`{FORMAT_TAG}` != ''", 1, name)]
    newest.sort(key=lambda run: -run.started)
    for run in newest:
        with suppress(StoreError):  # a reader may not write it
            save_view(store, run.experiment_id, renew=run is newest[0], newest=200)
    return {run.experiment: run.experiment_id for run in newest}


def _free_port(port: int) -> int:
    if not 0 <= port <= 65535:
        raise UserError(f"There is no port {port}. Choose one from 1 to 65535, or 0 for any free one.")
    with socket.socket() as listener:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            listener.bind(("127.0.0.1", port))
        except OSError:
            raise UserError(f"Port {port} is taken. Choose another with --port.") from None
        return listener.getsockname()[1]


def _start_server(uri: str, database: Path, port: int) -> subprocess.Popen[bytes]:
    command = [sys.executable, "-m", "pdlightning.tracking.ui_server", str(port)]
    environment = {"MLFLOW_LOGGING_LEVEL": "CRITICAL", **SETTINGS, **os.environ, "PYTHONWARNINGS": "ignore"}
    environment |= server_variables(uri, (database.parent / "artifacts").as_uri())
    environment["MLFLOW_SERVER_ENABLE_JOB_EXECUTION"] = "false"
    # In a session of its own, it outlives Ctrl-C in a notebook.
    process = subprocess.Popen(command, stdin=subprocess.PIPE, env=environment, start_new_session=True)
    atexit.register(_stop, process)
    while process.poll() is None:
        with suppress(ConnectionError), socket.create_connection(("127.0.0.1", port)):
            with suppress(OSError):  # a read-only store
                port_file(database).write_text(str(port))
            return process
        time.sleep(0.2)
    raise UserError(f"MLflow's server has ended with status {process.returncode}. Its message is above.")


def _stop(process: subprocess.Popen[bytes]) -> None:
    process.kill()  # SQLite loses nothing by that, and a browser's open connection can't hold it up
    process.wait()
    assert process.stdin
    process.stdin.close()
