"""The look that all figures share. Series differ in line or marker as well as in colour."""

import textwrap
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import IO, Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.transforms import Bbox
from PIL import Image, ImageOps

# Okabe and Ito's palette, which stays distinct under the common kinds of colour blindness.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
MARKERS = ("o", "^", "s", "D", "v", "P")
GUIDE: dict[str, Any] = {"color": "0.35", "linewidth": 0.9, "linestyle": ":", "zorder": 1.8}

_LINES = ("-", "--", "-.", (0, (1, 1)), (0, (5, 1, 1, 1, 1, 1)))
_LONGEST_NAME = 48
_PREVIEW_ASPECT = 2.0
_CHARACTERS_PER_INCH = 14
_MARGIN_PIXELS = 16


def new_figure(
    rows: int = 1, columns: int = 1, panel: tuple[float, float] = (4.2, 3.8), **sharing: Any
) -> tuple[Figure, list[Axes]]:
    """Returns a figure and its axes, row by row. `panel` is the size of each, in inches."""
    figure = Figure(
        figsize=(panel[0] * columns, panel[1] * rows), layout=ConstrainedLayoutEngine(hspace=0.06)
    )
    axes = list(figure.subplots(rows, columns, squeeze=False, **sharing).flat)
    for ax in axes:
        ax.spines[["top", "right"]].set_visible(False)
        ax.tick_params(labelsize=9)
    return figure, axes


def line_style(index: int) -> dict[str, Any]:
    """Returns the colour and line of the series with this index."""
    return {
        "color": COLOURS[index % len(COLOURS)],
        "linestyle": _LINES[index % len(_LINES)],
        "linewidth": 1.6,
    }


def point_style(index: int) -> dict[str, Any]:
    """Returns the colour and marker of the series with this index."""
    return {"color": COLOURS[index % len(COLOURS)], "marker": MARKERS[index % len(MARKERS)]}


def legend(ax: Axes, **options: Any) -> None:
    """Adds a legend in the shared style."""
    ax.legend(**{"fontsize": 8.5, "framealpha": 0.85, "edgecolor": "none"} | options)


def plain(name: object) -> str:
    """Shortens and escapes a user's name: in matplotlib `$` starts a formula and `_` hides a legend entry."""
    text = str(name)
    if len(text) > _LONGEST_NAME:
        text = f"{text[: _LONGEST_NAME // 2]}…{text[1 - _LONGEST_NAME // 2 :]}"
    return ("\N{ZERO WIDTH SPACE}" if text.startswith("_") else "") + text.replace("$", r"\$")


def save_figure(figure: Figure, path: Path | IO[bytes], dpi: int = 200, area: Bbox | None = None) -> None:
    """Writes a PNG on white, without matplotlib's version in its metadata. `area` is in inches."""
    quickly = {"compress_type": zlib.Z_RLE}  # on a chart's flat colours, 40% faster and at most 15% larger
    figure.savefig(
        path, dpi=dpi, facecolor="white", bbox_inches=area, metadata={"Software": None}, pil_kwargs=quickly
    )


def save_for_preview(figure: Figure, path: Path, caveats: Sequence[str]) -> None:
    """Writes a run's figure with its caveats under it, and with margins at its sides.

    MLflow's preview fits a picture to its pane's width only, which would hide a square one's lower axis.
    """
    width, height = figure.get_size_inches()
    if caveats:
        text = textwrap.fill(" · ".join(caveats).capitalize(), int(width * _CHARACTERS_PER_INCH))
        figure.supxlabel(text, fontsize=9, fontweight="bold", color=COLOURS[1])
    margin = max(0, height * _PREVIEW_ASPECT - width) / 2
    save_figure(figure, path, area=Bbox.from_extents(-margin, 0, width + margin, height))


def without_margins(image: Image.Image) -> Image.Image:
    """Returns a stored figure without the white at its sides."""
    picture = image.convert("RGB")
    left, _, right, _ = ImageOps.invert(picture).getbbox() or (0, 0, picture.width, 0)
    left, right = max(0, left - _MARGIN_PIXELS), min(picture.width, right + _MARGIN_PIXELS)
    return picture.crop((left, 0, right, picture.height))
