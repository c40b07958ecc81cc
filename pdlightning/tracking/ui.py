"""Starts MLflow's UI on the embedded store."""

import os
import socket
import sys

from pdlightning.console import notice
from pdlightning.inference.errors import UserError
from pdlightning.tracking.connection import SETTINGS
from pdlightning.tracking.store import open_store


def serve_ui(port: int) -> str:
    """Replaces this process with the UI's server. If the store is a server already, returns its URL."""
    store = open_store(create=False)
    if store.database is None:
        return store.label
    with socket.socket() as listener:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            listener.bind(("127.0.0.1", port))
        except OSError:
            raise UserError(f"Port {port} is taken. Choose another with --port.") from None
    # Without this the UI starts in its view for language models.
    page = "".join(f"/{run.experiment_id}/runs" for run in store.search(limit=1))
    page += "?workflowType=machine_learning"
    notice(f"Serving {store.label} (Ctrl-C stops it). Open http://127.0.0.1:{port}/#/experiments{page}")
    artifacts = (store.database.parent / "artifacts").as_uri()
    command = [sys.executable, "-m", "mlflow", "server", "--backend-store-uri", store.uri]
    command += ["--artifacts-destination", artifacts, "--host", "127.0.0.1", "--port", str(port)]
    # The default is 16 processes and 2.5 GB.
    command += ["--workers", "1", "--uvicorn-opts", "--log-level warning"]
    switches = {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false", "PYTHONWARNINGS": "ignore"}
    os.execve(
        sys.executable, command, {"MLFLOW_LOGGING_LEVEL": "ERROR", **SETTINGS, **os.environ, **switches}
    )
