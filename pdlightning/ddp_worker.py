"""A rank other than 0. It runs each job that rank 0 sends, and never touches the store.

Without a launcher, rank 0 starts this module as a script for each other rank.
"""

import os
import signal
import sys
import threading
from contextlib import suppress

from pdlightning.distributed import LostRankError, RankInfo, broadcast, process_group


def serve(rank_info: RankInfo) -> object:
    """Calls each job that rank 0 broadcasts, and returns its first message that is no job."""
    if "SLURM_JOB_ID" in os.environ:
        signal.signal(signal.SIGUSR1, signal.SIG_IGN)  # rank 0 answers SLURM's warning
    while callable(message := broadcast()):
        message(rank_info)
    return message


def _exit_with_rank_zero() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(0)


if __name__ == "__main__":
    threading.Thread(target=_exit_with_rank_zero, daemon=True).start()
    own = RankInfo(int(sys.argv[1]), int(sys.argv[2]), local_rank=int(sys.argv[1]))
    with suppress(LostRankError), process_group(own, sys.argv[3]):  # rank 0 reports a failure
        serve(own)
