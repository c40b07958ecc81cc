"""Figures of a predictions table. Each `draw_` function fills one axes, so reports can lay out many."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from pdlightning.evaluation.bootstrap import estimates
from pdlightning.evaluation.figures.style import COLOURS, GUIDE, legend, line_style, new_figure, plain
from pdlightning.evaluation.intervals import effective_size, wilson
from pdlightning.evaluation.metrics import BINS, confidence_bins, confusion_matrix, ratio
from pdlightning.evaluation.predictions import ScoredRows, is_correct, labels_of, output_of, probabilities_of

Panel = Callable[[Axes, pd.DataFrame, Sequence[str]], None]


def prediction_figures(
    table: pd.DataFrame, classes: Sequence[str], part: str = "Test set"
) -> dict[str, Callable[[], Figure]]:
    """Returns the figures that this table allows, by name, not yet drawn. `part` names its set."""
    panels: dict[str, tuple[Panel, str]] = {"confusion_matrix": (draw_confusion, "Confusion matrix")}
    if probabilities_of(table, classes) is not None:
        if table["label"].nunique() > 1:
            panels["roc"] = (draw_roc, "ROC curve")
        panels["reliability"] = (draw_reliability, "Reliability diagram")
        panels["confidence"] = (draw_confidence, "Confidence of right and wrong answers")
    return {
        name: partial(_one_panel, draw, title, part, table, classes) for name, (draw, title) in panels.items()
    }


def _one_panel(draw: Panel, title: str, part: str, table: pd.DataFrame, classes: Sequence[str]) -> Figure:
    figure, (ax,) = new_figure(panel=(4.4, 4.2))
    draw(ax, table, classes)
    repeats = table["repeat"].nunique()
    pooled = f", {repeats} repeats pooled" if repeats > 1 else ""
    counts = f"{part}: {table['sample'].nunique()} samples, {table['subject'].nunique()} subjects{pooled}"
    ax.set_title(title, fontsize=11, pad=19, y=1)
    ax.annotate(counts, (0.5, 1), (0, 6), "axes fraction", "offset points", ha="center", fontsize=9)
    return figure


def draw_roc(ax: Axes, table: pd.DataFrame, classes: Sequence[str]) -> None:
    """Draws the positive class's ROC curve or, with more than two classes, each one's against the rest."""
    present = [name for name in classes if (table["label"] == name).any()]
    for index, name in enumerate(classes[1:] if len(classes) == 2 else present):
        add_roc_curve(ax, table, name, name if len(classes) == 2 else f"{name} vs rest", index)
    finish_roc(ax)


def add_roc_curve(ax: Axes, table: pd.DataFrame, positive_class: str, name: str, index: int) -> None:
    """Adds one class's ROC curve: with repeats their mean, whose area is the tables' mean AUROC."""
    curves = [
        _roc_points((rows["label"] == positive_class).to_numpy(), rows[f"p_{positive_class}"].to_numpy())
        for _, rows in table.groupby("repeat")
        if (rows["label"] == positive_class).nunique() == 2
    ]
    if not curves:
        return
    area = np.mean([np.trapezoid(tpr, fpr) for fpr, tpr in curves])
    fpr, tpr = curves[0]
    if len(curves) > 1:
        fpr = np.linspace(0, 1, 501)
        tpr = np.mean([np.interp(fpr, *curve) for curve in curves], axis=0)
    ax.plot(np.r_[0, fpr], np.r_[0, tpr], label=f"{plain(name)} (AUROC {area:.3f})", **line_style(index))


def finish_roc(ax: Axes) -> None:
    """Adds the diagonal, the axis labels and the legend to a ROC plot."""
    _unit_square(ax, "1 − specificity", "Sensitivity")
    if ax.get_legend_handles_labels()[0]:
        legend(ax, loc="lower right")


def draw_confusion(ax: Axes, table: pd.DataFrame, classes: Sequence[str]) -> None:
    """Draws the confusion matrix, with counts and each true class's percentages."""
    counts = confusion_matrix(labels_of(table, classes), output_of(table, classes).predicted, len(classes))
    shares = ratio(counts, counts.sum(axis=1, keepdims=True))
    ax.imshow(np.nan_to_num(shares), cmap="Blues", vmin=0, vmax=1)
    for (row, column), share in np.ndenumerate(shares):
        text = f"{counts[row, column]}" + ("" if np.isnan(share) else f"\n{share:.0%}")
        ax.text(column, row, text, ha="center", va="center", color="white" if share > 0.6 else "black")
    names = [plain(name) for name in classes]
    crowded = max(map(len, names)) * len(names) > 30
    ax.set_xticks(
        range(len(names)), names, rotation=30 if crowded else 0, ha="right" if crowded else "center"
    )
    ax.set_yticks(range(len(names)), names, rotation=0 if crowded else 90, va="center")
    ax.set(xlabel="Predicted class", ylabel="True class")
    ax.spines[:].set_visible(False)
    ax.tick_params(length=0)


def draw_reliability(ax: Axes, table: pd.DataFrame, classes: Sequence[str]) -> None:
    """Draws accuracy against confidence in each bin, with 95% intervals and the ECE."""
    probabilities = table[[f"p_{name}" for name in classes]].to_numpy()
    confidence, right = probabilities.max(axis=1), probabilities.argmax(axis=1) == labels_of(table, classes)
    bins = confidence_bins(confidence)
    groups = [bins == each for each in np.unique(bins)]
    x, y = (np.array([values[group].mean() for group in groups]) for values in (confidence, right))
    ends = np.array([wilson(right[g].mean(), effective_size(table[g], right[g])) for g in groups])
    ax.errorbar(x, y, np.abs(ends.T - y), marker="o", markersize=4.5, elinewidth=0.8, **line_style(0))
    for index, count in zip(*np.unique(bins, return_counts=True), strict=True):
        ax.text((index + 0.5) / BINS, 1.05, str(count), ha="center", fontsize=7)
    ax.text(0.01, 1.05, "Answers:", fontsize=7)
    ece = estimates(ScoredRows.of(table, classes))["ece"]
    ax.text(0.01, 0.96, f"ECE {ece:.3f}\nBars: 95%\nintervals", va="top", fontsize=8.5)
    _unit_square(ax, "Confidence in the predicted class", "Accuracy")
    ax.set_ylim(top=1.11)


def draw_confidence(ax: Axes, table: pd.DataFrame, classes: Sequence[str]) -> None:
    """Draws a histogram of the confidence of right and wrong predictions.

    With two classes it shows p(positive), as in the DaT-SPECT paper, and with more the largest probability.
    """
    probabilities = table[[f"p_{name}" for name in classes]].to_numpy()
    values = probabilities[:, 1] if len(classes) == 2 else probabilities.max(axis=1)
    right = is_correct(table)
    edges = np.linspace(0, 1, 21).tolist()
    *_, bars = ax.hist(
        [values[~right], values[right]],
        edges,
        stacked=True,
        color=[COLOURS[1], COLOURS[0]],
        edgecolor="white",
        linewidth=0.4,
        label=[f"Wrong ({(~right).sum()})", f"Right ({right.sum()})"],
    )
    for bar in bars[0]:  # type: ignore[index, union-attr]
        bar.set_hatch("////")
    subject = (
        f"Probability of {plain(classes[1])}" if len(classes) == 2 else "Confidence in the predicted class"
    )
    ax.set(xlabel=subject, ylabel="Answers", xlim=(0, 1), ylim=(0, ax.get_ylim()[1] * 1.15))
    ax.yaxis.set_major_locator(MaxNLocator(integer=True))
    legend(ax, loc="upper center", ncols=2, columnspacing=1, reverse=True)


def _roc_points(positive: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    rank = np.unique(-scores, return_inverse=True)[1]
    fpr, tpr = (np.r_[0, np.bincount(rank, side).cumsum()] / side.sum() for side in (~positive, positive))
    return fpr, tpr


def _unit_square(ax: Axes, xlabel: str, ylabel: str) -> None:
    ax.plot([0, 1], [0, 1], **GUIDE)
    ax.set(xlabel=xlabel, ylabel=ylabel, xlim=(-0.02, 1.03), ylim=(-0.02, 1.03))
