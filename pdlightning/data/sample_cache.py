"""Results that are cached for each sample. A new file's are computed while the index has it decoded."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Protocol

import pandas as pd

from pdlightning.cache import Arrays, Cache
from pdlightning.data.index import Facts, OnDecoded
from pdlightning.data.samples import Sample, samples_of
from pdlightning.inference.io import Decoded
from pdlightning.parallel import map_on_cores


class SampleCache(Protocol):
    """A cache that can be filled one sample at a time, in any thread or process."""

    @property
    def cache(self) -> Cache:
        """Where its results are kept."""

    def fill(self, sample: Sample) -> None:
        """Computes and keeps a sample's result."""


@dataclass(frozen=True)
class SampleArrays:
    """A SampleCache of named arrays. `compute` must be picklable."""

    cache: Cache
    compute: Callable[[Sample], Arrays]

    def fill(self, sample: Sample) -> None:
        """Computes a sample's arrays if they are missing, unless another process is at it."""
        self.cache.fill(sample.key, partial(self.compute, sample))

    def of(self, sample: Sample) -> Arrays:
        """Returns a sample's arrays."""
        return self.cache.arrays(sample.key, partial(self.compute, sample))

    def of_all(self, table: pd.DataFrame, description: str) -> Iterator[Arrays]:
        """Yields each row's arrays, after computing the missing ones on all cores."""
        samples = samples_of(table)
        missing = [sample for sample in samples if not self.cache.has_arrays(sample.key)]
        for _ in map_on_cores(self.fill, missing, description):
            pass
        return map(self.of, samples)


def filling(caches: Iterable[SampleCache]) -> OnDecoded:
    """Returns the function with which the index fills these caches."""
    return partial(_fill, list({one.cache.folder: one for one in caches}.values()))


def _fill(caches: Sequence[SampleCache], path: Path, facts: Facts, decoded: Decoded) -> None:
    for cache in caches:
        # The cohort may not need this file. If it does, the same error comes again, and is reported then.
        with suppress(Exception):
            cache.fill(Sample(str(path), facts.sample, facts.header, decoded))
