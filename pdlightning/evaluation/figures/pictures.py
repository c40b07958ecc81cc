"""Grids of pictures: inputs, Grad-CAM overlays, attention maps."""

import math
from collections.abc import Sequence

import numpy as np
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure

from pdlightning.evaluation.figures.style import new_figure, plain


def picture_grid(
    pictures: Sequence[np.ndarray], captions: Sequence[str], title: str, heat_legend: str | None = None
) -> Figure:
    """Lays out grey or RGB pictures, in uint8 or from 0 to 1. `heat_legend` labels a colour bar."""
    count = max(1, len(pictures))
    columns = min(count, max(4, math.ceil(math.sqrt(count))))
    figure, axes = new_figure(math.ceil(count / columns), columns, panel=(2.1, 2.35))
    figure.set_size_inches(
        max(4.2, figure.get_figwidth() + bool(heat_legend) * 0.8), figure.get_figheight() + 0.3
    )
    for ax in axes:
        ax.set_axis_off()
        ax.xaxis.set_visible(False)  # or the layout would still measure their ticks, which is slow
        ax.yaxis.set_visible(False)
    for ax, picture, caption in zip(axes, pictures, captions, strict=False):
        ax.imshow(picture, cmap="gray", vmin=0, vmax=255 if picture.dtype == np.uint8 else 1)
        ax.set_title("\n".join(map(plain, caption.splitlines())), fontsize=8.5, y=1)
    if heat_legend:
        figure.colorbar(ScalarMappable(Normalize(0, 1), "inferno"), ax=axes, shrink=0.7, label=heat_legend)
    figure.suptitle(title, fontsize=11, parse_math=False)
    return figure
