"""Metrics of a predictions table, as it is and under resampling of its subjects."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from pdlightning.evaluation.metrics import NAMES, mean_where_defined, weighted_metrics
from pdlightning.evaluation.predictions import labels_of, output_of

DRAWS = 2000

_SEED = 0
_WEIGHTS_AT_ONCE = 500_000  # few enough to stay in the processor's cache


class BootstrapScorer:
    """Scores a table under weights per subject. A metric is the mean of its values in the repeats.

    Subjects are taken in sorted order and the draws are seeded, so two tables of the same samples
    get the same draws, and the differences of their resampled metrics are paired.
    """

    def __init__(self, table: pd.DataFrame, classes: Sequence[str]) -> None:
        self.subject, subjects = pd.factorize(table["subject"], sort=True)
        self.labels, self.output = labels_of(table, classes), output_of(table, classes)
        self.classes = len(classes)
        self.repeats = list(table.groupby("repeat").indices.values())
        # A diagnosis can change between visits, and a shuffled label between repeats: the last one counts.
        order = np.lexsort((self.labels, table["repeat"], self.subject))
        last = np.searchsorted(self.subject[order], np.arange(len(subjects)), side="right") - 1
        self.stratum = self.labels[order][last]

    def estimate(self) -> dict[str, float]:
        """Returns the metrics of the table as it is."""
        return {name: float(value[0]) for name, value in self._score(np.ones((1, len(self.stratum)))).items()}

    def can_resample(self) -> bool:
        """Returns whether each class has two subjects. Drawing from one would hide all its uncertainty."""
        return bool(np.unique(self.stratum, return_counts=True)[1].min() >= 2)

    def resample(self, draws: int = DRAWS) -> dict[str, np.ndarray]:
        """Returns each metric's values in `draws` bootstrap resamples, stratified by class."""
        batches = [self._score(weights) for weights in self._weights(draws)]
        return {name: np.concatenate([batch[name] for batch in batches]) for name in NAMES}

    def _weights(self, draws: int) -> Iterator[np.ndarray]:
        """Yields subject weights that draw n - 1 of a class's n: n understates variance (Rao and Wu)."""
        rng = np.random.default_rng(_SEED)
        at_once = max(1, _WEIGHTS_AT_ONCE // max(map(len, self.repeats)))
        for start in range(0, draws, at_once):
            weights = np.empty((min(at_once, draws - start), len(self.stratum)))
            for stratum in np.unique(self.stratum):
                members = np.flatnonzero(self.stratum == stratum)
                n, rows = len(members), len(weights)
                picks = rng.integers(n, size=(rows, n - 1)) + n * np.arange(rows)[:, None]
                counts = np.bincount(picks.ravel(), minlength=rows * n).reshape(rows, n)
                weights[:, members] = counts * (n / (n - 1))
            yield weights

    def _score(self, weights: np.ndarray) -> dict[str, np.ndarray]:
        predicted, probabilities = self.output.predicted, self.output.probabilities
        repeats = [
            weighted_metrics(
                self.labels[rows],
                predicted[rows],
                None if probabilities is None else probabilities[rows],
                self.classes,
                weights.take(self.subject[rows], axis=1),
            )
            for rows in self.repeats
        ]
        return {name: mean_where_defined(np.stack([each[name] for each in repeats])) for name in NAMES}
