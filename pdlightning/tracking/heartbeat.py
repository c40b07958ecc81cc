"""Tells a run that is going on from one that died without a word."""

import os
import socket
import time
import uuid
from collections.abc import Mapping
from pathlib import Path

import psutil

OWNER = "pdlightning.owner"  # the attempt that may write to the run: machine, process, start, nonce
HEARTBEAT = "pdlightning.heartbeat"
STARTING = "pdlightning.starting"  # the owner has claimed the run, and not yet set its status
CLOSED = "pdlightning.closed"  # another process has found the run dead, and set its status
HEARTBEAT_SECONDS = 15
SILENT_SECONDS = 120


def owner_tags() -> dict[str, str]:
    """Returns the tags with which this process claims a run."""
    owner = f"{_machine()} {os.getpid()} {psutil.Process().create_time():.0f} {uuid.uuid4().hex[:8]}"
    return {OWNER: owner, **heartbeat_tags()}


def heartbeat_tags() -> dict[str, str]:
    """Returns the tags which say that the owner is alive now."""
    return {HEARTBEAT: f"{time.time():.0f}"}


def closed_tags(tags: Mapping[str, str]) -> dict[str, str]:
    """Returns the tags which say that the owner is dead. A new owner or heartbeat makes them void."""
    return {CLOSED: f"{tags[OWNER].rpartition(' ')[2]} {tags.get(HEARTBEAT)}"}


def has_died(tags: Mapping[str, str]) -> bool:
    """Returns whether the owner of a RUNNING run is gone."""
    if OWNER not in tags:
        return False  # another program's run
    machine, pid, started, _ = tags[OWNER].rsplit(" ", 3)
    if machine != _machine():
        is_silent = time.time() - float(tags.get(HEARTBEAT, 0)) > SILENT_SECONDS
        return is_silent or closed_tags(tags).items() <= tags.items()
    try:
        process = psutil.Process(int(pid))
        return process.status() == psutil.STATUS_ZOMBIE or abs(process.create_time() - float(started)) > 3
    except psutil.NoSuchProcess:
        return True


def was_requeued() -> bool:
    """Returns whether SLURM restarted this job, which ends its earlier attempt whatever the heartbeat."""
    return int(os.environ.get("SLURM_RESTART_COUNT", 0)) > 0


def describe(tags: Mapping[str, str]) -> str:
    """Describes a run's owner, for messages."""
    machine, pid, *_ = tags.get(OWNER, "? ? ? ?").rsplit(" ", 3)
    silence = time.time() - float(tags.get(HEARTBEAT, 0))
    return f"process {pid} on {machine.partition('/')[0]}, last heard {silence:.0f} s ago"


def _machine() -> str:
    # Containers can share a host name and still not see each other's processes.
    namespace = Path("/proc/self/ns/pid")
    return f"{socket.gethostname()}/{namespace.stat().st_ino if namespace.exists() else 0}"
