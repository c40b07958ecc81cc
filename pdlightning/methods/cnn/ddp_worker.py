"""A rank other than 0: it trains on each job that rank 0 sends, and never touches the store."""

import io
import os
import signal
import sys
import threading
from contextlib import redirect_stderr, suppress

from pdlightning.config.loading import load_experiment
from pdlightning.data.datamodule import ImageDataModule
from pdlightning.data.splits import make_splits
from pdlightning.distributed import LostRankError, RankInfo, broadcast, joined
from pdlightning.inference.errors import UserError
from pdlightning.methods.cnn.trainer import Job, run_trainer


def follow(place: RankInfo) -> object:
    """Returns rank 0's first message that is no job."""
    if "SLURM_JOB_ID" in os.environ:
        signal.signal(signal.SIGUSR1, signal.SIG_IGN)  # rank 0 answers SLURM's warning
    while isinstance(job := broadcast(), Job):
        experiment = load_experiment(job.settings)
        with redirect_stderr(io.StringIO()):  # rank 0 has given these notices
            splits = make_splits(experiment, job.split)
            data = ImageDataModule(experiment, splits)
        if splits.cohort.digest != job.dataset_digest:
            raise UserError(f"Rank {place.rank} finds other data in {experiment.data.root} than rank 0 does.")
        run_trainer(experiment, data, job.checkpoint, place)
    return job


def _end_with_rank_zero() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(0)


if __name__ == "__main__":
    threading.Thread(target=_end_with_rank_zero, daemon=True).start()
    own_place = RankInfo(int(sys.argv[1]), int(sys.argv[2]), local_rank=int(sys.argv[1]))
    with suppress(LostRankError), joined(own_place, sys.argv[3]):  # rank 0 leaves when it is done
        follow(own_place)
