import json
import os
import sys
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn.metrics import roc_curve, silhouette_score

from pdlightning.evaluation.embedding import umap_figure
from pdlightning.evaluation.figures import learning_curves, picture_grid, prediction_figures, save_figure
from pdlightning.evaluation.summary import point_metrics
from tests import forks
from tests.predictions import CLASSES, binormal, from_counts, table_of


def legend_of(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def test_the_roc_curve_is_scikit_learns():
    labels, scores, _ = binormal(np.random.default_rng(0), 20, 30, 1)
    (ax,) = prediction_figures(table_of(labels, scores.round(1)), CLASSES)["roc"]().axes
    expected = np.column_stack(roc_curve(labels, scores.round(1), drop_intermediate=False)[:2])
    assert ax.lines[0].get_xydata()[1:] == pytest.approx(expected)


def test_with_repeats_the_figures_give_the_metrics_of_the_tables():
    random = np.random.default_rng(1)
    table = pd.concat(table_of(*binormal(random, 20, 30, 1 + i), repeat=i) for i in range(2))
    metrics, figures = point_metrics(table, CLASSES), prediction_figures(table, CLASSES)
    assert legend_of(figures["roc"]().axes[0]) == [f"PD (AUROC {metrics['auroc']:.3f})"]
    texts = [text.get_text() for text in figures["reliability"]().axes[0].texts]
    assert f"ECE {metrics['ece']:.3f}" in " ".join(texts)


def test_true_classes_are_the_rows_of_the_confusion_matrix():
    figures = prediction_figures(table_of(*from_counts(83, 3, 1, 42)), CLASSES)
    cells = {text.get_position(): text.get_text() for text in figures["confusion_matrix"]().axes[0].texts}
    assert cells.items() >= {(0, 0): "42\n98%", (1, 0): "1\n2%", (0, 1): "3\n3%", (1, 1): "83\n97%"}.items()
    assert legend_of(figures["confidence"]().axes[0]) == ["Right (125)", "Wrong (4)"]


def test_only_the_figures_that_a_table_allows_are_offered():
    table = table_of(*from_counts(3, 1, 0, 0))
    assert "roc" not in prediction_figures(table, CLASSES)
    assert list(prediction_figures(table.drop(columns=["p_Control", "p_PD"]), CLASSES)) == [
        "confusion_matrix"
    ]


def test_class_names_are_no_formulas(tmp_path):
    classes = ["_hidden", r"$\nonsense$", "a_b%"]
    table = table_of(np.arange(12) % 3, np.random.default_rng(2).dirichlet([1] * 3, 12), classes=classes)
    figures = {name: draw() for name, draw in prediction_figures(table, classes).items()}
    figures["grid"] = picture_grid([np.zeros((8, 8, 3), np.uint8)] * 3, classes, classes[1], "Relevance")
    assert len(legend_of(figures["roc"].axes[0])) == 3
    for name, figure in figures.items():
        save_figure(figure, tmp_path / f"{name}.png", dpi=30)
        assert np.ptp(Image.open(tmp_path / f"{name}.png").convert("L")) > 100


def test_learning_curves_mark_the_kept_epoch():
    history = pd.DataFrame({"train/loss": [0.7, 0.5], "val/loss": [0.8, np.nan], "val/accuracy": [0.5, 0.6]})
    loss, accuracy = learning_curves(history, 1).axes
    assert legend_of(loss) == ["Training", "Validation", "Kept: epoch 1"]
    assert accuracy.lines[0].get_xydata().tolist() == [[0, 0.5], [1, 0.6]]


def test_umap_gets_the_papers_settings_and_each_class_its_points(monkeypatch):
    settings = {}
    reducer = SimpleNamespace(fit_transform=lambda features: features[:, :2])
    monkeypatch.setitem(
        sys.modules, "umap", SimpleNamespace(UMAP=lambda **given: settings.update(given) or reducer)
    )
    monkeypatch.delitem(sys.modules, "numba", raising=False)
    monkeypatch.setenv("NUMBA_CACHE_DIR", "unused")
    (ax,) = umap_figure(np.arange(60).reshape(20, 3), ["PD"] * 19 + ["Control"], CLASSES).axes
    assert (
        settings.items()
        >= {"n_neighbors": 15, "min_dist": 0.1, "metric": "euclidean", "random_state": 42}.items()
    )
    assert ax.collections[0].get_offsets().tolist() == [[57, 58]]
    assert legend_of(ax) == ["Control (1)", "PD (19)"]


TWO_CLUSTERS = """
import numpy as np
from pdlightning.evaluation.embedding import umap_figure
features = np.random.default_rng(0).normal(size=(32, 12))
features[1::2, 2:] += 4  # the first two columns alone don't tell the classes apart
(ax,) = umap_figure(features, ["Control", "PD"] * 16, ["Control", "PD"]).axes
print([points.get_offsets().tolist() for points in ax.collections])
"""


@pytest.mark.slow
def test_umap_keeps_two_clusters_apart():
    uncompiled = os.environ | {"NUMBA_DISABLE_JIT": "1"}  # compiling takes a minute
    done = forks.run([sys.executable, "-c", TWO_CLUSTERS], env=uncompiled, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    controls, patients = np.array(json.loads(done.stdout))
    assert controls.shape == patients.shape == (16, 2)
    assert silhouette_score(np.vstack([controls, patients]), [0] * 16 + [1] * 16) > 0.6
