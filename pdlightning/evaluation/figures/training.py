"""Learning curves."""

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from pdlightning.evaluation.figures.style import GUIDE, legend, line_style, new_figure
from pdlightning.evaluation.summary import TITLES

_SIDES = {"train": "Training", "val": "Validation"}


def learning_curves(history: pd.DataFrame, best_epoch: int | None) -> Figure:
    """Plots loss and accuracy. `history` has a row per epoch, and columns such as train/loss."""
    figure, axes = new_figure(1, 2, panel=(4.2, 3.4))
    for ax, metric in zip(axes, ("loss", "accuracy"), strict=True):
        draw_learning(ax, history, metric, best_epoch)
    figure.suptitle("Learning curves", fontsize=11)
    return figure


def draw_learning(ax: Axes, history: pd.DataFrame, metric: str, best_epoch: int | None) -> None:
    """Draws one metric's training and validation curves, and marks the best epoch."""
    for index, (side, name) in enumerate(_SIDES.items()):
        if f"{side}/{metric}" in history:
            add_curve(ax, history[f"{side}/{metric}"], name, index)
    if best_epoch is not None:
        ax.axvline(best_epoch, label=f"Kept: epoch {best_epoch}", **GUIDE)
    losses = history.filter(like="/loss").stack().dropna()
    if metric == "loss" and len(losses) and 0 < 30 * losses.min() < losses.max():
        ax.set_yscale("log")  # one early spike would flatten all the rest
    finish_epochs(ax, TITLES[metric])


def add_curve(ax: Axes, values: pd.Series, label: str, index: int) -> None:
    """Adds a line of values by epoch, with markers if there are few."""
    values = values.dropna().sort_index()
    look = line_style(index) | ({"marker": "o", "markersize": 3} if len(values) <= 20 else {"linewidth": 1.1})
    ax.plot(values.index, values.to_numpy(), label=label, **look)


def finish_epochs(ax: Axes, ylabel: str) -> None:
    """Adds the axis labels, the grid and the legend to a plot by epoch."""
    ax.set(xlabel="Epoch", ylabel=ylabel)
    ax.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
    ax.grid(axis="y", color="0.92")
    if ax.get_legend_handles_labels()[0]:
        legend(ax)
