"""Figures across a study's rows: curves, confusion matrices and stored pictures."""

import math
from collections.abc import Callable, Iterator
from functools import cache

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pdlightning.evaluation.figures import panels, training
from pdlightning.evaluation.figures.style import new_figure, plain
from pdlightning.evaluation.predictions import probabilities_of
from pdlightning.reports.groups import Group
from pdlightning.reports.parts import FigureImage
from pdlightning.reports.plan import Position, label_of
from pdlightning.reports.rows import ResultRow
from pdlightning.reports.run import USUAL_FIGURES
from pdlightning.tracking.stored_run import StoredRun

MOST_PANELS = 32

_COLUMNS = 4
_PAGE_PIXELS = 2160  # of stored pictures side by side, less the gaps
_CURVES_IN_A_PANEL = 6
_STORED = {name: USUAL_FIGURES[name] for name in ("umap", "gradcam", "attention")}


def across_rows(group: Group) -> Iterator[FigureImage]:
    """Yields the figures that put rows side by side: ROC and learning curves, confusion and calibration."""
    rows = group.results[:MOST_PANELS]
    history = cache(lambda row: _history(_one_fit(row)))
    trained = [row for row in rows if not history(row).empty]
    probable = [row for row in rows if probabilities_of(row.predictions, row.classes) is not None]
    pooled = " Seeds and repeats are pooled." * any(row.summary.repeats > 1 for row in rows)
    several_fits = any(row.summary.repeats > 1 or row.first.children for row in rows)
    first = " From each row's first seed and fold." * several_fits

    def of_predictions(draw: panels.Panel) -> Callable[[Axes, ResultRow], None]:
        return lambda ax, row: draw(ax, row.predictions, row.classes)

    def add_roc(ax: Axes, row: ResultRow, name: str, index: int) -> None:
        panels.add_roc_curve(ax, row.predictions, row.classes[-1], name, index)

    def add_validation(ax: Axes, row: ResultRow, name: str, index: int) -> None:
        training.add_curve(ax, history(row)["val/accuracy"], plain(name), index)

    def draw_learning(ax: Axes, row: ResultRow) -> None:
        best = _one_fit(row).record.metrics.get("best_epoch")
        training.draw_learning(ax, history(row), "accuracy", None if best is None else int(best))

    if probable:
        caption = (
            f"ROC curves for {rows[0].classes[-1]}, on test data."
            + " Means over seeds and repeats." * bool(pooled)
        )
        yield FigureImage.of(_overlaid(group, probable, add_roc, panels.finish_roc), caption)
    if trained:
        figure = _overlaid(
            group, trained, add_validation, lambda ax: training.finish_epochs(ax, "Validation accuracy")
        )
        yield FigureImage.of(figure, f"Validation accuracy by epoch.{first}")
        yield FigureImage.of(_tiled(group, trained, draw_learning, sharey=True), f"Learning curves.{first}")
    for caption, shown, draw in (
        ("Confusion matrices of test data, with each true class's shares.", rows, panels.draw_confusion),
        ("Reliability diagrams of test data, before any calibration.", probable, panels.draw_reliability),
        ("Confidence of right and wrong test answers.", probable, panels.draw_confidence),
    ):
        if shown:
            yield FigureImage.of(_tiled(group, shown, of_predictions(draw)), caption + pooled)


def galleries(group: Group) -> dict[str, list[FigureImage]]:
    """Returns, by title, the figures that need a network's weights, as each row's first run stored them."""
    found: dict[str, list[FigureImage]] = {title: [] for title in _STORED.values()}
    in_a_line = min(_COLUMNS, len(group.factorial.backbones)) if group.factorial else 3
    for rows in group.by_protocol().values():
        for row in (row for row in rows if row in group.results[:MOST_PANELS]):
            for file in _one_fit(row).files("figures", ".png"):
                if file.stem in _STORED:
                    widest = _PAGE_PIXELS // (in_a_line if file.stem == "umap" else 2)
                    found[_STORED[file.stem]].append(FigureImage.stored(file, group.label(row), widest))
    return {title: pictures for title, pictures in found.items() if pictures}


def panel_grid(count: int, panel: tuple[float, float], **sharing: bool) -> tuple[Figure, list[Axes]]:
    """Returns a figure with that many panels, at most three in a line."""
    figure, axes = new_figure(math.ceil(count / 3), min(3, count), panel=panel, **sharing)
    for ax in axes[count:]:
        ax.remove()
    return figure, axes[:count]


def _one_fit(row: ResultRow) -> StoredRun:
    """Returns the row's first run, or that run's first fold."""
    folds = row.first.children if row.first.type == "folds" else []
    return folds[0] if folds else row.first


def _history(run: StoredRun) -> pd.DataFrame:
    """Returns the accuracies by epoch; none for a classical method."""
    keys = ("train/accuracy", "val/accuracy") if "train/accuracy" in run.record.metrics else ()
    return pd.DataFrame({key: run.store.history(run.record.id, key) for key in keys}, dtype=float)


def _blocks(group: Group, rows: list[ResultRow], size: int) -> list[tuple[Position, list[ResultRow]]]:
    """The rows by protocol, cut into equal pieces of at most `size`."""
    blocks = []
    for protocol, members in group.by_protocol().items():
        if shown := [row for row in members if row in rows]:
            step = math.ceil(len(shown) / math.ceil(len(shown) / size))
            blocks += [(protocol, shown[start : start + step]) for start in range(0, len(shown), step)]
    return blocks


def _overlaid(
    group: Group,
    rows: list[ResultRow],
    add: Callable[[Axes, ResultRow, str, int], None],
    finish: Callable[[Axes], None],
) -> Figure:
    """A panel for each protocol, with a curve for each of its rows."""
    blocks = _blocks(group, rows, _CURVES_IN_A_PANEL)
    figure, axes = panel_grid(len(blocks), (5 if len(blocks) == 1 else 4, 3.8), sharey=True)
    for ax, (protocol, members) in zip(axes, blocks, strict=True):
        for index, row in enumerate(members):
            add(ax, row, group.label(row, protocol), index)
        finish(ax)
        ax.set_title(plain(label_of(protocol)), fontsize=10)
    return figure


def _tiled(
    group: Group, rows: list[ResultRow], draw: Callable[[Axes, ResultRow], None], **sharing: bool
) -> Figure:
    """A panel for each row, with each protocol on a line of its own."""
    blocks = _blocks(group, rows, _COLUMNS + bool(group.factorial))
    columns = max(len(members) for _, members in blocks)
    figure, axes = new_figure(len(blocks), columns, panel=(3.1, 2.9), **sharing)
    for line, (_, members) in zip(np.array(axes, dtype=object).reshape(-1, columns), blocks, strict=True):
        for ax, row in zip(line, members, strict=False):
            draw(ax, row)
            ax.set_title(plain(group.label(row)), fontsize=9.5, y=1)
            ax.xaxis.label.set_fontsize(9)
            ax.yaxis.label.set_fontsize(9)
        for ax in line[len(members) :]:
            ax.remove()
    return figure
