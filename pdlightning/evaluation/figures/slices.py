"""The fMRI paper's figures: slice relevance, and accuracy against the number of slices."""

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


def relevance_figure(relevance: pd.DataFrame) -> Figure:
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
    """Each curve is a summary for each number of slices."""
    figure, axes = new_figure(columns=2, sharey=True)
    counts = sorted({round(count) for points in curves.values() for count, _ in points})
    for ax, metric in zip(axes, ("accuracy", "balanced_accuracy"), strict=True):
        for index, (name, points) in enumerate(curves.items()):
            sizes, summaries = zip(*sorted(points, key=lambda point: point[0]), strict=True)
            # Side by side, so that the intervals don't hide each other.
            x = np.array(sizes) * 1.04 ** (index - (len(curves) - 1) / 2)
            style = line_style(index)
            y, marker = [one.metrics[metric] for one in summaries], MARKERS[index % len(MARKERS)]
            ax.plot(x, y, **style, marker=marker, markersize=4, label=plain(name))
            intervals = [one.intervals[metric] or (np.nan, np.nan) for one in summaries]
            ax.vlines(x, *zip(*intervals, strict=True), color=style["color"], linewidth=0.9)
        guess = summaries[0].majority if metric == "accuracy" else summaries[0].chance
        ax.axhline(guess, **GUIDE, label="Guessing")
        ax.set(xscale="log", xlabel="Slices", ylim=(0, 1.02), title=f"{TITLES[metric]}, with 95% intervals")
        ax.set_xticks(counts, map(str, counts))
        ax.minorticks_off()
    legend(axes[0], loc="lower right")
    return figure
