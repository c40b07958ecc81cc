"""What a report is made of. All text in these is plain: each output format escapes it."""

import io
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import pandas as pd
from matplotlib.figure import Figure
from PIL import Image

from pdlightning.evaluation.figures import save_figure
from pdlightning.evaluation.intervals import Interval
from pdlightning.evaluation.summary import Summary

_DPI = 160
_STORED_DPI = 200


@dataclass(frozen=True)
class Estimate:
    """A table cell: a value with its 95% interval. In CSV it becomes three numeric columns."""

    value: float
    interval: Interval | None

    @classmethod
    def of(cls, summary: Summary, metric: str) -> Self:
        """Returns one metric of a summary."""
        return cls(summary.metrics[metric], summary.intervals[metric])


@dataclass(frozen=True)
class Table:
    """A table of text, numbers, Estimates or None. Columns named `p` or `p (...)` hold p-values."""

    title: str  # also gives the names of its files
    frame: pd.DataFrame
    note: str = ""
    caveats: tuple[str, ...] = ()  # of every row; the report adds those that all its runs share
    quoted: tuple[int, ...] = ()  # the positions of rows that give a paper's figures
    brief: tuple[str, ...] = ()  # columns that readers get in the note, if all our rows agree on them


@dataclass(frozen=True)
class FigureImage:
    """A figure as the page embeds it."""

    caption: str
    image: bytes  # lossless WebP for charts, which is half the size of PNG
    inches: float  # its natural width

    @classmethod
    def of(cls, figure: Figure, caption: str) -> Self:
        """Renders a matplotlib figure."""
        png = io.BytesIO()
        save_figure(figure, png, _DPI)
        return cls(caption, _webp(Image.open(png), lossless=True), figure.get_figwidth())

    @classmethod
    def stored(cls, file: Path, caption: str, widest: int = 1600) -> Self:
        """Decodes a run's PNG and encodes it again, so that only pixels reach the page."""
        with Image.open(file, formats=["PNG"]) as image:
            inches = min(image.width, widest) / _STORED_DPI
            image.thumbnail((widest, 4 * widest))
            return cls(caption, _webp(image, lossless=False), inches)


@dataclass(frozen=True)
class Section:
    """A heading of the page, with its text, tables and figures."""

    heading: str
    note: str = ""
    tables: list[Table] = field(default_factory=list)
    figures: list[FigureImage] = field(default_factory=list)
    warning: str = ""  # also repeated at the top of the page
    folded: bool = False  # for reference: closed until the reader opens it


def _webp(image: Image.Image, lossless: bool) -> bytes:
    encoded = io.BytesIO()
    image.convert("RGB").save(encoded, "WEBP", lossless=lossless, quality=25 if lossless else 90, method=1)
    return encoded.getvalue()
