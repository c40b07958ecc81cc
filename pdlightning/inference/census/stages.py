"""Models made of presets: one for all the classes, or two in stages.

A model is named by a tuple of presets. A pair first tells class 0 from the rest, then class 1 from class 2.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn import config_context

from .estimator import Estimator, mean_and_variance
from .presets import make_preset

Presets = tuple[str, ...]


@dataclass(frozen=True)
class Scaler:
    """Standardises features, having clipped them to the range of the training rows.

    Codes span 24 orders of magnitude. A feature that barely varies in training can lie millions of
    deviations away in a new series, and would then outweigh all the others.
    """

    low: np.ndarray
    high: np.ndarray
    mean: np.ndarray
    scale: np.ndarray

    @classmethod
    def fit(cls, features: np.ndarray, copies: np.ndarray) -> Self:
        """Returns the scaler for these rows, each counted as often as it has copies."""
        low, high = features.min(axis=0), features.max(axis=0)
        mean, variance = mean_and_variance(features, copies)
        return cls(low, high, mean, np.where(high > low, np.sqrt(variance), np.inf))

    def __call__(self, features: np.ndarray) -> np.ndarray:
        """Returns the clipped and standardised features."""
        return (np.clip(features, self.low, self.high) - self.mean) / self.scale


@dataclass(frozen=True)
class StagedClassifiers:
    """Fitted models of one scheme. A preset is fitted once a stage, so 50 fits give all 625 pairs."""

    models: Sequence[Presets]
    stages: Sequence[tuple[Scaler, dict[str, Estimator]]]

    @classmethod
    def fit(
        cls,
        models: Sequence[Presets],
        features: np.ndarray,
        labels: np.ndarray,
        copies: np.ndarray,
        seed: int,
    ) -> Self:
        """Fits each stage's scaler and presets. `copies` is the weight of each row."""
        everyone = np.ones(len(labels), bool)
        later = labels > 0 if labels.any() else everyone
        two_stages = [(everyone, np.minimum(labels, 1)), (later, labels)]
        tasks, stages = two_stages if len(models[0]) == 2 else [(everyone, labels)], []
        for index, (rows, targets) in enumerate(tasks):
            scaler = Scaler.fit(features[rows], copies[rows])
            data = scaler(features[rows]), targets[rows], copies[rows]
            names = dict.fromkeys(model[index] for model in models)
            with config_context(assume_finite=True, skip_parameter_validation=True):
                stages.append((scaler, {name: make_preset(name, seed).fit(*data) for name in names}))
        return cls(models, stages)

    def predict(self, features: np.ndarray) -> np.ndarray:
        """Returns class indices, [models, samples]."""
        predicted = np.ones((len(self.models), len(features)), np.int16)
        for index, (scaler, estimators) in enumerate(self.stages):
            scaled = scaler(features)
            by_preset = {name: estimator.predict(scaled) for name, estimator in estimators.items()}
            predicted *= [by_preset[model[index]] for model in self.models]  # a first stage's 0 is final
        return predicted

    def to_plain(self) -> dict[str, Any]:
        """Returns the fitted state without a class of ours, for a skops file."""
        stages = [
            (vars(scaler), {name: vars(estimator) for name, estimator in estimators.items()})
            for scaler, estimators in self.stages
        ]
        return {"models": list(self.models), "stages": stages}

    @classmethod
    def from_plain(cls, plain: dict[str, Any]) -> Self:
        """Rebuilds the models from the result of `to_plain`."""
        stages = []
        for scaler, states in plain["stages"]:
            estimators = {name: make_preset(name) for name in states}
            for name, estimator in estimators.items():
                estimator.__dict__.update(states[name])
            stages.append((Scaler(**scaler), estimators))
        return cls(plain["models"], stages)
