import numpy as np
import pytest
import timm
import torch
from safetensors.torch import save_file

from pdlightning.config.protocol import ProtocolConfig
from pdlightning.data.datamodule import ImageDataModule
from pdlightning.distributed import RankInfo
from pdlightning.methods.cnn import features, trainer
from pdlightning.methods.cnn.checkpoints import BackgroundCheckpointIO, read_checkpoint
from pdlightning.methods.cnn.history import EpochHistory
from pdlightning.methods.cnn.metrics import EpochScores
from pdlightning.methods.cnn.module import Classifier, learning_rate
from tests import tiny


def fit(experiment, file, checkpoint=None):
    checkpoints = BackgroundCheckpointIO(checkpoint, file)
    trained = trainer.run_trainer(
        experiment, ImageDataModule(experiment), checkpoint, RankInfo(), checkpoints
    )
    checkpoints.finish()
    return trained


def test_the_schedule_is_torchs_cosine_with_warm_restarts():
    optimizer = torch.optim.Adam([torch.zeros(1, requires_grad=True)], 1e-3)
    stock = torch.optim.lr_scheduler.CosineAnnealingWarmRestarts(optimizer, T_0=50, eta_min=1e-6)
    for epoch in range(120):
        assert learning_rate(ProtocolConfig(), epoch) == pytest.approx(stock.get_last_lr()[0])
        optimizer.step()
        stock.step()
    assert learning_rate(ProtocolConfig(base="baseline"), 25) == 1e-3


def test_scores_count_a_padded_sample_once_and_never_guess_at_logits():
    scores = EpochScores()
    scores.update(torch.tensor([[0.2, 0.8], [0.6, 0.1]]), torch.tensor([1, 1]), torch.tensor([0, 1]))
    scores.update(
        torch.tensor([[9.0, -9.0], [0.6, 0.1]]).bfloat16(), torch.tensor([0, 1]), torch.tensor([2, 1])
    )
    assert scores.compute()["accuracy"] == pytest.approx(2 / 3)
    assert scores.compute()["auroc"] == 1


def test_the_best_epoch_is_by_accuracy_then_loss_and_patience_ends_the_run():
    selection, layer = EpochHistory(ProtocolConfig(patience=2)), torch.nn.Linear(1, 1)
    for epoch, (accuracy, loss) in enumerate([(0.8, 0.5), (0.8, 0.4), (0.7, 0.1), (0.8, 0.4)]):
        assert not selection.is_done
        layer.bias.data.fill_(epoch)
        selection.add({"val/accuracy": accuracy, "val/loss": loss, "train/loss": 1}, layer)
    assert (selection.best_epoch, selection.best_weights["bias"].item(), selection.is_done) == (1, 1, True)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_the_graph_path_matches_the_eager_one_across_a_schedule_and_a_resume(scans, tmp_path, device):
    common = [f"trainer.accelerator={device}", "trainer.precision=32", "trainer.deterministic=true"]
    common += ["model.head=backbone", "protocol.batch_size=7", "protocol.epochs=5", "protocol.lr=1e-4"]
    file, graph = tmp_path / "last.ckpt", "trainer.cuda_graph=true"
    eager, selection = fit(tiny.experiment(scans, *common), file)
    fit(tiny.experiment(scans, *common, graph, "protocol.epochs=2"), file)
    graphed, resumed = fit(tiny.experiment(scans, *common, graph), file, read_checkpoint(file))
    assert type(graphed).__name__ == "GraphedClassifier" and len(graphed._replays) == 2
    torch.testing.assert_close(graphed.state_dict(), eager.state_dict(), atol=2e-5, rtol=1e-3)
    losses = [[epoch["train/loss"] for epoch in run.metrics] for run in (selection, resumed)]
    np.testing.assert_allclose(*losses, atol=1e-4)


def test_cached_features_train_as_the_frozen_backbone_does_and_are_shared(scans, tmp_path, monkeypatch):
    save_file(timm.create_model("test_resnet").state_dict(), tmp_path / "w.safetensors")
    frozen = [
        "model.frozen=true",
        "protocol.pretrained=true",
        "model.weights=w.safetensors",
        "protocol.copies=1",
    ]
    experiment = tiny.experiment(scans, *frozen, "protocol.epochs=2")
    cached, _ = fit(experiment, tmp_path / "last.ckpt")
    untrained = Classifier(experiment, cached.data).network
    torch.testing.assert_close(cached.network.backbone.state_dict(), untrained.backbone.state_dict())
    assert not torch.equal(cached.network.head.attend.weight, untrained.head.attend.weight)

    monkeypatch.setattr(features, "_features_of", lambda *_: pytest.fail("not cached"))
    other_seed, _ = fit(
        tiny.experiment(scans, *frozen, "seed=1", "model.attention=false"), tmp_path / "last.ckpt"
    )
    assert np.array_equal(other_seed.data.features, cached.data.features)

    monkeypatch.setattr(trainer, "frozen_features", lambda *_: None)
    live, _ = fit(experiment, tmp_path / "last.ckpt")
    torch.testing.assert_close(live.state_dict(), cached.state_dict(), atol=2e-3, rtol=0)


@pytest.mark.gpu
def test_a_set_larger_than_the_device_trains_the_same(scans, tmp_path, monkeypatch):
    experiment = tiny.experiment(scans, "trainer.accelerator=cuda", "trainer.deterministic=true")
    resident, _ = fit(experiment, tmp_path / "last.ckpt")
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda *_: (1, 1))
    streamed, _ = fit(experiment, tmp_path / "last.ckpt")
    assert resident.data.is_resident and not streamed.data.is_resident
    torch.testing.assert_close(streamed.state_dict(), resident.state_dict())
