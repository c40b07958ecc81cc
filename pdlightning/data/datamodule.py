"""Lightning DataModules that keep preprocessed images on the device and augment them there."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from lightning import LightningDataModule
from torch import Tensor

from pdlightning.config.experiment import Experiment
from pdlightning.config.loading import Overrides, load_experiment
from pdlightning.data.augment import augment, fixed_copy_params, random_params
from pdlightning.data.batches import Batch, BatchIndices, EvaluationBatches, TrainingBatches
from pdlightning.data.cache import load_images, preprocessing_for
from pdlightning.data.splits import Splits, make_splits

_SHARE_OF_FREE_MEMORY = 0.3  # the rest is for the network


class ImageDataModule(LightningDataModule):
    """Serves the first fold of the splits. Under DDP it divides each batch between the ranks itself."""

    def __init__(self, experiment: Experiment, splits: Splits | None = None) -> None:
        super().__init__()
        splits = splits or make_splits(experiment)
        self.protocol, self.seed = experiment.protocol, experiment.seed
        self.cohort, self.fold = splits.cohort, splits.folds[0]
        self.table, self.classes = self.cohort.table, self.cohort.classes
        self.preprocessing = preprocessing_for(experiment, splits.cohort)
        self.images = load_images(self.table, self.preprocessing)
        self.labels = np.array([self.classes.index(label) for label in self.table["label"]])
        # Each image has this many rows: the original, then its fixed copies.
        self.versions = 1 + (self.protocol.copies or 0)
        # If set, a frozen backbone's output for every row, which is served in place of the images.
        self.features: np.ndarray | None = None
        # A module that replays its step as a graph switches this off, and calls `assemble` itself.
        self.assembles_training_batches = True

    def setup(self, stage: str) -> None:
        """Moves the labels to the trainer's device, and the inputs too if they fit on its GPU."""
        self.device = self.trainer.strategy.root_device if self.trainer else torch.device("cpu")
        self._host = self.images if self.features is None else self.features
        self._resident = None
        if self.device.type == "cuda" and fits_on_gpu(self._host, self.device):
            self._resident = torch.tensor(self._host, device=self.device)
        self._labels = torch.from_numpy(self.labels).to(self.device)

    @property
    def is_resident(self) -> bool:
        """Whether all inputs are held in GPU memory."""
        return self._resident is not None

    def train_dataloader(self) -> TrainingBatches:
        """Returns the training batches, as indices with their augmentation parameters."""
        protocol, train = self.protocol, self.fold.train
        rows = (self.cohort.positions(train)[:, None] * self.versions + np.arange(self.versions)).ravel()
        fixed = [fixed_copy_params(protocol, sample) for sample in train["sample"]] if protocol.copies else []

        def params(generator: np.random.Generator) -> np.ndarray:
            return np.vstack(fixed) if fixed else random_params(protocol, len(rows), generator)

        return TrainingBatches(
            rows,
            params if self.features is None else None,
            protocol.batch_size,
            self.seed,
            lambda: self.trainer.current_epoch if self.trainer else 0,
            *self._device_and_rank(),
        )

    def val_dataloader(self) -> EvaluationBatches:
        """Returns the validation batches, as indices."""
        return self._evaluation_batches(self.fold.val)

    def test_dataloader(self) -> EvaluationBatches:
        """Returns the test batches, as indices."""
        return self._evaluation_batches(self.fold.test)

    def transfer_batch_to_device(
        self, batch: BatchIndices, device: torch.device, dataloader_idx: int
    ) -> Batch | BatchIndices:
        """Turns indices into a batch on the device, unless the module does so in its own step."""
        training = self.trainer is not None and self.trainer.training
        return batch if training and not self.assembles_training_batches else self.assemble(batch)

    def assemble(self, indices: BatchIndices) -> Batch:
        """Gathers and augments a batch. With resident data nothing here waits for the device."""
        images = indices.rows // self.versions
        inputs = self._gather(images) / 255 if self.features is None else self._gather(indices.rows)
        if indices.params is not None:
            inputs = augment(inputs, indices.params.to(self.device), self.protocol)
        labels = self._labels[images.to(self.device)]
        return Batch(inputs, labels, indices.rows.to(self.device), indices.weight)

    def _gather(self, positions: Tensor) -> Tensor:
        if self._resident is not None:
            return self._resident[positions]
        return torch.from_numpy(self._host[positions.numpy()]).to(self.device)

    def _evaluation_batches(self, part: pd.DataFrame) -> EvaluationBatches:
        # Without gradients a GPU has room for far more; a CPU is fastest within its cache.
        batch_size = self.protocol.batch_size * (8 if self.device.type == "cuda" else 1)
        rows = self.cohort.positions(part) * self.versions
        return EvaluationBatches(rows, batch_size, *self._device_and_rank())

    def _device_and_rank(self) -> tuple[torch.device, int, int]:
        rank, ranks = (self.trainer.global_rank, self.trainer.world_size) if self.trainer else (0, 1)
        return self.device if self.is_resident else torch.device("cpu"), rank, ranks


def fits_on_gpu(array: np.ndarray, device: torch.device) -> bool:
    """Returns whether an array fits in the share of free GPU memory that the data may take."""
    return array.nbytes < _SHARE_OF_FREE_MEMORY * torch.cuda.mem_get_info(device)[0]


class SmallDataModule(ImageDataModule):
    """The paper's Small set: slice 41, PD against non-PD."""

    def __init__(self, root: str | Path, overrides: Overrides | None = None) -> None:
        super().__init__(_experiment({"data.root": root, "data.rendering": "small"}, overrides))


class LargeDataModule(ImageDataModule):
    """The paper's Large set: slices 42 to 44, in one of its three tasks."""

    def __init__(
        self, root: str | Path, task: str = "pd-vs-nonpd", overrides: Overrides | None = None
    ) -> None:
        super().__init__(_experiment({"data.root": root, "data.task": task}, overrides))


class DrawingsDataModule(ImageDataModule):
    """Spirals or waves, with the drawings paper's preprocessing and augmentation."""

    def __init__(self, root: str | Path, kind: str = "spiral", overrides: Overrides | None = None) -> None:
        super().__init__(
            _experiment({"data.root": root, "data.kind": kind, "protocol.base": kind}, overrides)
        )


def _experiment(settings: dict[str, Any], overrides: Overrides | None) -> Experiment:
    return load_experiment(settings, overrides)
