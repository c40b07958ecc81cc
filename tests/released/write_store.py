"""Fills the working folder with phantoms, a store, and `record.json`: what the commands answered.

This script runs on the released commit's source, never on today's, and so uses that commit's inner names.
It patches them to bring about kills and an outage, and to spare figures and the start of new processes.
"""

import gc
import io
import json
import os
import shutil
import signal
import sys
import threading
import traceback
from contextlib import chdir, nullcontext, redirect_stdout
from importlib import import_module
from itertools import count
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

HERE = Path.cwd()
DATA = HERE / "data"

NETWORK = {
    "data": {"root": str(DATA / "scans")},
    # The drawings head brings dropout, the backbone batch norm, and the short cycle a changing learning rate.
    "model": {"backbone": "test_resnet", "head": "drawings", "size": 32},
    "protocol": {"epochs": 3, "batch_size": 8, "restart_epochs": 4},
    "trainer": {"accelerator": "cpu"},
    "tracking": {"upload_seconds": 0},
    "outputs": {"figures": False, "umap": False},
}
BRIEF = NETWORK | {"model": {"backbone": "test_resnet", "size": 32}, "protocol": {"epochs": 1}}
FILES = {
    "network": NETWORK,
    "classical": {"outputs": {"figures": False, "umap": False}},
    "study": {
        "base": BRIEF,
        "grid": {
            "protocol.base": ["baseline", "optimized"],
            "model.backbone": ["test_resnet", "test_efficientnet"],
        },
        "fusions": {"vote": {"rule": "soft", "over": "model.backbone"}},
        "headline": "optimized, vote",
        "workers": 1,
    },
    "sweep": {
        "base": BRIEF,
        "space": {"protocol.lr": {"low": 1e-4, "high": 1e-2, "log": True}},
        "trials": 2,
        "workers": 1,
    },
}
# Pairs of runs to fuse. Between them they store each class of estimator.
CENSUS = [
    ("fine-tree,linear-discriminant", "gaussian-bayes,weighted-knn"),
    ("boosted-trees,quadratic-discriminant", "kernel-bayes,subspace-knn"),
    ("bagged-trees,subspace-discriminant", "logistic,quadratic-svm"),
    ("medium-gaussian-svm,rusboosted-trees", "fourier-svm"),
]


def released(name):
    return import_module(f"pdlightning.{name}")


def cli(*arguments):
    with redirect_stdout(io.StringIO()) as out:
        try:
            released("cli.main").main([*map(str, arguments), "--json"])
        except SystemExit as stop:
            if stop.code:
                raise
    return json.loads(out.getvalue())


def train(name, file, *settings):
    return cli("train", f"{file}.yaml", f"tracking.name={name}", *settings)


def join_threads(daemons):
    for thread in threading.enumerate():
        if thread is not threading.current_thread() and (daemons or not thread.daemon):
            thread.join(1 if thread.daemon else None)


def train_until(epochs, mishap, name, *settings):
    """Trains in a forked process, in which `mishap` follows the checkpoint of that many epochs."""
    callback, ended = released("training.trainer")._EpochEnd, count(1)
    save = callback.on_train_epoch_end

    def on_train_epoch_end(*arguments):
        save(*arguments)
        join_threads(daemons=False)  # the checkpoint's writer
        if next(ended) == epochs:
            mishap()

    join_threads(daemons=True)  # a fork would copy their locks
    if child := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    try:
        callback.on_train_epoch_end = on_train_epoch_end
        train(name, "network", *settings)
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


def kill():
    os.kill(os.getpid(), signal.SIGKILL)


def lose_the_store():
    patch("pdlightning.tracking.courier.PATIENCE_SECONDS", 0).start()
    patch("pdlightning.tracking.delivery.Delivery.send_messages", side_effect=ConnectionError).start()


def stay_in_this_process():
    def predict(folder, paths):
        return released("tracking.models").load_model(folder).predict(paths).to_dict("records")

    workers = SimpleNamespace(run=lambda jobs: map(released("studies.jobs").perform, jobs))
    patch("pdlightning.studies.local_workers.start_importing").start()
    patch("pdlightning.studies.parent.start_workers", lambda *_: nullcontext(workers)).start()
    patch("pdlightning.training.registering.predict_alone", predict).start()


def draw_no_more_figures():
    patch("pdlightning.tracking.recorder.Recorder.log_figure").start()
    write = released("studies.report.write")
    write._SOURCES.remove(write.study.figure_sections)
    patch("pdlightning.studies.report.figures.overview").start()
    patch("pdlightning.studies.report.write._html", return_value="").start()
    patch("pdlightning.studies.report.write.attach").start()


def write_data():
    """Returns the paths to predict on, for each kind of model."""
    synth = released("phantoms").synth
    synth("small", DATA / "scans", subjects=30)
    synth("small", DATA / "other", subjects=10, seed=1)
    synth("fmri", DATA / "fmri", subjects=18, effect=0.5)  # faint, so that the classifiers disagree
    with patch("pdlightning.phantoms.drawings._REPEATS", 1):
        synth("drawings", DATA / "drawings", subjects=8)
    for code in ("V01H", "V01P"):
        (DATA / "people" / code).mkdir(parents=True)
        for file in (DATA / "drawings").rglob(f"{code}*"):
            shutil.copy(file, DATA / "people" / code)
    scans = sorted((DATA / "other").rglob("*.png"))[::4]
    return dict.fromkeys(("network", "folds", "fusion", "compression"), scans) | {
        "census": [DATA / "fmri"],
        "ink": sorted((DATA / "people").rglob("V01?E*")),
        "person": [DATA / "people"],
    }


def write_runs():
    """Returns what each command printed."""
    printed = {"network": train("network", "network", "outputs.figures=true")}
    draw_no_more_figures()
    train("untested", "network", "outputs.test=false", "tracking.keep_checkpoint=false")
    folds = ("split.folds=2", "protocol.epochs=2")
    printed["folds"] = train("folds", "network", *folds)
    assert train_until(2, kill, "killed") == -signal.SIGKILL
    assert train_until(3, kill, "killed folds", *folds) == -signal.SIGKILL
    assert train_until(1, lose_the_store, "undelivered") == 0

    printed["study"], printed["sweep"] = cli("study", "study.yaml"), cli("sweep", "sweep.yaml")
    compression = ("compression.epochs=5", "compression.size=16", "compression.inner_folds=2")
    printed["compression"] = train(
        "compression", "classical", "model.method=compression", f"data.root={DATA / 'scans'}", *compression
    )
    members = [printed[name]["run_id"] for name in ("network", "compression")]
    printed["fusion"] = cli("fuse", *members, "--name", "fusion")

    census = ("model.method=census", f"data.root={DATA / 'fmri'}", "census.slices=5,9", "split.test=0.3")
    for presets in (presets for pair in CENSUS for presets in pair):
        chosen = (f"census.classifier={presets}", "census.presets=logistic", "census.inner_folds=2")
        printed[presets] = train(presets, "classical", *census, *chosen)
    printed["census"] = printed[CENSUS[0][0]]

    ink = ("model.method=ink", f"data.root={DATA / 'drawings'}", "ink.candidates=[measures]", "split.folds=2")
    printed["ink"] = train("ink", "classical", *ink, "data.kind=spiral")
    printed["wave"] = train("wave", "classical", *ink, "data.kind=wave")
    printed["person"] = cli("fuse", printed["ink"]["run_id"], printed["wave"]["run_id"], "--name", "person")
    return printed


def use_the_store(ids, inputs):
    """Runs the commands that the tests repeat, and returns what they printed."""

    def fuse(names, rule, paths):
        result = cli("fuse", *(ids[name] for name in names), "--rule", rule)
        return {"members": names, "result": result, "answers": cli("predict", result["run_id"], *paths)}

    for name in ("network", "folds", "fusion", "study", "sweep"):
        cli("report", ids[name], "-o", HERE / "reports" / f"{name}.html")
    cli("predict", "network@champion", *inputs["network"], "--explain", HERE / "overlays")
    return {
        "models": cli("models"),
        "answers": {name: cli("predict", f"{name}@champion", *paths) for name, paths in inputs.items()},
        "comparison": cli("compare", *(ids[name] for name in ("network", "compression", "fusion", "folds"))),
        "evaluation": cli("evaluate", "network@champion", DATA / "other"),
        "census_fusions": [fuse(pair, "hard", inputs["census"]) for pair in CENSUS],
    }


def main(source):
    gc.set_threshold(100_000)  # as the command does
    assert Path(released("cli").__file__).is_relative_to(source), "this is not the released source"
    stay_in_this_process()
    for name, content in FILES.items():
        Path(f"{name}.yaml").write_text(json.dumps(content))
    inputs, printed = write_data(), write_runs()
    runs = cli("runs")
    ids = {run["name"]: run["run_id"] for run in runs if not run["parent"]}
    ids["census"] = printed["census"]["run_id"]
    for name in inputs:
        cli("register", ids[name], name, "--alias", "champion")

    # On a copy, so that a test can't pass by finding the result already in the store.
    shutil.copytree("mlruns", "copy/mlruns")
    with chdir("copy"):
        record = {"ids": ids, "inputs": inputs, "printed": printed, "runs": runs} | use_the_store(ids, inputs)
    shutil.rmtree("copy")
    Path("record.json").write_text(json.dumps(record, default=str))
    gc.freeze()


if __name__ == "__main__":
    main(sys.argv[1])
