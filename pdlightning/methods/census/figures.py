"""A slice before and after the transform."""

import numpy as np
from matplotlib.figure import Figure

from pdlightning.evaluation.figures.style import (
    new_figure,
)
from pdlightning.inference.census.transform import WINDOWS, Frames


def transform_figure(frame: np.ndarray, number: int, transform: str) -> Figure:
    """One frame of slice `number`, and its codes for the smallest, the middle and the largest window."""
    padded = Frames(frame[None])
    pictures = {f"Slice {number}": frame}
    for rows, columns in WINDOWS[::3]:
        pictures[f"{rows}×{columns} window"] = padded.codes((rows, columns), transform)[0]
    figure, axes = new_figure(columns=len(pictures), panel=(2.3, 2.7))
    for ax, (title, picture) in zip(axes, pictures.items(), strict=True):
        ax.imshow(picture, cmap="gray", interpolation="nearest")
        ax.set_title(title, fontsize=10)
        ax.set_axis_off()
    figure.suptitle(f"Before and after the {transform} census transform")
    return figure
