"""Reads a cohort's files for a cache, which must get the content that its key stands for."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd

from pdlightning.console import printable
from pdlightning.data.index import Facts, forget
from pdlightning.inference.errors import InputError, UserError
from pdlightning.inference.io import Decoded, Scan, decode
from pdlightning.storage import digest


@dataclass(frozen=True, slots=True)
class Sample:
    """A row of a cohort: a file, and what it held when it was indexed."""

    path: str
    hash: str
    header: str
    decoded: Decoded | None = field(default=None, repr=False, compare=False)  # while the index has it open

    @property
    def key(self) -> str:
        """The name for results that follow from its pixels and its header."""
        return f"{self.hash}-{digest(self.header)}" if self.header else self.hash

    @property
    def is_scan(self) -> bool:
        """Whether it is a volume or a time series. An image has no header."""
        return bool(self.header)

    def read(self) -> Scan | np.ndarray:
        """Returns the file's scan, or its image in grey."""
        return self.decode().content

    def decode(self) -> Decoded:
        """Decodes the file, or raises UserError if it no longer holds this sample."""
        if self.decoded:
            return self.decoded
        try:
            decoded = decode(self.path)
        except InputError as error:
            raise UserError(f"{printable(self.path)}: {error}.") from None
        facts = Facts.of(decoded.content)
        if (facts.sample, facts.header) != (self.hash, self.header):
            forget(Path(self.path))
            raise UserError(
                f"{printable(self.path)} has changed since this command first read it. "
                "Start again once nothing writes to the data."
            )
        return decoded


def samples_of(table: pd.DataFrame) -> list[Sample]:
    """Returns the samples of a cohort's rows, in order."""
    return [Sample(*row) for row in table[["path", "sample", "header"]].to_numpy().tolist()]
