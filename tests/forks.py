"""Python processes that start at once, as forks of one that has imported the libraries.

Each is a real child of the test's process, to wait for, signal and kill, and imports the project itself.
"""

import ctypes
import gc
import json
import os
import runpy
import socket
import subprocess
import sys
import threading
from functools import cache
from importlib import import_module
from pathlib import Path

LIBRARIES = [
    "lightning",
    "matplotlib.figure",
    "mlflow.pyfunc",
    "mlflow.store.model_registry.sqlalchemy_store",
    "mlflow.store.tracking.sqlalchemy_store",
    "pydicom",
    "scipy.stats",
    "sklearn.linear_model",
    "timm",
    "torch._dynamo",
]
_SET_CHILD_SUBREAPER = 36  # from Linux's prctl.h
_one_at_a_time = threading.Lock()


class _Fork(subprocess.Popen):
    """Takes `[python, "-m", module, …]`, `[python, "-c", code, …]` or `[python, script, …]`."""

    def __init__(self, command, *, cwd=None, env=None, start_new_session=False, migrate=False, **streams):
        self._request = {
            "arguments": [str(word) for word in command[1:]],
            "folder": str(Path(cwd or ".").absolute()),
            "environment": dict(os.environ if env is None else env),
            "new_session": start_new_session,
            "migrate": migrate,
        }
        super().__init__(command, **streams)

    def _execute_child(self, *arguments):
        pipes = arguments[10:16]  # both ends of standard input, output and error, or -1
        streams = [number if end == -1 else end for number, end in enumerate(pipes[i] for i in (0, 3, 5))]
        with _one_at_a_time:
            connection, prctl = _importer()[1], ctypes.CDLL(None).prctl
            prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0)  # adopts the fork, whose parent ends at once
            try:
                socket.send_fds(connection, [json.dumps(self._request).encode()], streams)
                self.pid, self._child_created = int(connection.recv(32)), True
            finally:
                prctl(_SET_CHILD_SUBREAPER, 0, 0, 0, 0)
        self._close_pipe_fds(*pipes)


def fresh(command, migrate=True, **options):
    """Starts a new interpreter, which does all its imports."""
    return subprocess.Popen(command, **options)


# As `subprocess.Popen`. With `migrate=True`, a new store is made for real and not copied.
Popen = _Fork if sys.platform == "linux" else fresh


def run(command, capture_output=False, **options):
    """As `subprocess.run`."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} if capture_output else {}
    with Popen(command, **pipes, **options) as process:
        out, err = process.communicate()
    return subprocess.CompletedProcess(command, process.returncode, out, err)


@cache
def _importer():
    """The process to fork from, and the line to it. It ends when that closes."""
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with theirs:
        command = [sys.executable, "-u", "-m", __name__]
        # Python notes at its start whether it can seek in its output, and a fork's may be a pipe.
        streams = {"stdin": theirs, "stdout": subprocess.PIPE}
        return subprocess.Popen(command, cwd=Path(__file__).parents[1], **streams), ours


def _wait_for_request():
    """Returns only in a fork, with its request and its standard streams."""
    with socket.socket(fileno=os.dup(0)) as connection:
        while True:
            request, streams, *_ = socket.recv_fds(connection, 2**20, 3)
            if not request:
                os._exit(0)
            reader, writer = os.pipe()
            if parent := os.fork():
                os.waitpid(parent, 0)
                connection.send(os.read(reader, 32))
                for descriptor in (reader, writer, *streams):
                    os.close(descriptor)
            elif child := os.fork():
                os.write(writer, b"%d" % child)
                os._exit(0)
            else:
                os.close(reader)
                os.close(writer)
                return json.loads(request), streams


def _run_as_python(arguments):
    sys.path[0] = str(Path.cwd())
    while arguments[0] in ("-P", "-B"):
        if arguments.pop(0) == "-P":
            del sys.path[0]
        else:
            sys.dont_write_bytecode = True
    if arguments[0] == "-m":
        sys.argv = arguments[1:]
        runpy.run_module(arguments[1], run_name="__main__", alter_sys=True)
    elif arguments[0] == "-c":
        sys.argv = ["-c", *arguments[2:]]
        exec(arguments[1], {"__name__": "__main__"})
    else:
        sys.argv = arguments
        runpy.run_path(arguments[0], run_name="__main__")


def _serve():
    gc.disable()
    databases = import_module("tests.databases")
    for library in LIBRARIES:
        import_module(library)
    for name in [name for name in sys.modules if name.startswith("pdlightning")]:
        del sys.modules[name]
    gc.freeze()
    gc.enable()

    request, streams = _wait_for_request()
    for number, descriptor in enumerate(streams):
        os.dup2(descriptor, number)
        os.close(descriptor)
    if request["new_session"]:
        os.setsid()
    os.chdir(request["folder"])
    os.environ.clear()
    os.environ.update(request["environment"])
    if not request["migrate"]:
        databases.copy_in_place_of_migrating()
    _run_as_python(request["arguments"])


if __name__ == "__main__":
    _serve()
