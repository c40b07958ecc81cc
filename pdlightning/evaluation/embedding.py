"""UMAP of a network's pooled features, with the DaT-SPECT paper's settings."""

import warnings
from collections.abc import Sequence
from contextlib import ExitStack

import numpy as np
from matplotlib.figure import Figure

from pdlightning.cache import cache_folder
from pdlightning.evaluation.figures.style import legend, new_figure, plain, point_style
from pdlightning.process import environment_defaults

_NEIGHBOURS = 15
_MIN_SAMPLES = 4


def umap_figure(features: np.ndarray, labels: Sequence[str], classes: Sequence[str]) -> Figure:
    """Returns a scatter plot of the features' UMAP embedding, coloured by class."""
    points, names = embed(features), np.asarray(labels)
    figure, (ax,) = new_figure(panel=(4.4, 4.2))
    for index, name in enumerate(classes):
        own = points[names == name]
        label = f"{plain(name)} ({len(own)})"
        ax.scatter(own[:, 0], own[:, 1], s=22, alpha=0.8, linewidths=0, label=label, **point_style(index))
    ax.set(xlabel="UMAP 1", ylabel="UMAP 2", xticks=[], yticks=[])
    figure.suptitle("UMAP of pooled features", fontsize=11)
    legend(ax, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=min(3, len(classes)))
    return figure


def embed(features: np.ndarray) -> np.ndarray:
    """Reduces features to two dimensions with a seeded UMAP."""
    if len(features) < _MIN_SAMPLES:
        raise ValueError(f"UMAP needs at least {_MIN_SAMPLES} samples, and there are {len(features)}")
    from numba import config

    # Importing umap compiles for a minute, unless numba finds its earlier work.
    with ExitStack() as stack, warnings.catch_warnings(action="ignore"):
        stack.callback(config.reload_config)
        stack.enter_context(environment_defaults({"NUMBA_CACHE_DIR": str(cache_folder("numba"))}))
        config.reload_config()
        from umap import UMAP

        neighbours = min(_NEIGHBOURS, len(features) - 1)
        reducer = UMAP(n_neighbors=neighbours, min_dist=0.1, metric="euclidean", random_state=42, n_jobs=1)
        return reducer.fit_transform(np.asarray(features, dtype=np.float32))
