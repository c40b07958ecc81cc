"""The fMRI paper's figures: slice relevance, accuracy by slice count, and the transform of a slice."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from pdlightning.evaluation.figures.style import (
    COLOURS,
    GUIDE,
    MARKERS,
    legend,
    line_style,
    new_figure,
    plain,
)
from pdlightning.evaluation.summary import TITLES, Summary
from pdlightning.inference.census.transform import WINDOWS, Frames


def relevance_figure(relevance: pd.DataFrame) -> Figure:
    """Draws each slice's mRMR score and relevance, from tables/census/relevance.csv."""
    figure, (ax,) = new_figure(panel=(7.5, 3.4))
    kept = relevance["kept"] > 0.5  # in most splits
    for rows, colour, name in ((relevance[kept], COLOURS[0], "kept"), (relevance[~kept], "0.75", "left out")):
        if len(rows):
            ax.bar(rows["slice"], rows["score"], color=colour, label=f"mRMR score, {name}")
    ax.plot(
        relevance["slice"], relevance["relevance"], "^", color=COLOURS[1], markersize=4, label="Relevance"
    )
    ax.axhline(relevance["score"].mean(), **GUIDE, label="Mean score")
    ax.set(xlabel="Slice, from the feet", ylabel="Mutual information (bits)", title="Slice relevance")
    ax.set_xticks(relevance["slice"][:: 1 + len(relevance) // 26])
    legend(ax, loc="upper left", bbox_to_anchor=(1, 1))
    return figure


def count_figure(curves: Mapping[str, Sequence[tuple[float, Summary]]]) -> Figure:
    """Draws accuracy against the number of slices. The first curve's test set gives the baselines."""
    figure, axes = new_figure(columns=2, sharey=True)
    counts = sorted({count for points in curves.values() for count, _ in points})
    first = next(iter(curves.values()))[0][1]
    baselines = {
        "accuracy": ("Majority class", first.majority),
        "balanced_accuracy": ("Chance", first.chance),
    }
    for ax, (metric, (baseline, level)) in zip(axes, baselines.items(), strict=True):
        for index, (name, points) in enumerate(curves.items()):
            sizes, summaries = zip(*sorted(points, key=lambda point: point[0]), strict=True)
            # Side by side, so that the intervals don't hide each other.
            x = np.searchsorted(counts, sizes) + 0.1 * (index - (len(curves) - 1) / 2)
            y, style = [one.metrics[metric] for one in summaries], line_style(index)
            ax.plot(x, y, **style, marker=MARKERS[index % len(MARKERS)], markersize=4, label=plain(name))
            intervals = [one.intervals[metric] or (np.nan, np.nan) for one in summaries]
            ax.vlines(x, *zip(*intervals, strict=True), color=style["color"], linewidth=0.9)
        ax.axhline(level, **GUIDE, label=baseline)
        ax.set(xlabel="Slices", ylim=(0, 1.02), title=f"Test {TITLES[metric].lower()}, with 95% intervals")
        ax.set_xticks(range(len(counts)), [f"{count:.3g}" for count in counts])
        legend(ax, loc="lower right")
    return figure


def transform_figure(frame: np.ndarray, number: int, transform: str, unit: float | None = None) -> Figure:
    """Draws one frame of slice `number`, and its codes for three sizes of window."""
    padded = Frames(frame[None], unit)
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
