"""Which samples each rank sees in each step. All of it follows from the seed and the epoch."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor


class BatchIndices(NamedTuple):
    """A batch before its pixels are gathered."""

    rows: Tensor
    params: Tensor | None = None
    weight: float = 1.0  # makes the ranks' mean gradient that of the whole batch, where their shares differ


class Batch(NamedTuple):
    """Augmented inputs on the device, with their labels, row numbers and loss weight."""

    inputs: Tensor
    labels: Tensor
    rows: Tensor
    weight: float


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
