"""What a worker is given and what it gives back, on this machine or on a cluster."""

import os
import traceback
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Protocol

from pdlightning.console import notice
from pdlightning.inference.errors import UserError

# A job whose worker died is started again, and so resumes. One that kills each worker has failed.
ATTEMPTS = 3
WORKER_DIED = f"its worker died {ATTEMPTS} times. If memory ran out, lower `workers`."


@dataclass(frozen=True)
class Job:
    name: str
    call: Callable[[], Any]  # a module's function, or a partial of one


@dataclass(frozen=True)
class Done:
    name: str
    value: Any = None
    error: str | None = None


class Workers(Protocol):
    def run(self, jobs: Iterable[Job]) -> Iterator[Done]:
        """Takes a job only when a worker is free, and after all earlier results were handed over."""


def perform(job: Job) -> Done:
    try:
        return Done(job.name, job.call())
    except (UserError, OSError) as error:
        return Done(job.name, error=str(error))
    except Exception as error:
        notice(traceback.format_exc().rstrip())
        return Done(job.name, error=f"{type(error).__name__}: {error}")


def limit_threads() -> None:
    """The libraries were loaded before this worker knew its share of the cores."""
    import threadpoolctl
    import torch

    if (threads := os.environ.get("OMP_NUM_THREADS", "")).isdecimal():
        torch.set_num_threads(int(threads))
        threadpoolctl.threadpool_limits(int(threads))
