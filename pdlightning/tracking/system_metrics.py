"""Samples the machine's load, if MLFLOW_ENABLE_SYSTEM_METRICS_LOGGING asks for it.

MLflow's own thread gives up at the first outage, so the samples go through the run's uploader.
"""

import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from pdlightning.tracking.connection import system_monitor
from pdlightning.tracking.points import Point


@contextmanager
def sampling_system(
    run_id: str, uri: str, step: int, log: Callable[[Iterable[Point]], None]
) -> Iterator[None]:
    """Calls `log` from a thread, at MLflow's interval and as the block ends. Steps count from `step`."""
    if not (monitor := system_monitor(run_id, uri)):
        yield
        return
    stopped, prefix = threading.Event(), "/".join(filter(None, ["system", monitor.node_id]))

    def sample() -> None:
        nonlocal step
        while not stopped.is_set():
            for _ in range(monitor.samples_before_logging):
                stopped.wait(monitor.sampling_interval)
                monitor.collect_metrics()
            now = int(time.time() * 1000)
            log([(f"{prefix}/{key}", value, now, step) for key, value in monitor.aggregate_metrics().items()])
            for part in monitor.monitors:
                part.clear_metrics()
            step += 1

    thread = threading.Thread(target=sample, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stopped.set()
        thread.join()
