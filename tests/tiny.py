"""Experiments small enough for tests, and ways to run them in real processes."""

import hashlib
import os
import re
import sys
from pathlib import Path

import torch
from lightning import Callback

from pdlightning.config.loading import load_experiment
from pdlightning.data.splits import make_splits
from pdlightning.tracking.store import open_store
from tests import forks
from tests.servers import wait_for

QUICKSTART = Path(__file__).parents[1] / "experiments" / "quickstart.yaml"
# The drawings head brings dropout, the backbone batch norm, and the short cycle a changing learning rate.
TINY = [
    "model.backbone=test_resnet",
    "model.head=drawings",
    "model.size=48",
    "protocol.epochs=3",
    "protocol.batch_size=8",
    "protocol.restart_epochs=4",
    "outputs.figures=false",
    "trainer.accelerator=cpu",
]


def settings(root, *more):
    return [*TINY, f"data.root={root}", *more]


def experiment(root, *more):
    return load_experiment(QUICKSTART, settings(root, *more))


class AfterEpoch(Callback):
    """Calls `action(epoch, metrics)` on rank 0 at each epoch's end. A signal waits until that is saved."""

    rank_zero_only = True

    def __init__(self, action):
        self.action = action

    def on_train_epoch_end(self, trainer, module):
        self.action(trainer.current_epoch, trainer.callback_metrics)


def scored_file(run_id, root):
    """One of the run's test files, and its p(PD) in the run."""
    row = open_store().table(run_id, "predictions/test.csv").iloc[0]
    paths = make_splits(experiment(root)).cohort.table.set_index("sample")["path"]
    return paths[row["sample"]], row["p_PD"]


def checkpoint_of(run_id):
    store = open_store()
    return torch.load(store.download(run_id, "checkpoints/last.ckpt"), weights_only=True)


def points_of(run_id):
    """Every logged point, repeats included."""
    store = open_store()
    history = {key: store.client.get_metric_history(run_id, key) for key in store.run(run_id).metrics}
    return {key: sorted((point.step, point.value) for point in points) for key, points in history.items()}


def state_of(run_id):
    """All that an exact resume must repeat."""
    checkpoint = checkpoint_of(run_id)
    weights = {"weights": checkpoint["state_dict"], "best": checkpoint["pdlightning"]["best_weights"]}
    digests = {
        kind: {
            name: hashlib.sha256(value.cpu().numpy().tobytes()).hexdigest() for name, value in tensors.items()
        }
        for kind, tensors in weights.items()
    }
    return digests | {"points": points_of(run_id)}


class Command:
    """`pdlightning` in a process and a folder of its own. `start=forks.fresh` gives a new interpreter."""

    def __init__(self, folder, *arguments, launcher=(), start=forks.Popen, **environment):
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        self._log = self.folder / f"{len(list(self.folder.glob('*.log')))}.log"
        with self._log.open("wb") as log, self._log.with_suffix(".out").open("wb") as out:
            self.process = start(
                [sys.executable, *launcher, "-m", "pdlightning", *map(str, arguments)],
                cwd=self.folder,
                env=os.environ | environment,
                stdout=out,
                stderr=log,
            )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()

    @property
    def err(self):
        return self._log.read_text()

    @property
    def out(self):
        return self._log.with_suffix(".out").read_text()

    def until(self, condition, pause=0.05):
        found = wait_for(lambda: condition() or self.process.poll() is not None, pause=pause)
        assert self.process.poll() is None, self.err
        return found

    def run_id(self):
        return self.until(lambda: re.search(r"Run ([0-9a-f]{32}):", self.err))[1]

    def finish(self, code=0):
        assert self.process.wait(timeout=600) == code, self.err
        return self
