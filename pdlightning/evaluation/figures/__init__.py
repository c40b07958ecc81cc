"""Figures for a paper. They use matplotlib's `Figure` without pyplot, so they need no display."""

from pdlightning.evaluation.figures.panels import prediction_figures
from pdlightning.evaluation.figures.pictures import picture_grid
from pdlightning.evaluation.figures.style import save_figure, save_for_preview
from pdlightning.evaluation.figures.training import learning_curves

__all__ = ["learning_curves", "picture_grid", "prediction_figures", "save_figure", "save_for_preview"]
