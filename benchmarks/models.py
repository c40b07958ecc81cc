"""Registered models: their speed beside version 0.1.0's, and what they need in a fresh environment.

python -m benchmarks.models speed [--files 3000] [--requests 600] [--folder DIR]
python -m benchmarks.models environments [--folder DIR]

A folder keeps the data, the store and the environments for the next time. `speed` needs git's history.
"""

import argparse
import base64
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import chdir
from functools import partial
from itertools import cycle
from pathlib import Path

import psutil
import requests

import pdlightning
from pdlightning.data.cohort import load_cohort
from pdlightning.models.registry import find_model
from pdlightning.models.stored import requirements_of
from pdlightning.phantoms import synth
from pdlightning.storage import digest
from pdlightning.tracking.store import open_store
from tests.released.conftest import extract_source
from tests.servers import answers, free_port, wait_for

QUICKSTART = Path(__file__).parents[1] / "experiments" / "quickstart.yaml"
BRIEF = ["protocol.epochs=1", "protocol.batch_size=4", "outputs.figures=false", "outputs.umap=false"]
NETWORKS = {"small": ("resnet10t", 64), "resnet50": ("resnet50", 224)}
CLIENTS = 8
PYFUNC = """
import json, sys, time, mlflow, pandas
model = mlflow.pyfunc.load_model(f"models:/{sys.argv[1]}")
files, seconds = pandas.DataFrame({"file": sys.argv[3:]}), []
for _ in range(int(sys.argv[2])):
    started = time.perf_counter()
    table = model.predict(files)
    seconds.append(time.perf_counter() - started)
assert (table["error"] == "").all(), table["error"].max()
print(json.dumps({"seconds": min(seconds), "p": table.filter(regex="^p_").iloc[:, 1].tolist()}))
"""


def run(*arguments, python=sys.executable, **environment):
    """Returns a new process's seconds and its output."""
    started = time.perf_counter()
    done = subprocess.run([python, *map(str, arguments)], env=os.environ | environment, capture_output=True)
    if done.returncode:
        raise SystemExit(done.stderr.decode())
    return time.perf_counter() - started, done.stdout


def scans():
    """Returns raw DICOM files of phantoms."""
    if not Path("ppmi").exists():
        synth("ppmi", Path("ppmi"), subjects=12)
    return sorted(Path("ppmi").glob("*/*/Reconstructed*/*/*/*.dcm"))


def registered():
    return set(pdlightning.models()[["name", "version"]].itertuples(index=False, name=None))


def speed(files, request_count):
    if not Path("released").exists():
        extract_source(Path("released").absolute())
    released = {"PYTHONPATH": str(Path("released").absolute()), "PDLIGHTNING_CACHE": "released-cache"}
    today = partial(run, "-m", "pdlightning")
    # Versions 1 and 2 are one run's weights. Version 3 is trained today, and so aligns each scan first.
    command, some = {1: partial(today, **released), 2: today, 3: today}, scans()
    Path("network.yaml").write_text("protocol: {base: optimized}")
    for name, (backbone, size) in NETWORKS.items():
        settings = ["data.root=ppmi", f"model.backbone={backbone}", f"model.size={size}", *BRIEF]
        for version in command:
            if (name, version) not in registered():
                if version != 2:
                    run_id = json.loads(command[version]("train", "network.yaml", *settings, "--json")[1])[
                        "run_id"
                    ]
                command[version]("register", run_id, name)

    def row(title, measure, rounds=1, versions=(1, 2, 3)):
        old, *new = map(min, zip(*([measure(one) for one in versions] for _ in range(rounds)), strict=True))
        print(f"{title:34}{old:8.3f}", *(f"{one:8.3f} ({old / one:3.1f}x)" for one in new), flush=True)

    def predict(path, version):
        return command[version]("predict", f"small/{version}", path)[0]

    def first_in_pyfunc(version):
        return run("-c", PYFUNC, f"small/{version}", 1, some[0])[0]

    def per_scan(version):
        return json.loads(run("-c", PYFUNC, f"resnet50/{version}", 3, *some)[1])["seconds"] / len(some)

    print(f"{'seconds':34}{'0.1.0':>8}{'same weights':>16}{'with alignment':>16}")
    row("first answer, predict", partial(predict, some[0]), rounds=2)
    row("first answer, pyfunc", first_in_pyfunc, rounds=2)
    row("ResNet50, a scan from raw DICOM", per_scan)
    for count, versions in ((10, (1, 2, 3)), (files, (1, 2))):
        with tempfile.TemporaryDirectory(dir=".") as folder:
            for number, file in zip(range(count), cycle(some)):
                Path(folder, f"{number}.dcm").hardlink_to(file)
            row(f"predict {count} files", partial(predict, folder), versions=versions)
    serve("small/2", some, request_count)


def serve(model, files, count, python=sys.executable):
    """Prints a served model's failures and memory, after each quarter of the requests."""
    port = free_port()
    options = ["-m", f"models:/{model}", "--env-manager", "local", "-h", "127.0.0.1", "-p", str(port)]
    server = subprocess.Popen(
        [python, "-m", "mlflow", "models", "serve", *options],
        env=os.environ | {"PATH": f"{Path(python).parent}:{os.environ['PATH']}"},
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
    contents = [base64.b64encode(file.read_bytes()).decode() for file in files]
    bodies = [json.dumps({"dataframe_records": [{"file": one, "id": n}]}) for n, one in enumerate(contents)]

    def fails(number):
        number, kind = number % len(bodies), {"Content-Type": "application/json"}
        answer = requests.post(
            f"http://127.0.0.1:{port}/invocations", bodies[number], headers=kind, timeout=120
        )
        return not answer.ok or [(one["id"], one["error"]) for one in answer.json()["predictions"]] != [
            (number, "")
        ]

    try:
        wait_for(lambda: server.poll() is not None or answers(f"http://127.0.0.1:{port}/ping"), pause=0.2)
        assert server.poll() is None, "the server didn't start"
        failures, megabytes, started = 0, [], time.perf_counter()
        with ThreadPoolExecutor(CLIENTS) as clients:
            for _ in range(4):
                failures += sum(clients.map(fails, range(count // 4)))
                processes = psutil.Process(server.pid).children(recursive=True)
                megabytes.append(sum(process.memory_info().rss for process in processes) >> 20)
        rate = count / (time.perf_counter() - started)
        print(
            f"served to {CLIENTS} clients: {failures} of {count} failed, {rate:.0f} a second, MB {megabytes}"
        )
    finally:
        os.killpg(server.pid, signal.SIGKILL)
        server.wait()


def own_module(experiment, data):
    import torch

    class Net(pdlightning.Classifier):
        def build_network(self, experiment, data):
            layers = torch.nn.Conv2d(1, 4, 3), torch.nn.AdaptiveAvgPool2d(2), torch.nn.Flatten()
            return torch.nn.Sequential(*layers, torch.nn.Linear(16, len(data.classes)))

    return Net(experiment, data)


def environments():
    some = scans()
    if not Path("drawings").exists():
        synth("drawings", Path("drawings"), subjects=8)
    if ("ink", 1) not in registered():
        settings, ink = ["data.root=ppmi", *BRIEF], ["data.root=drawings", "model.method=ink", *BRIEF[2:]]
        runs = {"network": pdlightning.train(QUICKSTART, settings)}
        runs["own"] = pdlightning.train(QUICKSTART, settings, module=own_module)
        runs["fusion"] = pdlightning.fuse([runs["network"].run_id, runs["own"].run_id])
        runs["ink baseline"] = pdlightning.train({}, [*ink, "ink.candidates=[baseline]"])
        runs["ink"] = pdlightning.train({}, ink)
        for name, result in runs.items():
            pdlightning.register(result.run_id, name)

    print(f"{'model':14}{'packages':>9}{'MB':>6}{'torch':>7}{'files':>7}{'largest difference':>20}")
    for name in ("network", "own", "fusion", "ink", "ink baseline"):
        model = find_model(f"{name}/1")
        python = environment_for(model.folder)
        data = pdlightning.load_experiment({"data.root": "drawings" if "ink" in name else "ppmi"}).data
        scored = open_store().table(model.run_id, "predictions/test.csv")
        scored = scored.merge(load_cohort(data, quiet=True).table[["sample", "path"]])
        given = json.loads(run("-I", "-c", PYFUNC, model.name, 1, *scored["path"], python=python)[1])["p"]
        difference = (scored.filter(regex="^p_").iloc[:, 1] - given).abs().max()
        installed = {
            one["name"] for one in json.loads(run("-m", "pip", "list", "--format=json", python=python)[1])
        }
        size = sum(file.lstat().st_blocks for file in python.parents[1].rglob("*")) * 512 / 1e6
        has_torch = "yes" if "torch" in installed else "no"
        print(
            f"{name:14}{len(installed):9}{size:6.0f}{has_torch:>7}{len(scored):7}{difference:20.1e}",
            flush=True,
        )
    serve("network/1", some, 40, environment_for(find_model("network/1").folder))


def environment_for(model):
    """Returns the Python of an environment with just the model's requirements. Equal ones share it."""
    folder = Path(f"environment-{digest(sorted(requirements_of(model)))}").absolute()
    if not (folder / "installed").exists():
        seconds = run("-m", "venv", folder)[0]
        seconds += run(
            "-m", "pip", "install", "-r", model / "requirements.txt", python=folder / "bin/python"
        )[0]
        (folder / "installed").touch()
        print(f"(an environment was built in {seconds:.0f} s)")
    return folder / "bin/python"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("part", choices=["speed", "environments"])
    parser.add_argument("--files", type=int, default=3000)
    parser.add_argument("--requests", type=int, default=600)
    parser.add_argument("--folder", type=Path)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = (options.folder or Path(scratch)).absolute()
        folder.mkdir(parents=True, exist_ok=True)
        os.environ["MLFLOW_TRACKING_URI"] = f"sqlite:///{folder}/mlruns/mlflow.db"
        os.environ["PDLIGHTNING_CACHE"] = str(folder / "cache")
        with chdir(folder):
            speed(options.files, options.requests) if options.part == "speed" else environments()


if __name__ == "__main__":
    main()
