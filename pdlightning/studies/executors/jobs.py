"""What a worker is given and what it gives back, on this machine or on a cluster."""

import os
import sys
import traceback
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any, NamedTuple, Protocol

from threadpoolctl import threadpool_limits

from pdlightning.console import notice, notices_once
from pdlightning.inference.errors import UserError

# A job whose worker died is started again, and so resumes. One that kills each worker has failed.
ATTEMPTS = 3
WORKER_DIED = f"its worker died {ATTEMPTS} times. If memory ran out, lower `workers`."


class Job(NamedTuple):
    """A call for a worker, with the name that messages give it."""

    name: str
    call: Callable[[], Any]  # a module's function, or a partial of one


class JobResult(NamedTuple):
    """What a job returned, or why it failed."""

    name: str
    value: Any = None
    error: str | None = None


class Workers(Protocol):
    """A set of worker processes."""

    def run(self, jobs: Iterable[Job]) -> Iterator[JobResult]:
        """Yields results as they come. It takes a job only once a worker is free and its result yielded."""


def run_job(job: Job, said: Collection[str] = ()) -> JobResult:
    """Calls the job, and turns an exception into a failed result. It doesn't repeat what was `said`."""
    try:
        with notices_once(said):
            return JobResult(job.name, job.call())
    except (UserError, OSError) as error:
        return JobResult(job.name, error=str(error))
    except Exception as error:
        notice(traceback.format_exc().rstrip())
        return JobResult(job.name, error=f"{type(error).__name__}: {error}")


def limit_threads() -> None:
    """Applies OMP_NUM_THREADS to the libraries that were loaded before this worker was given it."""
    if (threads := os.environ.get("OMP_NUM_THREADS", "")).isdecimal():
        if torch := sys.modules.get("torch"):
            torch.set_num_threads(int(threads))
        threadpool_limits(int(threads))
