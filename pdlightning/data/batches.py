"""Which samples each rank sees in each step. All of it follows from the seed and the epoch."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor


class BatchIndices(NamedTuple):
    """A batch before its pixels are gathered."""

    rows: Tensor
    params: Tensor | None = None
    weight: float = 1.0  # makes the ranks' mean gradient that of the whole batch, where their shares differ


class _Pair(NamedTuple):
    images: Tensor
    labels: Tensor


class Batch(_Pair):
    """`(images, labels)`. Under DDP, its attributes let each sample count once and equally."""

    rows: Tensor | None = None
    weight: float = 1.0

    def to(self, device: torch.device) -> "Batch":
        """Returns the batch on a device. Lightning's own move would drop the attributes."""
        moved = Batch(self.images.to(device), self.labels.to(device))
        moved.rows, moved.weight = None if self.rows is None else self.rows.to(device), self.weight
        return moved


class EpochCounter:
    """Numbers the passes over the training data. Lightning sets it, as it does a sampler's epoch."""

    def __init__(self) -> None:
        self._next = 0

    def set_epoch(self, epoch: int) -> None:
        """Sets the number of the next pass."""
        self._next = epoch

    def __call__(self) -> int:
        """Returns the number of the pass that begins."""
        self._next += 1
        return self._next - 1


@dataclass
class TrainingBatches:
    """One rank's share of an epoch's shuffled batches."""

    rows: np.ndarray
    augment: Callable[[np.random.Generator], np.ndarray] | None  # gives each row's parameters
    batch_size: int  # over all ranks
    seed: int
    epoch: Callable[[], int]
    device: torch.device
    rank: int = 0
    ranks: int = 1
    weights: np.ndarray | None = None  # how often each row comes in an epoch, on average. Their mean is 1

    def bounds(self) -> list[tuple[int, int]]:
        """Returns the start and stop of each batch."""
        starts = list(range(0, len(self.rows), self.batch_size))
        # Batch norm needs two samples, and each rank one: a smaller rest joins the batch before it.
        if len(starts) > 1 and len(self.rows) - starts[-1] < max(2, self.ranks):
            starts.pop()
        return list(pairwise([*starts, len(self.rows)]))

    def __len__(self) -> int:
        return len(self.bounds())

    def __iter__(self) -> Iterator[BatchIndices]:
        generator = np.random.default_rng([self.seed, self.epoch()])
        shuffled = generator.permutation(len(self.rows))
        if self.weights is not None:
            # Evenly spaced draws, so that each row comes as often as its weight, rounded up or down.
            draws = generator.permutation(len(self.rows)) + generator.random()
            shuffled = shuffled[self.weights[shuffled].cumsum()[:-1].searchsorted(draws)]
        # One copy to the device for the whole epoch.
        rows = torch.from_numpy(self.rows[shuffled]).to(self.device)
        params = torch.from_numpy(self.augment(generator)[shuffled]).to(self.device) if self.augment else None
        for start, stop in self.bounds():
            share = slice(start + self.rank, stop, self.ranks)
            weight = len(rows[share]) * self.ranks / (stop - start)
            yield BatchIndices(rows[share], None if params is None else params[share], weight)


@dataclass
class EvaluationBatches:
    """One rank's share of the validation or test rows, in order and without augmentation."""

    rows: np.ndarray
    batch_size: int
    device: torch.device
    rank: int = 0
    ranks: int = 1

    def __post_init__(self) -> None:
        # Ranks must take equal steps. The metrics drop the repeats that this adds.
        padded = np.resize(self.rows, -(-len(self.rows) // self.ranks) * self.ranks)
        self._batches = (
            torch.from_numpy(padded[self.rank :: self.ranks]).to(self.device).split(self.batch_size)
        )

    def __len__(self) -> int:
        return len(self._batches)

    def __iter__(self) -> Iterator[BatchIndices]:
        return map(BatchIndices, self._batches)


@dataclass(eq=False)
class Loader:
    """Yields `(images, labels)` as a DataLoader does, but builds each batch at once on its device."""

    indices: TrainingBatches | EvaluationBatches
    assemble: Callable[[BatchIndices], Any]

    def __len__(self) -> int:
        return len(self.indices)

    def __iter__(self) -> Iterator[Any]:
        # A generator: Lightning asks for the first epoch's iterator before it sets the epoch.
        for indices in self.indices:
            yield self.assemble(indices)


@dataclass(eq=False)
class TrainingLoader(Loader):
    """A Loader whose order depends on the epoch."""

    sampler: EpochCounter  # the name under which Lightning looks for `set_epoch`
