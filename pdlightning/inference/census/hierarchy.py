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
        low, high = features.min(axis=0), features.max(axis=0)
        mean, variance = mean_and_variance(features, copies)
        return cls(low, high, mean, np.where(high > low, np.sqrt(variance), np.inf))

    def __call__(self, features: np.ndarray) -> np.ndarray:
        return (np.clip(features, self.low, self.high) - self.mean) / self.scale


@dataclass(frozen=True)
class Stage:
    """Presets fitted to one question."""

    scaler: Scaler
    estimators: dict[str, Estimator]

    @classmethod
    def fit(
        cls, presets: Sequence[str], features: np.ndarray, labels: np.ndarray, copies: np.ndarray, seed: int
    ) -> Self:
        scaler = Scaler.fit(features, copies)
        scaled = scaler(features)
        return cls(scaler, {name: make_preset(name, seed).fit(scaled, labels, copies) for name in presets})

    def predict(self, features: np.ndarray) -> dict[str, np.ndarray]:
        scaled = self.scaler(features)
        return {name: estimator.predict(scaled) for name, estimator in self.estimators.items()}


@dataclass(frozen=True)
class Hierarchy:
    """Models of one scheme. A preset is fitted once a stage, so 50 fits give all 625 pairs."""

    models: Sequence[Presets]
    stages: Sequence[Stage]

    @classmethod
    def fit(
        cls,
        models: Sequence[Presets],
        features: np.ndarray,
        labels: np.ndarray,
        copies: np.ndarray,
        seed: int,
    ) -> Self:
        everyone = np.ones(len(labels), bool)
        later = labels > 0 if labels.any() else everyone
        two_stages = [(everyone, np.minimum(labels, 1)), (later, labels)]
        questions = two_stages if len(models[0]) == 2 else [(everyone, labels)]
        with config_context(assume_finite=True, skip_parameter_validation=True):
            stages = [
                Stage.fit(list(dict.fromkeys(presets)), features[rows], answers[rows], copies[rows], seed)
                for presets, (rows, answers) in zip(zip(*models, strict=True), questions, strict=True)
            ]
        return cls(models, stages)

    def predict(self, features: np.ndarray) -> np.ndarray:
        """Class indices, [models, samples]."""
        votes = [stage.predict(features) for stage in self.stages]
        answers = np.array([votes[-1][model[-1]] for model in self.models], np.int16)
        if len(votes) == 2:
            answers *= np.array([votes[0][model[0]] for model in self.models], np.int16)
        return answers

    def to_plain(self) -> dict[str, Any]:
        """The same, without a class of ours."""
        stages = [
            {
                "scaler": vars(stage.scaler),
                "estimators": {name: vars(estimator) for name, estimator in stage.estimators.items()},
            }
            for stage in self.stages
        ]
        return {"models": list(self.models), "stages": stages}

    @classmethod
    def from_plain(cls, plain: dict[str, Any]) -> Self:
        stages = []
        for stage in plain["stages"]:
            estimators = {name: make_preset(name) for name in stage["estimators"]}
            for name, estimator in estimators.items():
                estimator.__dict__.update(stage["estimators"][name])
            stages.append(Stage(Scaler(**stage["scaler"]), estimators))
        return cls(plain["models"], stages)
