"""The paper's 150 epochs on a frozen VGG16: shared features, against running the backbone each epoch.

python benchmarks/frozen_features.py [key=value…]

Both sides train the same head on the same pool of copies. The shared side starts with an empty cache and
runs every epoch. The other is timed over two epochs and scaled up: all of its epochs cost the same.
"""

import logging
import os
import sys
import tempfile
import time
import warnings
from pathlib import Path

import torch
from lightning import Trainer

from pdlightning.config.experiment import Experiment
from pdlightning.config.loading import load_experiment
from pdlightning.data.datamodule import ImageDataModule
from pdlightning.methods.cnn.features import frozen_features
from pdlightning.methods.cnn.module import Classifier
from pdlightning.phantoms import synth

PAPER = Path(__file__).parents[1] / "experiments" / "drawings" / "paper.yaml"
TIMED_EPOCHS = 2


def seconds(experiment: Experiment, epochs: int, shared: bool) -> tuple[float, float]:
    """The time for the features, and for the epochs."""
    data = ImageDataModule(experiment)
    module = Classifier(experiment, data)
    trainer = Trainer(accelerator="cpu", max_epochs=epochs, barebones=True)
    started = time.perf_counter()
    if shared:
        data.features = frozen_features(module.network, data, torch.device("cpu"))
    ready = time.perf_counter()
    trainer.fit(module, data)
    return ready - started, time.perf_counter() - ready


def main() -> None:
    logging.disable(logging.INFO)
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["PDLIGHTNING_CACHE"] = f"{scratch}/cache"
        synth("drawings", Path(scratch, "drawings"), subjects=8)
        settings = ["model.frozen=true", "protocol.copies=2", "split.as_published=true"]
        experiment = load_experiment(PAPER, [f"data.root={scratch}/drawings", *settings, *sys.argv[1:]])
        epochs = experiment.protocol.epochs
        features, head = seconds(experiment, epochs, shared=True)
        each_epoch = seconds(experiment, TIMED_EPOCHS, shared=False)[1] * epochs / TIMED_EPOCHS

    print(f"{epochs} epochs with the backbone in each: {each_epoch:.0f} s, scaled from {TIMED_EPOCHS}")
    for run, taken in {"the first run": features + head, "each later run": head}.items():
        print(f"shared features, {run}: {taken:.1f} s, {each_epoch / taken:.0f}× as fast")


if __name__ == "__main__":
    main()
