import numpy as np
import pytest
import timm
import torch
from safetensors.torch import save_file
from torch.optim.lr_scheduler import CosineAnnealingWarmRestarts

from pdlightning.config.protocol import ProtocolConfig
from pdlightning.data.datamodule import ImageDataModule
from pdlightning.distributed import RankInfo
from pdlightning.methods.cnn import features, trainer
from pdlightning.methods.cnn.checkpoints import BackgroundCheckpointIO, read_checkpoint
from pdlightning.methods.cnn.history import EpochHistory
from pdlightning.methods.cnn.metrics import EpochScores
from pdlightning.methods.cnn.module import Classifier, CosineRestarts
from tests import tiny


def fit(experiment, file, checkpoint=None, data=None):
    checkpoints = BackgroundCheckpointIO(checkpoint, file)
    trained = trainer.run_trainer(
        experiment, data or ImageDataModule(experiment), checkpoint, RankInfo(), checkpoints
    )
    checkpoints.finish()
    return trained


def test_the_schedule_is_torchs_cosine_with_warm_restarts():
    ours, stock = (torch.optim.Adam([torch.zeros(1, requires_grad=True)], 1e-3) for _ in range(2))
    schedulers = CosineRestarts(ours, ProtocolConfig()), CosineAnnealingWarmRestarts(stock, 50, eta_min=1e-6)
    for _ in range(120):
        assert ours.param_groups[0]["lr"] == pytest.approx(stock.param_groups[0]["lr"])
        for scheduler in schedulers:
            scheduler.optimizer.step()
            scheduler.step()


def test_scores_count_a_padded_sample_once_and_never_guess_at_logits():
    scores = EpochScores()
    scores.update(torch.tensor([[0.2, 0.8], [0.6, 0.1]]), torch.tensor([1, 1]), torch.tensor([0, 1]))
    scores.update(
        torch.tensor([[9.0, -9.0], [0.6, 0.1]]).bfloat16(), torch.tensor([0, 1]), torch.tensor([2, 1])
    )
    assert scores.compute()["accuracy"] == pytest.approx(2 / 3)
    assert scores.compute()["auroc"] == 1


def history_of(protocol, names, epochs):
    """Adds epochs until the history is done. Each epoch's weight is its number."""
    history, layer = EpochHistory(protocol), torch.nn.Linear(1, 1)
    for epoch, values in enumerate(epochs):
        if not history.is_done:
            layer.bias.data.fill_(epoch)
            metrics = {f"val/{name}": value for name, value in zip(names, values, strict=True)}
            history.keep_if_best(metrics, layer)
            history.metrics.append(metrics)
    assert history.best_weights["bias"].item() == history.best_epoch
    return history.best_epoch, len(history.metrics)


def test_the_best_epoch_is_by_accuracy_then_loss_and_patience_ends_the_run():
    epochs = [(0.8, 0.5), (0.8, 0.4), (0.7, 0.1), (0.8, 0.4), (1.0, 0.0)]
    assert history_of(ProtocolConfig(patience=2), ("accuracy", "loss"), epochs) == (1, 4)


@pytest.mark.parametrize("by", ["balanced_accuracy", "auroc"])
def test_one_answer_for_everyone_is_not_kept_and_uses_no_patience(by):
    epochs = [
        (0.9, 0, 0.3),
        *[(0.5, 1e-16, 0.4)] * 3,
        (0.7, 0.3, 0.9),
        *[(0.5, 0, 0.4)] * 2,
        (0.8, 0.4, 0.8),
        *[(0.6, 0.2, 0.1)] * 3,
    ]
    assert history_of(ProtocolConfig(select_by=by, patience=2), (by, "kappa", "loss"), epochs) == (7, 10)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_the_graph_path_matches_the_eager_one_across_a_schedule_and_a_resume(scans, tmp_path, device):
    common = [f"trainer.accelerator={device}", "trainer.precision=32", "trainer.deterministic=true"]
    common += ["model.head=backbone", "protocol.batch_size=7", "protocol.epochs=5", "protocol.lr=1e-4"]
    file, graph = tmp_path / "last.ckpt", "trainer.cuda_graph=true"
    eager, selection = fit(tiny.experiment(scans, *common), file)
    fit(tiny.experiment(scans, *common, graph, "protocol.epochs=2"), file)
    longer = tiny.experiment(scans, *common, graph)
    graphed, resumed = fit(longer, file, read_checkpoint(file, longer.protocol))
    assert torch.load(file)["global_step"] == 5 * len(graphed.data.train_dataloader())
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
        "trainer.precision=32-true",  # as the cached features are
    ]
    experiment = tiny.experiment(scans, *frozen, "protocol.epochs=2")
    data = ImageDataModule(experiment)
    cached, _ = fit(experiment, tmp_path / "last.ckpt", data=data)
    untrained = Classifier(experiment, data).network
    torch.testing.assert_close(cached.network.backbone.state_dict(), untrained.backbone.state_dict())
    assert not torch.equal(cached.network.head.attend.weight, untrained.head.attend.weight)

    monkeypatch.setattr(features, "_features_of", lambda *_: pytest.fail("not cached"))
    other_seed = tiny.experiment(scans, *frozen, "seed=1", "model.attention=false")
    other_data = ImageDataModule(other_seed)
    fit(other_seed, tmp_path / "last.ckpt", data=other_data)
    assert np.array_equal(other_data.features, data.features)

    monkeypatch.setattr(trainer, "frozen_features", lambda *_: None)
    live, _ = fit(experiment, tmp_path / "last.ckpt")
    torch.testing.assert_close(live.state_dict(), cached.state_dict(), atol=2e-3, rtol=0)


@pytest.mark.gpu
def test_a_set_larger_than_the_device_trains_the_same(scans, tmp_path, monkeypatch):
    experiment = tiny.experiment(scans, "trainer.accelerator=cuda", "trainer.deterministic=true")
    on_device, on_host = ImageDataModule(experiment), ImageDataModule(experiment)
    resident, _ = fit(experiment, tmp_path / "last.ckpt", data=on_device)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda *_: (1, 1))
    streamed, _ = fit(experiment, tmp_path / "last.ckpt", data=on_host)
    assert on_device.is_resident and not on_host.is_resident
    torch.testing.assert_close(streamed.state_dict(), resident.state_dict())
