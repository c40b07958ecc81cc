"""Reads a cohort's files for a cache, which must get the content that its key stands for."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from pdlightning.console import printable
from pdlightning.data.index import Facts, forget
from pdlightning.inference.errors import InputError, UserError
from pdlightning.inference.io import Scan, read
from pdlightning.storage import digest


@dataclass(frozen=True, slots=True)
class Sample:
    """A row of a cohort: a file, and what it held when it was indexed."""

    path: str
    hash: str
    header: str

    @property
    def key(self) -> str:
        """The name for results that follow from its pixels and its header."""
        return f"{self.hash}-{digest(self.header)}" if self.header else self.hash

    def read(self, colour: bool = False) -> Scan | np.ndarray:
        """Decodes the file, or raises UserError if it no longer holds this sample."""
        try:
            in_colour = read(self.path, colour=True) if colour else None
            content = read(self.path)  # a sample's hash is that of its grey levels
        except InputError as error:
            raise UserError(f"{printable(self.path)}: {error}.") from None
        facts = Facts.of(content)
        if (facts.sample, facts.header) != (self.hash, self.header):
            forget(Path(self.path))
            raise UserError(
                f"{printable(self.path)} has changed since this command first read it. "
                "Start again once nothing writes to the data."
            )
        return content if in_colour is None else in_colour


def samples_of(table: pd.DataFrame) -> list[Sample]:
    """Returns the samples of a cohort's rows, in order."""
    return [Sample(*row) for row in table[["path", "sample", "header"]].to_numpy().tolist()]
