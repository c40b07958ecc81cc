"""A census run's figures: slice relevance, and a slice before and after the transform."""

from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from pdlightning.evaluation.figures.style import (
    new_figure,
)
from pdlightning.inference.census.features import Recipe
from pdlightning.inference.census.transform import WINDOWS, Frames
from pdlightning.methods.census.slice_figures import relevance_figure


def census_figures(
    relevance: pd.DataFrame, recipe: Recipe, voxels: np.ndarray
) -> dict[str, Callable[[], Figure]]:
    """Returns the figures by name, not yet drawn. `voxels` is one training series."""
    number = int(relevance["slice"][relevance["score"].idxmax()])
    frame = recipe.frames_of(voxels, number - 1)[0].copy()  # so that the series can be freed
    return {
        "slice_relevance": partial(relevance_figure, relevance),
        "census_transform": partial(transform_figure, frame, number, recipe.transform),
    }


def transform_figure(frame: np.ndarray, number: int, transform: str) -> Figure:
    """Draws one frame of slice `number`, and its codes for three sizes of window."""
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
