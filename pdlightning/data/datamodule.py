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
from pdlightning.data.batches import (
    Batch,
    BatchIndices,
    EpochCounter,
    EvaluationBatches,
    Loader,
    TrainingBatches,
    TrainingLoader,
)
from pdlightning.data.cache import load_images, preprocessing_for
from pdlightning.data.splits import Splits, make_splits
from pdlightning.data.subgroups import site_balanced_weights

_SHARE_OF_FREE_MEMORY = 0.3  # the rest is for the network


class ImageDataModule(LightningDataModule):
    """Serves the first fold of the splits as `(images, labels)`, with values from 0 to 1.

    Under DDP it divides each batch between the ranks itself. To change the augmentation, override `augment`.
    """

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
        self._epochs = EpochCounter()
        self._move_to(torch.device("cpu"))

    @property
    def class_weights(self) -> Tensor | None:
        """With `protocol.class_weights`, the weights that give each class an equal share of the loss."""
        if not self.protocol.class_weights:
            return None
        counts = np.bincount(self.labels[self.cohort.positions(self.fold.train)], minlength=len(self.classes))
        return torch.tensor(counts.sum() / np.count_nonzero(counts) / counts.clip(min=1), dtype=torch.float32)

    def setup(self, stage: str) -> None:
        """Moves the labels to the trainer's device, and the inputs too if they fit on its GPU."""
        self._move_to(self.trainer.strategy.root_device if self.trainer else torch.device("cpu"))

    def _move_to(self, device: torch.device) -> None:
        self.device = device
        self._host = self.images if self.features is None else self.features
        self._resident = None
        if self.device.type == "cuda" and fits_on_gpu(self._host, self.device):
            self._resident = torch.tensor(self._host, device=self.device)
        self._labels = torch.from_numpy(self.labels).to(self.device)

    @property
    def is_resident(self) -> bool:
        """Whether all inputs are held in GPU memory."""
        return self._resident is not None

    def train_dataloader(self) -> Loader:
        """Returns the training batches. Each pass has its own order and augmentation."""
        protocol, train = self.protocol, self.fold.train
        rows = (self.cohort.positions(train)[:, None] * self.versions + np.arange(self.versions)).ravel()
        fixed = [fixed_copy_params(protocol, sample) for sample in train["sample"]] if protocol.copies else []

        def params(generator: np.random.Generator) -> np.ndarray:
            return np.vstack(fixed) if fixed else random_params(protocol, len(rows), generator)

        augmented = params if self.features is None else None
        indices = TrainingBatches(
            rows,
            augmented,
            protocol.batch_size,
            self.seed,
            self._epochs,
            *self._device_and_rank(),
            self._sampling_weights(),
        )
        return TrainingLoader(indices, self._training_batch, self._epochs)

    def val_dataloader(self) -> Loader:
        """Returns the validation batches."""
        return self._evaluation_loader(self.fold.val)

    def test_dataloader(self) -> Loader:
        """Returns the test batches, in the order of `fold.test`."""
        return self._evaluation_loader(self.fold.test)

    def predict_dataloader(self) -> Loader:
        """Returns the test batches."""
        return self.test_dataloader()

    def augment(self, images: Tensor, params: Tensor) -> Tensor:
        """Augments a training batch on its device. `params` are the protocol's draws for each image."""
        return augment(images, params, self.protocol)

    def assemble(self, indices: BatchIndices) -> Batch:
        """Gathers and augments a batch. With resident data nothing here waits for the device."""
        images = indices.rows // self.versions
        inputs = self._gather(images) / 255 if self.features is None else self._gather(indices.rows)
        if indices.params is not None:
            inputs = self.augment(inputs, indices.params.to(self.device))
        batch = Batch(inputs, self._labels[images.to(self.device)])
        batch.rows, batch.weight = indices.rows.to(self.device), indices.weight
        return batch

    def _sampling_weights(self) -> np.ndarray | None:
        """Evens out the classes within each site. Unlike a weighted loss, that holds for any module."""
        train, by_class = self.fold.train, self.class_weights
        if by_class is None or "site" not in train or train["site"].nunique() < 2:
            return None
        labels = self.labels[self.cohort.positions(train)]
        return (site_balanced_weights(train) / by_class.numpy()[labels]).repeat(self.versions)

    def _training_batch(self, indices: BatchIndices) -> Batch | BatchIndices:
        return self.assemble(indices) if self.assembles_training_batches else indices

    def _gather(self, positions: Tensor) -> Tensor:
        if self._resident is not None:
            return self._resident[positions]
        return torch.from_numpy(self._host[positions.numpy()]).to(self.device)

    def _evaluation_loader(self, part: pd.DataFrame) -> Loader:
        # Without gradients a GPU has room for far more; a CPU is fastest within its cache.
        batch_size = self.protocol.batch_size * (8 if self.device.type == "cuda" else 1)
        rows = self.cohort.positions(part) * self.versions
        return Loader(EvaluationBatches(rows, batch_size, *self._device_and_rank()), self.assemble)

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
