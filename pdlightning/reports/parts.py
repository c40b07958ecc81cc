"""What a report is made of. All text in these is plain: each output format escapes it."""

import io
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import pandas as pd
from matplotlib.figure import Figure
from PIL import Image

from pdlightning.evaluation.figures import save_figure
from pdlightning.evaluation.figures.style import without_margins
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
    names: int = 1  # how many of its first columns name a row; on the page they stay in view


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
        with Image.open(file) as stored:
            image = without_margins(stored)
        inches = min(image.width, widest) / _STORED_DPI
        image.thumbnail((widest, 4 * widest))
        return cls(caption, _webp(image, lossless=False), inches)


@dataclass(frozen=True)
class OverviewLine:
    """One row of an Overview."""

    label: str
    estimates: list[Estimate]
    baselines: list[float | None]  # what guessing gives
    caveats: list[str]
    is_control: bool
    is_headline: bool


@dataclass(frozen=True)
class Overview:
    """A chart of estimates with their intervals, on a scale from `lowest` to 1."""

    caption: str
    metrics: list[str]  # their titles
    lines: list[OverviewLine]
    lowest: float
    caveats: tuple[str, ...]  # of every line

    def at(self, value: float) -> str:
        """Returns a value's place on the scale, as a CSS percentage."""
        return f"{100 * (value - self.lowest) / (1 - self.lowest):.1f}%"


@dataclass(frozen=True)
class Section:
    """A heading of the page, with its text, tables and figures."""

    heading: str
    note: str = ""
    tables: list[Table] = field(default_factory=list)
    figures: list[FigureImage] = field(default_factory=list)
    warning: str = ""  # also repeated at the top of the page
    folded: bool = False  # for reference: closed until the reader opens it
    overviews: list[Overview] = field(default_factory=list)

    @property
    def is_empty(self) -> bool:
        """Whether it has nothing but its heading."""
        return not (self.tables or self.figures or self.overviews or self.note or self.warning)


def _webp(image: Image.Image, lossless: bool) -> bytes:
    encoded = io.BytesIO()
    image.convert("RGB").save(encoded, "WEBP", lossless=lossless, quality=25 if lossless else 90, method=1)
    return encoded.getvalue()
