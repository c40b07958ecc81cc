"""Jobs as tasks on a running Ray cluster. Its nodes need pdlightning, and the data at the same path."""

import logging
import os
import socket
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any, Self

from pdlightning.config.experiment import Experiment
from pdlightning.inference.errors import UserError
from pdlightning.studies.executors.jobs import ATTEMPTS, WORKER_DIED, Job, JobResult, limit_threads, run_job
from pdlightning.studies.executors.placement import devices_per_run, gpu_share, may_use_gpus

try:
    import ray
except ImportError:
    raise UserError(
        "ray is set, but Ray isn't installed. Install pdlightning with its `ray` extra."
    ) from None

_SECONDS_TO_SAVE = 120


class RayWorkers:
    """Workers on a Ray cluster. Leaving the block makes running jobs save and stop."""

    def __init__(
        self, address: str, experiments: Sequence[Experiment], workers: int | None, said: Collection[str] = ()
    ) -> None:
        self._address, self._experiments, self._asked, self._said = address, experiments, workers, said
        self._running: dict[Any, Job] = {}

    def __enter__(self) -> Self:
        _connect(self._address)
        resources = ray.cluster_resources()
        cores = int(resources.get("CPU", 1))
        gpus = int(resources.get("GPU", 0)) if may_use_gpus(self._experiments) else 0
        devices = devices_per_run(self._experiments, 1)
        unit = "GPU" if gpus else "CPU"
        if all(node["Resources"].get(unit, 0) < devices for node in ray.nodes() if node["Alive"]):
            ray.shutdown()
            raise UserError(
                f"No node of the Ray cluster has {devices} {unit}s. Add one, or lower trainer.devices."
            )
        self._workers = self._asked or (gpus or cores) // devices
        share = gpu_share(gpus, devices, self._workers)
        self._task = ray.remote(num_cpus=devices, num_gpus=share, max_retries=ATTEMPTS - 1)(_run_on_node)
        return self

    def __exit__(self, *_: object) -> None:
        try:
            for task in self._running:
                ray.cancel(task)  # arrives as Ctrl-C, so the run saves
            if self._running:
                ray.wait(list(self._running), num_returns=len(self._running), timeout=_SECONDS_TO_SAVE)
        finally:
            ray.shutdown()

    def run(self, jobs: Iterable[Job]) -> Iterator[JobResult]:
        """Yields each job's result as it comes. Ray itself retries a job whose worker died."""
        waiting = iter(jobs)
        login = {name: value for name, value in os.environ.items() if name.startswith("MLFLOW_TRACKING_")}
        while True:
            for job in islice(waiting, self._workers - len(self._running)):
                self._running[self._task.remote(job, login, self._said)] = job
            if not self._running:
                return
            # Python's signal handlers wait while Ray does.
            for task in ray.wait(list(self._running), timeout=1)[0]:
                yield _result(task, self._running.pop(task))


def _connect(address: str) -> None:
    try:
        if address != "auto":
            # Ray itself would try for many minutes.
            host, _, port = address.rpartition(":")
            socket.create_connection((host.strip("[]"), int(port)), timeout=5).close()
        ray.init(address, logging_level=logging.ERROR)
    except OSError as error:
        if "Authentication" in type(error).__name__:  # a class that only newer versions of Ray have
            raise UserError("The Ray cluster refused the login. Set RAY_AUTH_TOKEN to its token.") from None
        raise UserError(
            f"ray is {address}, but no cluster answers. Start one with `ray start --head`."
        ) from None


def _result(task: Any, job: Job) -> JobResult:
    try:
        return ray.get(task)
    except ray.exceptions.WorkerCrashedError:
        return JobResult(job.name, error=WORKER_DIED)
    except ray.exceptions.RayError as error:
        return JobResult(job.name, error=str(error))


def _run_on_node(job: Job, login: Mapping[str, str], said: Collection[str]) -> JobResult:
    os.environ.update(login)
    limit_threads()
    return run_job(job, said)
