import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from lightning import Trainer
from torch.nn.functional import cross_entropy

from pdlightning.data import cache
from pdlightning.data.datamodule import DrawingsDataModule, ImageDataModule, LargeDataModule, SmallDataModule
from pdlightning.inference.io import read
from pdlightning.inference.preprocess import preprocess
from pdlightning.methods.cnn.metrics import EpochMetrics
from pdlightning.methods.cnn.module import Classifier
from pdlightning.phantoms import synth
from tests import forks, tiny


def test_training_sees_what_prediction_sees_and_decodes_it_once(scans, monkeypatch):
    data = ImageDataModule(tiny.experiment(scans))
    assert np.array_equal(
        data.images[5], preprocess(read(Path(data.table["path"].iloc[5])), data.preprocessing)
    )
    monkeypatch.setattr(cache, "read", None)
    again = ImageDataModule(tiny.experiment(scans, "seed=4"))
    assert isinstance(again.images, np.memmap) and np.array_equal(again.images, data.images)


def test_only_training_batches_are_augmented(scans):
    data = ImageDataModule(tiny.experiment(scans))
    data.setup("fit")
    for loader, unchanged in ((data.val_dataloader(), True), (data.train_dataloader(), False)):
        batch = data.assemble(next(iter(loader)))
        assert torch.equal(batch.inputs, torch.tensor(data.images[batch.rows.numpy()]) / 255) == unchanged
        assert [data.classes[label] for label in batch.labels] == list(data.table["label"].iloc[batch.rows])


@pytest.mark.slow
def test_the_named_datamodules(tmp_path, volumes):
    synth("large", tmp_path / "large", subjects=60)
    synth("drawings", tmp_path / "drawings", subjects=8)
    tasks = {"pd-vs-nonpd": "Non-PD", "pd-vs-control": "Control", "pd-vs-swedd": "SWEDD"}
    modules = {
        other: LargeDataModule(tmp_path / "large", task, ["model.size=32"]) for task, other in tasks.items()
    }
    for other, data in modules.items():
        assert data.classes == [other, "PD"]
        assert set(data.fold.test["sample"]) <= set(modules["Non-PD"].fold.test["sample"])
    assert SmallDataModule(volumes).preprocessing.slices == (41,)
    waves = DrawingsDataModule(tmp_path / "drawings", "wave")
    assert set(waves.table["kind"]) == {"wave"} and waves.images.shape[1:] == (1, 224, 224)


def test_it_works_under_a_plain_trainer(scans):
    experiment = tiny.experiment(scans)
    data, metrics = ImageDataModule(experiment), EpochMetrics()
    module = Classifier(experiment, data)
    trainer = Trainer(max_epochs=1, callbacks=[metrics], logger=False, enable_checkpointing=False)
    trainer.fit(module, data)
    assert {"train/loss", "val/ece", "val/auroc"} <= set(metrics.latest)
    trainer.test(module, data)
    batches = [data.assemble(indices) for indices in data.test_dataloader()]
    with torch.no_grad():
        logits = torch.cat([module.eval()(batch.inputs) for batch in batches])
    labels = torch.cat([batch.labels for batch in batches])
    assert len(labels) == len(data.fold.test)
    assert metrics.latest["test/accuracy"] == pytest.approx((logits.argmax(1) == labels).numpy().mean())
    assert metrics.latest["test/loss"] == pytest.approx(cross_entropy(logits, labels).item(), abs=1e-5)


@pytest.mark.slow
def test_the_modules_need_no_mlflow():
    code = """
import sys
sys.modules.update({name: None for name in ["mlflow", *sys.modules] if name.split(".")[0] == "mlflow"})
from pdlightning.methods.cnn.module import Classifier
print(Classifier)
"""
    assert "Classifier" in forks.run([sys.executable, "-c", code], capture_output=True, text=True).stdout
