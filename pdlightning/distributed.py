"""The processes of a distributed run. Rank 0 owns the run; the others only train on what it sends them."""

import os
import re
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any

from pdlightning.inference.errors import UserError
from pdlightning.process import environment_defaults

# Rank 0 decodes data and draws figures while the others wait. A rank that dies is noticed at once.
_TIMEOUT = timedelta(hours=6)
_SECONDS_TO_NOTICE_A_DEAD_RANK = 120


class LostRankError(UserError):
    """Another rank has died or can't be reached."""


@dataclass(frozen=True)
class RankInfo:
    """A process's rank among those of a run. The default is a run of one process."""

    rank: int = 0
    world_size: int = 1
    local_rank: int = 0
    node_rank: int = 0


def launcher_rank() -> RankInfo | None:
    """Returns this process's rank if torchrun or srun started several, and otherwise None.

    The ranks are the launcher's own numbers, so they hold however it spreads them over the nodes.
    """
    env = os.environ
    if int(env.get("WORLD_SIZE", 1)) > 1 and "LOCAL_WORLD_SIZE" in env:
        names = "RANK", "WORLD_SIZE", "LOCAL_RANK", "GROUP_RANK"
    elif int(env.get("SLURM_STEP_NUM_TASKS", 1)) > 1:
        # Lightning's SLURMEnvironment would refuse `srun --ntasks=3`, and miscount a batch script's tasks.
        names = "SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID", "SLURM_NODEID"
    else:
        return None
    return RankInfo(*(int(env.get(name, 0)) for name in names))


@contextmanager
def process_group(rank_info: RankInfo, init_method: str | None = None) -> Iterator[None]:
    """Joins torch's process group for the length of the block. All ranks must reach its end together."""
    import torch
    from torch import distributed

    if init_method is None and not {"MASTER_ADDR", "MASTER_PORT"} <= os.environ.keys():
        init_method = _slurm_rendezvous()
    backend = "cpu:gloo,cuda:nccl" if torch.cuda.is_available() else "gloo"
    results = os.dup(1)
    os.dup2(2, 1)  # torch 2.9's gloo greets on standard output, which is kept for results
    try:
        distributed.init_process_group(backend, init_method, _TIMEOUT, rank_info.world_size, rank_info.rank)
    finally:
        os.dup2(results, 1)
        os.close(results)
    try:
        # Without the variable, Lightning would give every rank all the machine's cores.
        with translate_lost_rank(), environment_defaults({"OMP_NUM_THREADS": str(torch.get_num_threads())}):
            yield
    except BaseException:
        # NCCL's orderly shutdown waits for the other ranks, which are dead or waiting for this one.
        assert distributed.group.WORLD
        distributed.group.WORLD.abort()
        raise
    finally:
        distributed.destroy_process_group()


def _slurm_rendezvous() -> str:
    """Returns the address of the step's first node, where rank 0 is, and a port that follows from the job."""
    from lightning.pytorch.plugins.environments import SLURMEnvironment

    env = os.environ
    nodes = env.get("SLURM_STEP_NODELIST") or env.get("SLURM_NODELIST", "127.0.0.1")
    address = env.get("MASTER_ADDR") or SLURMEnvironment.resolve_root_node_address(nodes)
    return f"tcp://{address}:{env.get('MASTER_PORT') or 15000 + int(env.get('SLURM_JOB_ID', 0)) % 10000}"


@contextmanager
def translate_lost_rank() -> Iterator[None]:
    """Turns the errors of Gloo, NCCL and the rendezvous into LostRankError."""
    from torch.distributed import DistError

    try:
        yield
    except RuntimeError as error:
        if not isinstance(error, DistError) and not re.search("gloo|NCCL", str(error)):
            raise
        # NCCL reports a wrong set-up in the same way, and names it in its last line.
        cause = str(error).strip().rpartition("\n")[2][:300]
        raise LostRankError(f"Another rank has died or can't be reached ({cause}).") from None


def broadcast(message: Any = None) -> Any:
    """Sends rank 0's message to every rank, and returns it."""
    import torch
    from torch import distributed

    box = [message]
    distributed.broadcast_object_list(box, device=torch.device("cpu"))
    return box[0]


@contextmanager
def start_ranks(devices: int, nodes: int) -> Iterator[RankInfo]:
    """Starts the other ranks on this machine, unless a launcher has, and yields rank 0's RankInfo."""
    if rank_info := launcher_rank():
        yield rank_info
    elif nodes > 1:
        raise UserError(
            f"trainer.num_nodes={nodes} needs a launcher. Start the command with torchrun or srun."
        )
    elif devices == 1:
        yield RankInfo()
    else:
        with _local_ranks(devices):
            yield RankInfo(world_size=devices)


@contextmanager
def _local_ranks(world_size: int) -> Iterator[None]:
    import torch

    threads = torch.get_num_threads()
    share = max(1, threads // world_size)
    with ExitStack() as stack:
        if sys.platform == "linux":  # all on this machine, so nothing listens outside it
            stack.enter_context(environment_defaults({"GLOO_SOCKET_IFNAME": "lo"}))
        init_method = "file://" + Path(stack.enter_context(tempfile.TemporaryDirectory()), "ranks").as_posix()
        worker, finished = f"{__package__}.ddp_worker", threading.Event()
        for rank in range(1, world_size):
            command = [sys.executable, "-m", worker, str(rank), str(world_size), init_method]
            # Detached from the terminal, so that Ctrl-C reaches rank 0 alone. It ends when its input closes.
            environment = os.environ | {"OMP_NUM_THREADS": str(share)}
            process = subprocess.Popen(
                command, stdin=subprocess.PIPE, env=environment, start_new_session=True
            )
            stack.enter_context(process)
            threading.Thread(target=_watch, args=(process, finished), daemon=True).start()
        stack.callback(finished.set)
        torch.set_num_threads(share)
        stack.callback(torch.set_num_threads, threads)
        with process_group(RankInfo(world_size=world_size), init_method):
            yield
            broadcast(None)  # no more jobs, so all leave the group together


def _watch(process: subprocess.Popen[bytes], finished: threading.Event) -> None:
    """Exits if a rank dies and this one hangs. Gloo raises, but NCCL and the rendezvous wait for hours."""
    if process.wait() and not finished.wait(_SECONDS_TO_NOTICE_A_DEAD_RANK):
        print("Error: another rank has died, and this one is stuck. Resume the run.", file=sys.stderr)
        os._exit(1)
