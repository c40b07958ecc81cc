"""Times each command and its Python function, on a small input and on one ten times as large.

python -m benchmarks.commands [--images 1000] [--scans 20] [--runs 100]

A command starts a new process. The functions share one that has imported everything, as a notebook's would.
Each interface starts with an empty cache and store.
"""

import argparse
import io
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import chdir, redirect_stderr
from pathlib import Path

from mlflow.entities import Metric, Param

import pdlightning
from pdlightning.tracking.store import open_store

QUICKSTART = Path(__file__).parents[1] / "experiments" / "quickstart.yaml"
# A network so small that the time is that of everything around it.
TINY = ["model.backbone=test_resnet", "model.size=48", "protocol.epochs=1", "protocol.batch_size=64"]
STUDY = {"base": str(QUICKSTART), "seeds": [0, 1]}
SWEEP = {"base": str(QUICKSTART), "space": {"protocol.flip": [True, False]}, "trials": 2}


def as_command(name: str, *arguments: object) -> str | None:
    """Runs the command, and returns the id of its run, if it makes one."""
    words = [word for one in arguments for word in (one if isinstance(one, list) else [one])]
    command = [sys.executable, "-m", "pdlightning", name, *map(str, words), "--json"]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(done.stderr)
    return json.loads(done.stdout)["run_id"] if name == "train" else None


def as_function(name: str, *arguments: object) -> str | None:
    with redirect_stderr(io.StringIO()):
        result = getattr(pdlightning, name)(*arguments)
    return result.run_id if name == "train" else None


def fill_store(like: str, runs: int) -> None:
    store = open_store()
    model = store.run(like)
    for _ in range(runs - len(store.search())):
        run_id = store.client.create_run(model.experiment_id, tags=model.tags).info.run_id
        metrics = [Metric(key, value, 0, 0) for key, value in model.metrics.items()]
        store.client.log_batch(run_id, metrics, [Param(*entry) for entry in model.params.items()])
        store.client.set_terminated(run_id)


def time_steps(call: Callable[..., str | None], images: Path, scans: Path, runs: int) -> dict[str, float]:
    seconds, settings = {}, [f"data.root={images}", *TINY]

    def step(title: str, *arguments: object) -> str | None:
        started = time.perf_counter()
        run_id = call(title.partition(",")[0], *arguments)
        seconds[title] = time.perf_counter() - started
        return run_id

    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        os.environ["PDLIGHTNING_CACHE"] = str(Path(folder, "cache for inspect"))
        step("inspect", images)
        step("inspect, again", images)
        os.environ["PDLIGHTNING_CACHE"] = str(Path(folder, "cache"))
        first, second = (
            step("train", QUICKSTART, settings),
            step("train, again", QUICKSTART, [*settings, "seed=1"]),
        )
        step("resume, one more epoch", first, ["protocol.epochs=2"])
        step("register", first, "m")
        step("predict, one file", "m/1", next(images.rglob("*.png")))
        step("predict, all", "m/1", images)
        step("evaluate", "m/1", images)
        step("mistakes", first)
        step("measure", scans)
        step("compare", [first, second])
        step("fuse", [first, second])
        step("report", first)
        for name, definition in (("study", STUDY), ("sweep", SWEEP)):
            Path(f"{name}.yaml").write_text(json.dumps(definition))
            step(f"{name}, two runs", f"{name}.yaml", settings)
        fill_store(first, runs)
        for name in ("runs", "models", "sync", "clean"):
            step(name)
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for name, default in (("images", 1000), ("scans", 20), ("runs", 100)):
        parser.add_argument(f"--{name}", type=int, default=default)
    options = parser.parse_args()
    os.environ.pop("MLFLOW_TRACKING_URI", None)
    with tempfile.TemporaryDirectory() as folder:
        small, large = (
            (
                pdlightning.synth(
                    "small", Path(folder, f"images {times}"), times * options.images, seed=times
                ),
                pdlightning.synth(
                    "clinical", Path(folder, f"scans {times}"), times * options.scans, seed=times
                ),
                times * options.runs,
            )
            for times in (1, 10)
        )
        time_steps(as_function, *small)  # imports
        columns = [time_steps(call, *size) for call in (as_command, as_function) for size in (small, large)]
    print(f"{'seconds':24}{'command':>9}{'×10':>7}{'ratio':>7}{'function':>11}{'×10':>7}{'ratio':>7}")
    for title in columns[0]:
        a, b, c, d = (column[title] for column in columns)
        print(f"{title:24}{a:9.2f}{b:7.2f}{b / a:7.1f}{c:11.2f}{d:7.2f}{d / c:7.1f}")


if __name__ == "__main__":
    main()
