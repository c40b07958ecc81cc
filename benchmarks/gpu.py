"""All that must hold on a GPU before `trainer.cuda_graph` can become the default, in one command.

python -m benchmarks.gpu [checks] [ranks] [learning] [speed] [study] [bare-step]
python -m benchmarks.gpu --cpu   # the same code on a few small images, to see that it still runs
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch

from benchmarks.learning import compare_learning
from benchmarks.processes import run_measured
from benchmarks.training.__main__ import PAPER_BACKBONES, measure, write_images
from pdlightning import train
from pdlightning.config.loading import load_experiment
from pdlightning.data.datamodule import ImageDataModule
from pdlightning.distributed import RankInfo
from pdlightning.methods.cnn import trainer
from pdlightning.methods.cnn.graph import GraphedClassifier
from pdlightning.tracking.store import open_store

REPOSITORY = Path(__file__).parents[1]
GRAPH = "trainer.cuda_graph=true"
ON_CPU = "--cpu" in sys.argv
IMAGES, BACKBONES = (240, ["test_resnet"]) if ON_CPU else (1528, PAPER_BACKBONES)
SMALLER = ["model.size=64"] * ON_CPU


def checks(images: Path) -> None:
    """The graph against the eager path, exact resume, deterministic VGG, and data that doesn't fit."""
    subprocess.run([sys.executable, "-m", "pytest", "-q", "-m", "gpu"], cwd=REPOSITORY, check=True)


def ranks(images: Path) -> None:
    """Inception-V3 over NCCL must score as one GPU does with its weights, and its ranks must part."""
    if torch.cuda.device_count() < 2:
        print("Skipped the ranks: they need two GPUs.")
        return
    settings = {"data.root": images, "model.backbone": "inception_v3", "outputs.figures": False}
    result = train(settings, ["trainer.devices=2", "trainer.precision=32", "protocol.epochs=2"])
    store = open_store()
    metrics = store.run(result.run_id).metrics
    together = store.history(result.run_id, "val/loss")[int(metrics["best_epoch"])]
    print(f"Validation loss: {together:.4f} on two GPUs, {metrics['best_val/loss']:.4f} on one (limit: 0.01)")


def learning(images: Path) -> None:
    """The graph in the default precision, against the eager path in float32."""
    if ON_CPU:
        compare_learning([GRAPH], ["model.backbone=test_resnet"], seeds=2, subjects=100)
    else:
        compare_learning([GRAPH], ["model.backbone=resnet50", "model.size=224"], seeds=5)


def speed(images: Path) -> None:
    benchmark = [
        sys.executable,
        "-m",
        "benchmarks.training",
        "--images",
        str(IMAGES),
        "--backbones",
        *BACKBONES,
    ]
    variants = {
        "Without the graph": ["trainer.cuda_graph=false"],
        "Compiled": [GRAPH, "trainer.compile=true"],
    }
    subprocess.run([*benchmark, "--set", GRAPH, *SMALLER], cwd=REPOSITORY, check=True)
    for name, settings in variants.items():
        print(name, flush=True)
        only_ours = ["--contenders", "product", "--set", *settings, *SMALLER]
        subprocess.run([*benchmark, *only_ours], cwd=REPOSITORY, check=True)


def study(images: Path) -> None:
    """Cells that share the GPUs, against the stock script run once for each cell on each GPU."""
    cells, epochs = (2, 2) if ON_CPU else (8, 30)
    stock = measure("stock", images, BACKBONES[0], epochs, SMALLER)["total"]
    settings = {"data.root": str(images), "split.as_published": True, "model.backbone": BACKBONES[0]}
    settings |= {"protocol.epochs": epochs, "outputs.figures": False, "seeds": list(range(cells))}
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "study.yaml").write_text(json.dumps(settings))
        command = [sys.executable, "-m", "pdlightning", "study", "study.yaml", GRAPH, *SMALLER]
        seconds = run_measured(command, Path(folder)).seconds
    ratio = cells * stock / max(1, torch.cuda.device_count()) / seconds
    print(
        f"A study of {cells}: {seconds:.0f} s. The stock script: {stock:.0f} s a cell. {ratio:.1f}× as fast"
    )


def bare_step(images: Path) -> None:
    """An epoch's training steps alone, to hold beside `speed`."""
    for backbone in BACKBONES:
        settings = {"data.root": images, "split.as_published": True, "model.backbone": backbone}
        experiment = load_experiment(settings, [GRAPH, "protocol.epochs=2", *SMALLER])
        data, seconds = ImageDataModule(experiment), []

        def replay_an_epoch(*_: object, data: ImageDataModule = data, seconds: list[float] = seconds) -> None:
            module, orders = data.trainer.lightning_module, list(data.train_dataloader().indices)
            assert isinstance(module, GraphedClassifier)
            torch.get_device_module(module.device).synchronize()
            started = time.perf_counter()
            for order in orders:
                module.training_step(order)
            torch.get_device_module(module.device).synchronize()
            seconds.append(time.perf_counter() - started)

        trainer.run_trainer(experiment, data, None, RankInfo(), on_epoch=replay_an_epoch)
        print(f"{backbone}: {min(seconds):.2f} s for an epoch's bare steps")


if __name__ == "__main__":
    if not (ON_CPU or torch.cuda.is_available()):
        raise SystemExit("torch finds no GPU.")
    parts = {"checks": checks, "ranks": ranks, "learning": learning, "speed": speed}
    parts |= {"study": study, "bare-step": bare_step}
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        phantoms = write_images(Path(folder), IMAGES)
        for part in [word for word in sys.argv[1:] if word != "--cpu"] or parts:
            parts[part](phantoms)
