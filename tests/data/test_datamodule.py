import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from pdlightning.data import samples
from pdlightning.data.datamodule import DrawingsDataModule, ImageDataModule, LargeDataModule, SmallDataModule
from pdlightning.inference.io import read
from pdlightning.inference.preprocess import preprocess
from pdlightning.phantoms import synth
from tests import forks, tiny


def test_training_sees_what_prediction_sees_and_decodes_it_once(scans, monkeypatch):
    data = ImageDataModule(tiny.experiment(scans))
    assert np.array_equal(
        data.images[5], preprocess(read(Path(data.table["path"].iloc[5])), data.preprocessing)
    )
    monkeypatch.setattr(samples, "decode", None)
    again = ImageDataModule(tiny.experiment(scans, "seed=4"))
    assert isinstance(again.images, np.memmap) and np.array_equal(again.images, data.images)


def test_only_training_batches_are_augmented(scans):
    data = ImageDataModule(tiny.experiment(scans))
    for loader, unchanged in ((data.val_dataloader(), True), (data.train_dataloader(), False)):
        batch = next(iter(loader))
        assert torch.equal(batch.images, torch.tensor(data.images[batch.rows.numpy()]) / 255) == unchanged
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


def test_loaders_yield_images_and_labels_in_a_new_order_at_each_pass(scans):
    data = ImageDataModule(tiny.experiment(scans))
    first, second = (list(data.train_dataloader()) for _ in range(2))
    images, labels = first[0]
    assert isinstance(first[0], tuple) and images.shape == (8, 1, 48, 48) and labels.dtype == torch.int64
    assert images.min() >= 0 and images.max() <= 1
    assert sum(len(labels) for _, labels in first) == len(data.fold.train)
    assert not torch.equal(first[0].rows, second[0].rows)


def test_a_subclass_changes_the_augmentation_of_training_alone(scans):
    class Inverting(ImageDataModule):
        def augment(self, images, params):
            return 1 - super().augment(images, params)

    own, stock = Inverting(tiny.experiment(scans)), ImageDataModule(tiny.experiment(scans))
    assert torch.equal(next(iter(own.train_dataloader()))[0], 1 - next(iter(stock.train_dataloader()))[0])
    assert torch.equal(next(iter(own.val_dataloader()))[0], next(iter(stock.val_dataloader()))[0])


@pytest.mark.slow
def test_the_modules_need_no_mlflow():
    code = """
import sys
sys.modules.update({name: None for name in ["mlflow", *sys.modules] if name.split(".")[0] == "mlflow"})
from pdlightning.methods.cnn.module import Classifier
print(Classifier)
"""
    assert "Classifier" in forks.run([sys.executable, "-c", code], capture_output=True, text=True).stdout
