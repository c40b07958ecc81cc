"""The LightningModule: one network, trained under one protocol."""

import math
from typing import Any, Self

import numpy as np
import torch
from lightning import LightningModule
from torch import Tensor
from torch.nn.functional import cross_entropy

from pdlightning.config.experiment import Experiment
from pdlightning.config.protocol import ProtocolConfig
from pdlightning.data.batches import Batch
from pdlightning.data.datamodule import ImageDataModule
from pdlightning.methods.cnn.weights import build_network


class Classifier(LightningModule):
    """Trains a Network with cross-entropy and Adam."""

    def __init__(
        self, experiment: Experiment, data: ImageDataModule, weights: dict[str, Tensor] | None = None
    ):
        """Builds the network. `weights`, an earlier `state_dict`, spares downloading pretrained ones."""
        super().__init__()
        self.protocol, self.seed, self.frozen = experiment.protocol, experiment.seed, experiment.model.frozen
        self.data = data
        torch.manual_seed(self.seed)
        self.network = build_network(experiment, data, download=weights is None)
        if weights is not None:
            self.load_state_dict(weights)
        if self.frozen:
            self.network.freeze_backbone()
        self.network.to(memory_format=torch.channels_last)
        self.train()

    def train(self, mode: bool = True) -> Self:
        """Sets the mode, but leaves a frozen backbone in evaluation mode."""
        super().train(mode)
        if self.frozen:
            self.network.backbone.eval()  # its batch-norm statistics stay as they came
        return self

    def forward(self, images: Tensor) -> Tensor:
        """Returns the logits for images with values from 0 to 1."""
        return self.network(images)

    def step(self, batch: Batch) -> dict[str, Tensor]:
        """Returns a batch's loss, with the logits, labels and rows that EpochMetrics collects."""
        logits = self(batch.inputs) if self.data.features is None else self.network.classify(batch.inputs)
        loss = cross_entropy(logits.float(), batch.labels) * batch.weight
        return {"loss": loss, "logits": logits.detach(), "labels": batch.labels, "rows": batch.rows}

    def training_step(self, batch: Any) -> dict[str, Tensor]:
        """Runs `step` on a training batch."""
        return self.step(batch)

    def validation_step(self, batch: Batch) -> dict[str, Tensor]:
        """Runs `step` on a validation batch."""
        return self.step(batch)

    def test_step(self, batch: Batch) -> dict[str, Tensor]:
        """Runs `step` on a test batch."""
        return self.step(batch)

    def configure_optimizers(self) -> torch.optim.Adam:
        """Returns a fused Adam over the parameters that are not frozen."""
        trainable = [parameter for parameter in self.parameters() if parameter.requires_grad]
        return torch.optim.Adam(
            trainable, self.protocol.lr, weight_decay=self.protocol.weight_decay, fused=True
        )

    def on_train_epoch_start(self) -> None:
        """Seeds dropout and sets the learning rate for this epoch."""
        # Dropout and the learning rate follow from the epoch alone, so a resume has no state to lose.
        entropy = np.random.SeedSequence([self.seed, self.current_epoch, self.global_rank + 1])
        torch.manual_seed(int(entropy.generate_state(1)[0]))
        self.set_learning_rate(learning_rate(self.protocol, self.current_epoch))

    def set_learning_rate(self, rate: float) -> None:
        """Writes the rate into the optimiser."""
        self.trainer.optimizers[0].param_groups[0]["lr"] = rate


def learning_rate(protocol: ProtocolConfig, epoch: int) -> float:
    """Returns an epoch's learning rate: constant, or cosine with warm restarts."""
    if protocol.schedule == "constant":
        return protocol.lr
    phase = epoch % protocol.restart_epochs / protocol.restart_epochs
    return protocol.min_lr + (protocol.lr - protocol.min_lr) * (1 + math.cos(math.pi * phase)) / 2
