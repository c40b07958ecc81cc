"""The user's own LightningModule and callbacks in a run."""

import gc
import os
import random
import re
import runpy
import signal
import subprocess
import sys
import threading
import weakref
from collections import deque
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from lightning import Callback, LightningModule
from lightning.pytorch.callbacks import EarlyStopping, LambdaCallback, LearningRateMonitor, ModelCheckpoint
from torch import nn
from torch.nn.functional import cross_entropy
from torch.optim.lr_scheduler import ReduceLROnPlateau

import pdlightning
from pdlightning import Classifier, EpochMetrics, UserError, distributed
from pdlightning.inference.preprocess import Preprocessing
from pdlightning.methods.cnn.export import ExportError, ModulePredictor, export
from pdlightning.methods.cnn.pickling import Pickled
from pdlightning.phantoms import synth
from pdlightning.tracking.store import open_store
from tests import forks, tiny
from tests.conftest import REPOSITORY

SCRIPT = """
import os, random, signal, sys, time
from pathlib import Path
import lightning as L, numpy as np, torch
from lightning.pytorch.callbacks import EarlyStopping, LearningRateMonitor
from torch import nn
import pdlightning

class Net(L.LightningModule):
    def __init__(self, experiment, data):
        super().__init__()
        self.save_hyperparameters()
        self.layers = nn.Sequential(nn.Conv2d(1, 4, 6, 6), nn.BatchNorm2d(4), nn.ReLU(), nn.Dropout(0.3))
        self.head = nn.Linear(256, len(data.classes))

    def forward(self, x):
        return self.head(self.layers(x).view(len(x), -1))

    def training_step(self, batch, batch_idx):
        x, y = batch
        noise = torch.randn_like(x) * np.random.uniform(0, 0.1) * random.random()
        self.log("noise", noise.std())
        return nn.functional.cross_entropy(self(x + noise), y)

    def configure_optimizers(self):
        optimizer = torch.optim.SGD(self.parameters(), 0.02, momentum=0.9)
        return [optimizer], [torch.optim.lr_scheduler.StepLR(optimizer, 3, 0.5)]

class Kill(L.Callback):
    rank_zero_only = True

    def on_train_batch_end(self, trainer, *_):
        while trainer.current_epoch == 2:
            if any(Path("mlruns").rglob("last.ckpt")):
                os.kill(os.getpid(), signal.SIGKILL)
            time.sleep(0.01)

def callbacks():
    return [EarlyStopping("val/loss", patience=9), LearningRateMonitor()]

if __name__ == "__main__":
    pdlightning.train(sys.argv[1], sys.argv[2:], module=Net, callbacks=[*callbacks(), Kill()])
"""


class Small(LightningModule):
    """Its branch on a tensor's value fails the export, which spares the tests that time."""

    def __init__(self, experiment=None, data=None, width=2):
        super().__init__()
        self.save_hyperparameters("width")
        self.linear = nn.Linear(48 * 48, width)

    def forward(self, images):
        return self.linear(images.flatten(1) if images.min() >= 0 else None)

    def training_step(self, batch):
        return cross_entropy(self(batch[0]), batch[1])

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.01)


class Plateau(Classifier):
    def training_step(self, batch, batch_idx):
        self.log("train/loss", float(batch_idx))
        self.log("epoch (plus 1)", self.current_epoch + 1.0, on_step=False, on_epoch=True)
        return super().training_step(batch, batch_idx)

    def configure_optimizers(self):
        optimizer = torch.optim.SGD(self.parameters(), 0.1, momentum=0.9)
        plateau = ReduceLROnPlateau(optimizer, factor=0.5, patience=0, threshold=100, threshold_mode="abs")
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": plateau, "monitor": "val/loss"}}


class Shrink(Callback):
    """Changes the weights at each epoch's end, by its state and by random draws."""

    def __init__(self):
        self.state = {"draws": np.zeros(1), "last": deque(maxlen=2), "sum": np.float64(0), "at": Path("a")}

    def on_train_epoch_end(self, trainer, module):
        state = self.state
        state["draws"] = np.append(state["draws"], np.random.rand())
        state["last"].append(random.random())
        state["sum"] += state["draws"].sum() + sum(state["last"]) + len(state["at"].name)
        next(module.parameters()).data.mul_(1 - state["sum"] / 1000)
        self.log("epochs_seen", len(state["draws"]) - 1.0)

    def state_dict(self):
        return self.state

    def load_state_dict(self, state):
        self.state = state


def stop_after(last):
    return tiny.AfterEpoch(lambda epoch, _: epoch == last and signal.raise_signal(signal.SIGTERM))


def newest():
    return open_store().search(limit=1)[0]


@pytest.mark.slow
@pytest.mark.parametrize("devices", [1, 2])
def test_a_killed_module_resumes_exactly_and_its_model_stands_alone(cli, scans, monkeypatch, devices):
    monkeypatch.setattr(distributed, "subprocess", SimpleNamespace(Popen=forks.Popen, PIPE=subprocess.PIPE))
    Path("script.py").write_text(SCRIPT)
    settings = tiny.settings(scans, "protocol.epochs=5", f"trainer.devices={devices}", "split.val=0.24")
    killed = forks.run(
        [sys.executable, "script.py", tiny.QUICKSTART, *settings], capture_output=True, text=True
    )
    assert killed.returncode == -signal.SIGKILL, killed.stderr
    run_id, script = newest().id, runpy.run_path("script.py")
    Path("script.py").unlink()
    assert f'pdlightning.resume("{run_id}", module=Net, callbacks=[Early' in cli("resume", run_id, code=2).err
    assert 0 < len(tiny.checkpoint_of(run_id)["pdlightning"]["history"]) < 3

    pdlightning.resume(run_id, module=script["Net"], callbacks=script["callbacks"]())
    unbroken = pdlightning.train(
        tiny.QUICKSTART, settings, module=script["Net"], callbacks=script["callbacks"]()
    )
    assert tiny.state_of(run_id) == tiny.state_of(unbroken.run_id)
    store = open_store()
    assert list(store.history(run_id, "lr-SGD").values()) == [0.02, 0.02, 0.02, 0.01, 0.01]
    assert len(set(store.history(run_id, "noise").values())) == len(store.history(run_id, "train/loss")) == 5
    best = store.history(run_id, "val/loss")[unbroken.metrics["best_epoch"]]
    assert best == pytest.approx(unbroken.metrics["best_val/loss"], abs=1e-5)

    run = store.run(run_id)
    assert run.name.startswith("Net ") and "resnet" not in run.name and run.params["module"] == "Net"
    assert not {"model.backbone", "protocol.lr", "protocol.schedule"} & set(run.params)
    assert tiny.checkpoint_of(run_id)["hyper_parameters"] == {}
    if devices == 1:
        assert "repeats its run's answers" in cli("register", run_id, "mine", "--alias", "champion").out
        file, expected = tiny.scored_file(run_id, scans)
        assert cli("predict", "mine@champion", file, "--json").json[0]["p_PD"] == pytest.approx(expected)
        assert not [file for file in Path("mlruns").rglob("*.onnx") if b"script.py" in file.read_bytes()]
        cli("report", run_id, "-o", "report.html")
        assert "resnet" not in Path("report.html").read_text().partition("data:image")[0]


@pytest.mark.slow
def test_plateau_schedulers_and_callback_state_resume_exactly(cli, scans):
    def callbacks():
        stopping = EarlyStopping("val/loss", min_delta=100, patience=4)
        return [Shrink(), stopping, LearningRateMonitor(), ModelCheckpoint(monitor="val/loss")]

    steps = ["trainer.accumulate_grad_batches=2", "trainer.gradient_clip_val=0.5"]
    experiment, own = tiny.experiment(scans, "protocol.epochs=9", *steps), callbacks()
    unbroken = pdlightning.train(experiment, module=Plateau, callbacks=own).run_id
    with pytest.raises(SystemExit):
        pdlightning.train(experiment, module=Plateau, callbacks=[*callbacks(), stop_after(2)])
    run_id = newest().id
    for arguments, message in [
        ({"module": Plateau}, "has saved the state of Shrink"),
        ({"module": Small}, "trains Plateau, and not Small"),
        ({"module": Plateau, "overrides": ["trainer.gradient_clip_val=1"]}, "another experiment"),
        ({"module": Plateau, "overrides": ["trainer.accumulate_grad_batches=1"]}, "another experiment"),
    ]:
        with pytest.raises(UserError, match=message):
            pdlightning.resume(run_id, **arguments)
    assert newest().status == "KILLED"
    pdlightning.resume(run_id, module=Plateau, callbacks=callbacks())
    assert tiny.state_of(run_id) == tiny.state_of(unbroken)

    curves = {key: [value for _, value in points] for key, points in tiny.points_of(run_id).items()}
    assert curves["lr-SGD"] == [0.1, 0.1, 0.05, 0.025, 0.0125]
    assert curves["epochs_seen"] == curves["epoch _plus 1_"] == [1, 2, 3, 4, 5]
    assert curves["module/train/loss"] == [1.5] * 5 != curves["train/loss"]  # the steps 1 and 2 of 0, 1, 2
    assert tiny.checkpoint_of(run_id)["global_step"] == 5 * 2
    assert Path(own[-1].best_model_path).is_relative_to(Path("lightning_logs", unbroken).absolute())
    last = Plateau.load_from_checkpoint(open_store().download(run_id, "checkpoints/last.ckpt"))
    torch.testing.assert_close(dict(last.state_dict()), dict(tiny.checkpoint_of(run_id)["state_dict"]))

    # A run that a callback has stopped stays stopped, and a subclass with our network keeps its Grad-CAM.
    pdlightning.resume(run_id, ["protocol.epochs=12"], module=Plateau, callbacks=callbacks())
    assert tiny.state_of(run_id) == tiny.state_of(unbroken)
    assert newest().params["model.backbone"] == "test_resnet" and "protocol.lr" not in newest().params
    assert "Saved 1 overlays" in cli("predict", run_id, next(scans.rglob("*.png")), "--explain", "maps").err


@pytest.mark.slow
def test_folds_get_fresh_callbacks_and_keep_their_results_without_an_export(cli, scans, capfd):
    experiment = tiny.experiment(
        scans, "split.folds=2", "protocol.epochs=2", "tracking.keep_checkpoint=false"
    )
    started = []

    def stop_in_the_second_fold(*_):
        started.append(1)
        if len(started) == 2:
            signal.raise_signal(signal.SIGTERM)

    callbacks = [Shrink(), LambdaCallback(on_train_start=stop_in_the_second_fold)]
    with pytest.raises(SystemExit):
        pdlightning.train(experiment, module=Small, callbacks=callbacks, resume_key="folds")
    with pytest.raises(UserError, match="other layers or hyperparameters"):
        pdlightning.train(experiment, module=partial(Small, width=1), resume_key="folds")
    result = pdlightning.train(experiment, module=Small, callbacks=callbacks, resume_key="folds")
    assert "Small can't be stored without its code" in capfd.readouterr().err
    assert result.summary.samples == 37
    store = open_store()
    for fold in store.children(result.run_id):
        assert list(store.history(fold.id, "epochs_seen").values()) == [1, 2]
        assert fold.params["module.width"] == "2" and store.download(fold.id, "checkpoints/last.ckpt")
    assert "can't be exported to ONNX" in cli("register", result.run_id, "mine", code=2).err
    with pytest.raises(UserError, match="Continue it from Python"):
        pdlightning.train(experiment, resume_key="folds")


class Locked(Callback):
    def __init__(self):
        self.lock = threading.Lock()


SHARED = Small()


@pytest.mark.parametrize(
    ("setting", "code", "message"),
    [
        ("seed=0", {"module": SHARED}, "not an instance"),
        ("seed=0", {"module": lambda: SHARED}, "write module=lambda experiment, data"),
        ("seed=0", {"module": lambda *_: nn.Linear(1, 1)}, "must return a LightningModule"),
        ("seed=0", {"module": partial(Small, width=3)}, r"returns \[2, 3\] for 2 images"),
        ("model.size=32", {"module": Small}, r"fails on images \[2, 1, 32, 32\]"),
        ("split.folds=2", {"module": lambda *_: SHARED}, "same weights at each call"),
        ("split.folds=2", {"callbacks": [Locked()]}, "Each fold gets a copy of Locked"),
        ("trainer.devices=2", {"callbacks": [Locked()]}, "rank_zero_only"),
        ("seed=0", {"callbacks": [Locked]}, "must be an instance of a Callback"),
    ],
)
def test_a_mistake_in_the_code_leaves_no_run(scans, setting, code, message):
    with pytest.raises(UserError, match=message):
        pdlightning.train(tiny.experiment(scans, setting), **code)
    assert not open_store().search()


def test_a_classical_method_refuses_a_module(scans):
    with pytest.raises(UserError, match="takes no module"):
        pdlightning.train({"data.root": scans, "model.method": "compression"}, module=Small)


def test_state_that_needs_pickle_is_refused_at_once(scans):
    callback = Shrink()
    callback.state["generator"] = random.Random()
    with pytest.raises(UserError, match=r"\['Shrink'\]\['generator'\] holds a Random"):
        pdlightning.train(tiny.experiment(scans), module=Small, callbacks=[callback])


@pytest.mark.slow
def test_a_forward_that_mixes_a_batchs_images_is_not_exported():
    class Centred(Small):
        def forward(self, images):
            return self.linear((images - images.mean(dim=0)).flatten(1))

    source = ModulePredictor(Centred(), Preprocessing("resize", 48), ["a", "b"])
    with pytest.raises(ExportError, match="each image on its own"):
        export(source, list(np.random.default_rng(0).integers(0, 256, (5, 1, 48, 48), np.uint8)))


def test_a_class_reaches_a_process_that_cannot_import_its_file(tmp_path, monkeypatch):
    module = type(sys)("loaded_by_path")
    exec("class Mine:\n    answer = 42", vars(module))
    monkeypatch.setitem(sys.modules, module.__name__, module)
    pickled = Pickled.of(module.Mine)
    monkeypatch.delitem(sys.modules, module.__name__)
    assert pickled.load().answer == 42


@pytest.mark.slow
def test_after_eight_runs_none_is_alive(scans):
    alive = weakref.WeakSet()

    def watch(trainer, module):
        alive.update([trainer, trainer.datamodule, *trainer.optimizers, *module.modules()])
        alive.update(callback for callback in trainer.callbacks if isinstance(callback, EpochMetrics))

    watcher, before = LambdaCallback(on_train_start=watch), (random.getstate(), np.random.get_state()[2])
    experiment = tiny.experiment(scans, "protocol.epochs=1")
    gc.disable()
    try:
        with pytest.raises(SystemExit):
            pdlightning.train(experiment, callbacks=[watcher, stop_after(0)])
        for module, settings in [
            (None, ["split.folds=4"]),
            (None, []),
            (Plateau, []),
            (Small, []),
            (None, []),
        ]:
            pdlightning.train(experiment, settings, module=module, callbacks=[watcher])
            assert not list(alive)
    finally:
        gc.enable()
    assert (random.getstate(), np.random.get_state()[2]) == before


@pytest.mark.slow
def test_the_quickstart_keeps_no_epoch_that_answers_pd_for_everyone():
    synth("small", "scans", subjects=100)
    for folder in Path("scans").glob("*/Non-PD"):
        for file in sorted(folder.iterdir())[round(len(list(folder.iterdir())) * 15 / 85) :]:
            file.unlink()
    settings = ["data.root=scans", "protocol.patience=3", "model.size=32", "outputs.figures=false"]
    result = pdlightning.train(tiny.QUICKSTART, [*settings, "model.backbone=test_resnet"])
    assert result.metrics["test/majority_baseline"] > 0.8
    assert result.metrics["best_val/specificity"] > 0 and result.metrics["best_val/recall"] > 0


@pytest.mark.slow
def test_the_examples_of_the_docs_run(scans):
    Path("experiments").mkdir()
    Path("experiments/quickstart.yaml").write_text(tiny.experiment(scans, "protocol.epochs=1").to_yaml())
    os.symlink(scans, "scans")  # noqa: PTH211
    page, names = (REPOSITORY / "docs" / "own-model.md").read_text(), {"__name__": "example"}
    for example in re.findall(r"```python\n(.*?)```", page.replace("epochs=40", "epochs=2"), re.S):
        exec(example, names)
    assert len(open_store().history(names["result"].run_id, "noise")) == 2
    assert (
        pdlightning.load_model(names["result"].run_id).predict(next(scans.rglob("*.png")))["error"][0] == ""
    )
    assert names["logits"].shape == (len(names["data"].fold.test), 2)
