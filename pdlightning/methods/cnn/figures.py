"""A trained network's figures: learning curves, Grad-CAM, attention and UMAP."""

from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from torch import Tensor

from pdlightning.config.experiment import Experiment
from pdlightning.evaluation import figures
from pdlightning.evaluation.embedding import umap_figure
from pdlightning.inference.cnn.gradcam import attention_map, grad_cam, overlay
from pdlightning.inference.cnn.networks import Network
from pdlightning.inference.cnn.predictor import NetworkPredictor
from pdlightning.methods.base import FoldResult
from pdlightning.methods.cnn.fitting import NetworkFit

_EXAMPLES = 8


def network_figures(
    experiment: Experiment, result: FoldResult[NetworkFit]
) -> dict[str, Callable[[], Figure]]:
    """Returns the figures by name, not yet drawn. They show the test set if it was scored."""
    fit = result.fit
    curves = partial(figures.learning_curves, fit.history, fit.best_epoch)
    found: dict[str, Callable[[], Figure]] = {"learning_curves": curves}
    if not isinstance(fit.predictor, NetworkPredictor):  # the others need to know the network's layers
        return found
    heat_figure = partial(_heat_figure, fit, result.val if result.test is None else result.test)
    part = "validation set" if result.test is None else "test set"
    found["gradcam"] = partial(heat_figure, grad_cam, f"Grad-CAM, {part}", "Evidence for the answer")
    if experiment.model.head == "drawings" and experiment.model.attention:
        found["attention"] = partial(heat_figure, attention_map, f"Spatial attention, {part}", "Attention")
    if experiment.outputs.umap:
        held_out = pd.concat([result.val, result.test]).drop_duplicates("sample")
        features = np.stack([fit.embeddings[sample] for sample in held_out["sample"]])
        parts = "Validation set" if result.test is None else "Validation and test sets"
        found["umap"] = partial(_umap, features, list(held_out["label"]), fit.predictor.classes, parts)
    return found


def _umap(features: np.ndarray, labels: list[str], classes: list[str], parts: str) -> Figure:
    figure = umap_figure(features, labels, classes)
    figure.suptitle(f"{figure.get_suptitle()}\n{parts}", fontsize=11)
    return figure


def _heat_figure(
    fit: NetworkFit,
    predictions: pd.DataFrame,
    heat: Callable[[Network, Tensor], Tensor],
    title: str,
    legend: str,
) -> Figure:
    assert isinstance(fit.predictor, NetworkPredictor)
    # The first of each class, right or wrong: picking good ones would flatter the model.
    classes = fit.predictor.classes
    each = max(1, _EXAMPLES // len(classes))
    rows = pd.concat([predictions[predictions["label"] == name].head(each) for name in classes])
    images = fit.predictor.as_images(fit.images(rows))
    captions = [
        f"{row['label']}\nanswer: {row['prediction']} ({row['p_' + row['prediction']]:.2f})"
        for row in rows.to_dict("records")
    ]
    pictures = overlay(images, heat(fit.predictor.network, images))
    return figures.picture_grid(list(pictures), captions, title, legend)
