"""Classifier, the DataModule and EpochMetrics under Lightning's own Trainer."""

import pandas as pd
import pytest
import timm
import torch
from lightning import LightningModule, Trainer
from lightning.pytorch.callbacks import EarlyStopping, LambdaCallback, LearningRateMonitor, ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger
from safetensors.torch import save_file
from torch import nn
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader, TensorDataset

from pdlightning import Classifier, EpochMetrics, ImageDataModule
from tests import tiny

pytestmark = pytest.mark.filterwarnings("ignore:::lightning")


class Linear(Classifier):
    def __init__(self, experiment, data, rate=0.01):
        super().__init__(experiment, data)
        self.save_hyperparameters()

    def build_network(self, experiment, data):
        return nn.Sequential(nn.Flatten(), nn.Linear(data.preprocessing.size**2, len(data.classes)))

    def build_optimizer(self):
        return torch.optim.SGD(self.parameters(), self.hparams.rate)


@pytest.fixture
def parts(scans):
    experiment = tiny.experiment(scans)
    return experiment, ImageDataModule(experiment)


def trainer_with(*callbacks, **options):
    quiet = {
        "enable_progress_bar": False,
        "enable_model_summary": False,
        "accelerator": "cpu",
        "logger": False,
    }
    saves = any(isinstance(callback, ModelCheckpoint) for callback in callbacks)
    return Trainer(callbacks=list(callbacks), enable_checkpointing=saves, **quiet | options)


@torch.no_grad()
def loss_on(loader, module):
    images, labels = (torch.cat(part) for part in zip(*loader, strict=True))
    was_training = module.training
    loss = cross_entropy(module.eval()(images), labels).item()
    module.train(was_training)
    return pytest.approx(loss, abs=1e-5)


def test_stock_callbacks_monitor_our_metrics_and_their_checkpoint_loads(scans, tmp_path):
    save_file(timm.create_model("test_resnet").state_dict(), weights := tmp_path / "w.safetensors")
    experiment = tiny.experiment(scans, "protocol.pretrained=true", f"model.weights={weights}")
    data, best, rates = (
        ImageDataModule(experiment),
        ModelCheckpoint(monitor="val/loss"),
        LearningRateMonitor(),
    )
    stopping = EarlyStopping("val/loss", min_delta=100, patience=2)
    trainer = trainer_with(best, stopping, rates, max_epochs=9, logger=CSVLogger("logs"))
    trainer.fit(Classifier(experiment, data), data)
    logged = pd.read_csv(f"{trainer.log_dir}/metrics.csv")
    assert len(logged["val/loss"].dropna()) == len(logged["train/auroc"].dropna()) == 3
    assert rates.lrs["lr-Adam"] == pytest.approx([1e-3, 8.537e-4, 5.005e-4], rel=1e-3)

    weights.unlink()
    model = Classifier.load_from_checkpoint(best.best_model_path)
    assert logged["val/loss"].min() == best.best_model_score.item() == loss_on(data.val_dataloader(), model)
    (tested,), (validated,) = (
        trainer.test(model, data, verbose=False),
        trainer.validate(model, data, verbose=False),
    )
    assert tested["test/loss"] == loss_on(data.test_dataloader(), model)
    assert validated["val/loss"] == loss_on(data.val_dataloader(), model)
    labels = torch.cat([labels for _, labels in data.test_dataloader()])
    assert len(labels) == len(data.fold.test)
    logits = torch.cat(trainer.predict(model, data))
    assert cross_entropy(logits, labels).item() == pytest.approx(tested["test/loss"], abs=1e-5)


def test_a_subclass_keeps_its_rate_and_its_arguments(parts):
    rates, saved = LearningRateMonitor(), ModelCheckpoint()
    trainer_with(rates, saved, max_epochs=3, logger=CSVLogger("logs")).fit(Linear(*parts, rate=0.5), parts[1])
    assert rates.lrs["lr-SGD"] == pytest.approx([0.5, 0.4268, 0.25], rel=1e-3)
    with open(saved.best_model_path, "rb") as file:  # noqa: PTH123
        assert Linear.load_from_checkpoint(file).hparams.rate == 0.5

    class Fixed(Linear):
        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.25)

    trainer = trainer_with(max_epochs=2)
    trainer.fit(Fixed(*parts), parts[1])
    assert trainer.optimizers[0].param_groups[0]["lr"] == 0.25


def test_each_validation_scores_the_weights_of_its_moment(parts):
    (_, data), metrics, seen = parts, EpochMetrics(), []

    def compare(trainer, module):
        if not trainer.sanity_checking:
            assert metrics.latest["val/loss"] == loss_on(data.val_dataloader(), module)
            seen.append(trainer.callback_metrics["val/loss"].item())

    module = Linear(*parts)
    trainer = trainer_with(
        metrics, LambdaCallback(on_validation_end=compare), max_epochs=2, val_check_interval=1
    )
    trainer.validate(module, data, verbose=False)
    trainer.fit(module, data)
    assert len(set(seen)) == 1 + 2 * len(data.train_dataloader())
    assert metrics.latest["val/loss"] == seen[-1] and "train/auroc" in metrics.latest


def test_loaders_passed_alone_train_as_the_datamodule_does(parts):
    (_, data), first, second = parts, Linear(*parts), Linear(*parts)
    trainer_with(max_epochs=2).fit(first, data.train_dataloader(), data.val_dataloader())
    trainer_with(max_epochs=2).fit(second, data)
    torch.testing.assert_close(first.state_dict(), second.state_dict(), rtol=0, atol=0)


def test_epoch_metrics_scores_any_module_on_any_loader():
    class Sigmoid(LightningModule):
        def __init__(self):
            super().__init__()
            self.scale = nn.Parameter(torch.ones(1))

        def forward(self, inputs):
            return inputs * self.scale

        def training_step(self, batch):
            return self.scale.sum() * batch[0].mean()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0)

    loader = DataLoader(TensorDataset(torch.tensor([-2.0, 1, 3, 4, 5]), torch.tensor([0, 0, 1, 1, 1])), 2)
    metrics = EpochMetrics()
    trainer_with(metrics, max_epochs=1, accumulate_grad_batches=2).fit(Sigmoid(), loader, loader)
    expected = {"train/loss": 2.2, "val/accuracy": 0.8, "val/auroc": 1}
    assert {name: metrics.latest[name] for name in expected} == pytest.approx(expected)


def test_class_weights_give_each_class_half_of_the_loss(parts):
    module, data = Linear(*parts), parts[1]
    labels = torch.from_numpy(data.labels[data.cohort.positions(data.fold.train)])
    assert 2 * labels.sum() != len(labels)
    always_pd = torch.tensor([0.0, 2.0]).expand(len(labels), 2)
    each = cross_entropy(always_pd[:2], torch.tensor([0, 1]))
    assert module.compute_loss(always_pd, labels).item() == pytest.approx(each.item())
