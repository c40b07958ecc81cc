"""A real MLflow server on loopback."""

import os
import signal
import socket
import sys
import time
import urllib.request
from contextlib import contextmanager
from pathlib import Path

from tests import forks


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def wait_for(condition, seconds=180, pause=0.05):
    """Returns the condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up after {seconds} s"
        time.sleep(pause)
    return value


def answers(url):
    try:
        with urllib.request.urlopen(url, timeout=2):
            return True
    except OSError:
        return False


class Server:
    def __init__(self, folder):
        self.folder, self.port, self.process = Path(folder), free_port(), None
        self.uri = f"http://127.0.0.1:{self.port}"
        self.folder.mkdir(parents=True, exist_ok=True)

    def start(self):
        command = [sys.executable, "-m", "mlflow", "server", "--host", "127.0.0.1", "--port", str(self.port)]
        command += ["--workers", "1", "--backend-store-uri", f"sqlite:///{self.folder}/server.db"]
        command += ["--artifacts-destination", str(self.folder / "artifacts")]
        environment = os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
        environment.pop("MLFLOW_TRACKING_URI", None)
        with (self.folder / "server.log").open("ab") as log:
            self.process = forks.Popen(
                command, env=environment, cwd=self.folder, stdout=log, stderr=log, start_new_session=True
            )
        wait_for(lambda: self.process.poll() is not None or answers(f"{self.uri}/health"), pause=0.1)
        assert self.process.poll() is None, (self.folder / "server.log").read_text()

    def send(self, signal_number):
        os.killpg(self.process.pid, signal_number)

    def stop(self):
        if self.process:
            self.send(signal.SIGKILL)
            self.process.wait()
            self.process = None


@contextmanager
def mlflow_server(folder):
    server = Server(folder)
    try:
        server.start()
        yield server
    finally:
        server.stop()
