"""Times each command, and the Python API, on a small input and on one ten times as large.

python -m benchmarks.commands [--images 1500] [--runs 100]
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

QUICKSTART = Path(__file__).parents[1] / "experiments" / "quickstart.yaml"
# A network so small that the time is that of everything around it.
TINY = ["model.backbone=test_resnet", "model.size=48", "protocol.epochs=1", "protocol.batch_size=64"]
FILL_STORE = """
import sys, time
from pdlightning.tracking.store import open_store
from mlflow.entities import Metric, Param
store = open_store()
model = store.run(sys.argv[1])
for _ in range(int(sys.argv[2]) - len(store.search())):
    run_id = store.client.create_run(model.experiment_id, tags=model.tags).info.run_id
    metrics = [Metric(key, value, 0, 0) for key, value in model.metrics.items()]
    store.client.log_batch(run_id, metrics, [Param(*entry) for entry in model.params.items()])
    store.client.set_terminated(run_id)
"""
PREDICT_IN_PYTHON = """
import sys, pathlib, pdlightning
pdlightning.load_model("m/1").predict(sorted(pathlib.Path("scans").rglob("*.png")))
"""


def time_commands(folder: Path, images: int, runs: int) -> dict[str, float]:
    seconds = {}
    environment = os.environ | {"PDLIGHTNING_CACHE": str(folder / "cache"), "MLFLOW_TRACKING_URI": ""}

    def python(name: str, *arguments: object) -> str:
        started = time.perf_counter()
        command = [sys.executable, *map(str, arguments)]
        done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
        if done.returncode:
            raise SystemExit(done.stderr)
        seconds[name] = time.perf_counter() - started
        return done.stdout

    def command(name: str, *arguments: object) -> str:
        return python(name, "-m", "pdlightning", *arguments)

    command("--help", "--help")
    command("synth small", "synth", "small", "scans", "--subjects", images)
    command("inspect", "inspect", "scans")
    command("inspect again", "inspect", "scans")
    first, second = (
        json.loads(command(name, "train", QUICKSTART, "data.root=scans", *TINY, f"seed={seed}", "--json"))[
            "run_id"
        ]
        for seed, name in enumerate(("train", "train again"))
    )
    command("resume, one more epoch", "resume", first, "protocol.epochs=2")
    command("register", "register", first, "m")
    command("models", "models")
    command("predict one file", "predict", "m/1", next(folder.glob("scans/**/*.png")))
    command("predict the folder", "predict", "m/1", "scans")
    python("predict the folder, in Python", "-c", PREDICT_IN_PYTHON)
    command("evaluate", "evaluate", "m/1", "scans")
    command("compare", "compare", first, second)
    command("fuse", "fuse", first, second, "--rule", "soft")
    command("report", "report", first, "-o", "report.html")
    python("", "-c", FILL_STORE, first, runs)
    command("runs", "runs")
    return {name: value for name, value in seconds.items() if name}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=1500)
    parser.add_argument("--runs", type=int, default=100)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as one, tempfile.TemporaryDirectory() as other:
        small = time_commands(Path(one), options.images, options.runs)
        large = time_commands(Path(other), 10 * options.images, 10 * options.runs)
    print(f"{'seconds':32}{'small':>8}{'×10':>8}{'ratio':>8}")
    for name in small:
        print(f"{name:32}{small[name]:8.2f}{large[name]:8.2f}{large[name] / small[name]:8.1f}")


if __name__ == "__main__":
    main()
