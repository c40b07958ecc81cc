"""A real Ray cluster that stays on loopback. It has one node: with more, Ray listens on every interface."""

import os
import secrets
import sys
import tempfile
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from tests.servers import free_port, wait_for


@dataclass
class Cluster:
    address: str
    environment: dict  # for a process that joins it
    node: psutil.Popen

    def listening_addresses(self):
        sockets = [one for process in self.node.children(recursive=True) for one in process.net_connections()]
        return {one.laddr.ip.removeprefix("::ffff:") for one in sockets if one.status == "LISTEN"}


@contextmanager
def ray_cluster(cores):
    # A short path: Ray keeps its Unix sockets there.
    with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as folder:
        # Without this file Ray asks the clouds' metadata services where it is, even with usage stats off.
        Path(folder, "ray_bootstrap_config.yaml").write_text("provider: {type: local}")
        environment = os.environ | {
            "HOME": folder,
            "RAY_TMPDIR": folder,
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "",  # or it still reports that they are off
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
            # Without this Ray finds its own address by opening a socket toward a public DNS server.
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "PYTHONUNBUFFERED": "1",
        }
        port, log = free_port(), Path(folder, "log")
        command = [Path(sys.executable).with_name("ray"), "start", "--head", "--block", f"--port={port}"]
        command += ["--node-ip-address=127.0.0.1", "--include-dashboard=false", "--disable-usage-stats"]
        command += [f"--num-cpus={cores}", "--num-gpus=0", "--object-store-memory=80000000"]
        command += ["--min-worker-port=0", "--max-worker-port=0", "--no-monitor"]
        with log.open("w") as output:
            node = psutil.Popen(command, env=environment, cwd=folder, stdout=output, stderr=output)
        try:
            wait_for(lambda: node.poll() is not None or "Ray runtime started" in log.read_text())
            assert node.poll() is None, log.read_text()
            yield Cluster(f"127.0.0.1:{port}", environment, node)
        finally:
            with suppress(psutil.NoSuchProcess):
                for process in [node, *node.children(recursive=True)]:
                    with suppress(psutil.NoSuchProcess):
                        process.kill()
            node.wait()
