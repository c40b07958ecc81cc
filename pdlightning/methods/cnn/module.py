"""The LightningModule: one network, trained under one protocol."""

import json
import math
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import asdict
from types import SimpleNamespace
from typing import Any, Self

import torch
from lightning import Callback, LightningModule
from lightning.pytorch.plugins import TorchCheckpointIO
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from pdlightning.config.experiment import Experiment
from pdlightning.config.loading import load_experiment
from pdlightning.config.protocol import ProtocolConfig
from pdlightning.data.datamodule import ImageDataModule
from pdlightning.inference.cnn.networks import Network
from pdlightning.inference.preprocess import Preprocessing
from pdlightning.methods.cnn.metrics import EpochMetrics
from pdlightning.methods.cnn.seeds import epoch_seed
from pdlightning.methods.cnn.weights import build_network

# Not an argument, since a subclass's `__init__` wouldn't pass it on.
_wants_pretrained = ContextVar("wants_pretrained", default=True)


class Classifier(LightningModule):
    """Trains the experiment's network with cross-entropy and Adam.

    To change a part, override `build_network`, `compute_loss`, `build_optimizer` or `build_scheduler`.
    """

    class_weights: Tensor | None

    def __init__(self, experiment: Experiment, data: ImageDataModule) -> None:
        super().__init__()
        self.experiment, self.protocol, self.classes = experiment, experiment.protocol, data.classes
        self._arguments = {"experiment": experiment.stored_settings(), "data": _describe(data)}
        self.save_hyperparameters(self._arguments)
        self.register_buffer("class_weights", data.class_weights, persistent=False)
        self._gets_features = False
        torch.manual_seed(experiment.seed)
        self.network = self.build_network(experiment, data)
        self.train()

    def build_network(self, experiment: Experiment, data: ImageDataModule) -> nn.Module:
        """Returns the network, which maps images with values from 0 to 1 to logits."""
        network = build_network(experiment, data, download=_wants_pretrained.get())
        if experiment.model.frozen:
            network.freeze_backbone()
        return network.to(memory_format=torch.channels_last)

    def compute_loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        """Returns a batch's mean cross-entropy, weighted by class with `protocol.class_weights`."""
        if self.class_weights is None:
            return cross_entropy(logits, labels)
        # Torch's own mean divides by the batch's weights, which undoes them in a batch of one class.
        return cross_entropy(logits, labels, self.class_weights, reduction="none").mean()

    def build_optimizer(self) -> Optimizer:
        """Returns Adam over the parameters that are not frozen."""
        trainable = [parameter for parameter in self.parameters() if parameter.requires_grad]
        # In mixed precision, Lightning can't clip a fused optimiser's gradients.
        fused = not (self._trainer and self._trainer.gradient_clip_val)
        return torch.optim.Adam(
            trainable, self.protocol.lr, weight_decay=self.protocol.weight_decay, fused=fused
        )

    def build_scheduler(self, optimizer: Optimizer) -> LRScheduler | None:
        """Returns the protocol's schedule, which starts from the optimiser's rate and steps each epoch."""
        return None if self.protocol.schedule == "constant" else CosineRestarts(optimizer, self.protocol)

    def configure_optimizers(self) -> Any:
        """Returns the optimiser, with its scheduler if it has one."""
        optimizer = self.build_optimizer()
        scheduler = self.build_scheduler(optimizer)
        return {"optimizer": optimizer} | ({"lr_scheduler": scheduler} if scheduler else {})

    def configure_callbacks(self) -> list[Callback]:
        """Adds EpochMetrics, unless the Trainer has it."""
        callbacks = self.trainer.callbacks  # type: ignore[attr-defined]
        return [] if any(isinstance(callback, EpochMetrics) for callback in callbacks) else [EpochMetrics()]

    def setup(self, stage: str) -> None:
        """Notes whether the DataModule serves a frozen backbone's features in place of images."""
        self._gets_features = getattr(self.trainer.datamodule, "features", None) is not None  # type: ignore[attr-defined]

    def train(self, mode: bool = True) -> Self:
        """Sets the mode, but leaves a frozen backbone in evaluation mode."""
        super().train(mode)
        if self.experiment.model.frozen and isinstance(self.network, Network):
            self.network.backbone.eval()  # its batch-norm statistics stay as they came
        return self

    def forward(self, images: Tensor) -> Tensor:
        """Returns the logits for images with values from 0 to 1."""
        return self.network(images)

    def step(self, batch: Any) -> dict[str, Tensor]:
        """Returns a batch's loss, with the logits and labels that EpochMetrics scores."""
        inputs, labels = batch
        logits = self._logits(inputs)
        loss = self.compute_loss(logits.float(), labels)
        return {"loss": loss, "logits": logits.detach(), "labels": labels}

    def training_step(self, batch: Any, batch_idx: int = 0) -> dict[str, Tensor]:
        """Runs `step` on a training batch."""
        return self.step(batch)

    def validation_step(self, batch: Any, batch_idx: int = 0, dataloader_idx: int = 0) -> dict[str, Tensor]:
        """Runs `step` on a validation batch."""
        return self.step(batch)

    def test_step(self, batch: Any, batch_idx: int = 0, dataloader_idx: int = 0) -> dict[str, Tensor]:
        """Runs `step` on a test batch."""
        return self.step(batch)

    def predict_step(self, batch: Any, batch_idx: int = 0, dataloader_idx: int = 0) -> Tensor:
        """Returns the logits for a batch of images, with or without labels."""
        return self._logits(batch if isinstance(batch, Tensor) else batch[0])

    def on_train_epoch_start(self) -> None:
        """Seeds dropout for this epoch, so that a resume under any Trainer has no random state to lose."""
        torch.manual_seed(epoch_seed(self.experiment.seed, self))

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """Stores the two arguments as plain values, whatever a subclass's `save_hyperparameters` took."""
        checkpoint["hyper_parameters"] = checkpoint.get("hyper_parameters", {}) | self._arguments

    @classmethod
    def load_from_checkpoint(cls, checkpoint_path: Any, *args: Any, **kwargs: Any) -> Self:
        """Rebuilds the module from a checkpoint alone, without the data or the pretrained weights.

        Its `data` then has only `classes`, `preprocessing` and `class_weights`.
        """
        if hasattr(checkpoint_path, "seek"):
            checkpoint = torch.load(checkpoint_path, "cpu", weights_only=True)
            checkpoint_path.seek(0)
        else:
            checkpoint = TorchCheckpointIO().load_checkpoint(checkpoint_path, weights_only=True)
        if saved := checkpoint.get("hyper_parameters"):
            stored = {"experiment": load_experiment(saved["experiment"]), "data": _described(saved["data"])}
            kwargs = stored | kwargs
        with pretrained_weights(False):
            return super().load_from_checkpoint(checkpoint_path, *args, **kwargs)

    def _logits(self, inputs: Tensor) -> Tensor:
        if self._gets_features and isinstance(self.network, Network):
            return self.network.classify(inputs)
        return self(inputs)


class CosineRestarts(LRScheduler):
    """Cosine annealing with warm restarts. Torch's own rounds otherwise, which would change stored runs."""

    def __init__(self, optimizer: Optimizer, protocol: ProtocolConfig) -> None:
        self.period, self.min_lr = protocol.restart_epochs, protocol.min_lr
        super().__init__(optimizer)

    def get_lr(self) -> list[Any]:
        """Returns each parameter group's rate for the current epoch."""
        return [cosine_rate(rate, self.min_lr, self.period, self.last_epoch) for rate in self.base_lrs]


def cosine_rate(highest: Any, lowest: float, period: int, epoch: int) -> Any:
    """Returns an epoch's learning rate under cosine annealing with warm restarts."""
    phase = epoch % period / period
    return lowest + (highest - lowest) * (1 + math.cos(math.pi * phase)) / 2


@contextmanager
def pretrained_weights(wanted: bool) -> Iterator[None]:
    """Sets whether Classifiers built in the block fetch theirs. One that is to be restored needn't."""
    token = _wants_pretrained.set(wanted)
    try:
        yield
    finally:
        _wants_pretrained.reset(token)


def _describe(data: ImageDataModule) -> dict[str, Any]:
    return {
        "classes": list(data.classes),
        "preprocessing": json.loads(json.dumps(asdict(data.preprocessing))),
        "class_weights": None if data.class_weights is None else data.class_weights.tolist(),
    }


def _described(saved: dict[str, Any]) -> SimpleNamespace:
    return SimpleNamespace(
        classes=saved["classes"],
        preprocessing=Preprocessing.from_json(saved["preprocessing"]),
        class_weights=saved["class_weights"] and torch.tensor(saved["class_weights"]),
    )
