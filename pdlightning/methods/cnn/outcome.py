"""Scores a trained network's best epoch, and prepares its figures."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from torch import Tensor

from pdlightning.config.experiment import Experiment
from pdlightning.data.datamodule import ImageDataModule
from pdlightning.evaluation.predictions import make_predictions
from pdlightning.inference.cnn.gradcam import attention_map, grad_cam, overlay
from pdlightning.inference.cnn.networks import Network
from pdlightning.inference.cnn.predictor import NetworkPredictor
from pdlightning.methods.outcome import Outcome

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_EXAMPLES = 8


def network_outcome(
    experiment: Experiment,
    data: ImageDataModule,
    predictor: NetworkPredictor,
    history: pd.DataFrame,
    best_epoch: int,
) -> Outcome:
    fold, as_published = data.fold, experiment.split.as_published

    def scored(rows: pd.DataFrame) -> tuple[pd.DataFrame, np.ndarray]:
        answers, features = predictor.predict_and_embed([data.images[at] for at in data.positions(rows)])
        return make_predictions(rows, data.classes, answers, fold.repeat, fold.fold), features

    val = scored(fold.val)
    test = None if not experiment.outputs.test else val if as_published else scored(fold.test)
    chosen_on = "the test set, as in the paper" if as_published else "the validation subjects"
    outcome = Outcome(
        predictor,
        test[0] if test else None,
        val[0],
        f"{experiment.model.backbone}, trained {len(history)} epochs under the {experiment.protocol.base} "
        f"protocol. Epoch {best_epoch}, counted from 0, was chosen by its {experiment.protocol.select_by} "
        f"on {chosen_on}.",
        metrics={"best_epoch": best_epoch},
    )
    if experiment.outputs.figures:
        from pdlightning.evaluation.figures import learning_curves

        shown = partial(_heat_figure, data, predictor, (test or val)[0])
        outcome.figures["learning_curves"] = partial(learning_curves, history, best_epoch)
        outcome.figures["gradcam"] = partial(shown, grad_cam, "Grad-CAM", "Evidence for the answer")
        if experiment.model.head == "drawings" and experiment.model.attention:
            outcome.figures["attention"] = partial(shown, attention_map, "Spatial attention", "Attention")
    if experiment.outputs.figures and experiment.outputs.umap:
        from pdlightning.evaluation.embedding import umap_figure

        held_out = [val] if test is None or test is val else [val, test]
        labels = [label for table, _ in held_out for label in table["label"]]
        features = np.vstack([features for _, features in held_out])
        outcome.figures["umap"] = partial(umap_figure, features, labels, data.classes)
    return outcome


def _heat_figure(
    data: ImageDataModule,
    predictor: NetworkPredictor,
    predictions: pd.DataFrame,
    heat: Callable[[Network, Tensor], Tensor],
    title: str,
    legend: str,
) -> "Figure":
    from pdlightning.evaluation.figures import picture_grid

    # The first of each class, right or wrong: picking good ones would flatter the model.
    each = max(1, _EXAMPLES // len(data.classes))
    rows = pd.concat([predictions[predictions["label"] == name].head(each) for name in data.classes])
    images = predictor.as_images([data.images[at] for at in data.positions(rows)])
    captions = [
        f"{row['label']}\nanswer: {row['prediction']} ({row['p_' + row['prediction']]:.2f})"
        for row in rows.to_dict("records")
    ]
    return picture_grid(list(overlay(images, heat(predictor.network, images))), captions, title, legend)
