"""A real PostgreSQL on loopback."""

import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

import pytest

from tests.servers import free_port

# What people type, and what breaks a URL or an INI file.
PASSWORD = "p@ss/w:rd %41 #$'"


@dataclass
class Postgres:
    port: int

    @property
    def url(self):
        return f"postgresql://team:{quote(PASSWORD, safe='')}@127.0.0.1:{self.port}/postgres"

    @property
    def environment(self):
        return {
            "PGHOST": "127.0.0.1",
            "PGPORT": str(self.port),
            "PGDATABASE": "postgres",
            "PGUSER": "team",
            "PGPASSWORD": PASSWORD,
        }


@contextmanager
def postgres():
    # Debian keeps the server's programs off PATH.
    path = os.pathsep.join([*map(str, Path("/usr/lib/postgresql").glob("*/bin")), os.environ["PATH"]])
    initdb = shutil.which("initdb", path=path) or pytest.skip("PostgreSQL is not installed")
    user = "postgres" if os.geteuid() == 0 else None  # it refuses to run as root
    port = free_port()

    # Not under pytest's folder, which another user can't enter.
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)
        Path(folder, "password").write_text(PASSWORD)

        def run(program, *arguments):
            command = [Path(initdb).with_name(program), "-D", "data", *arguments]
            subprocess.run(command, user=user, cwd=folder, check=True, stdout=subprocess.DEVNULL)

        run("initdb", "-U", "team", "--pwfile=password", "--auth=scram-sha-256", "--no-sync", "-E", "UTF8")
        run("pg_ctl", "start", "-l", "log", "-o", f"-h 127.0.0.1 -p {port} -k '' -F")
        try:
            yield Postgres(port)
        finally:
            run("pg_ctl", "stop", "-m", "immediate")
