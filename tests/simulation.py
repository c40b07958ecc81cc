"""Simulated test sets whose true metrics are known, for the tests and benchmarks of the statistics."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, ndtr, ndtri

from pdlightning.evaluation.credits import METRICS, Credits
from pdlightning.evaluation.paired import sign_flip
from pdlightning.evaluation.predictions import ScoredRows
from pdlightning.inference.predictor import ModelOutput

WITHIN_SUBJECT = 0.7  # the correlation of a subject's scores


@dataclass(frozen=True)
class Design:
    """Normal scores. With three classes, each has a score of its own against the rest."""

    sizes: tuple[int, ...]  # subjects of each class
    auroc: float
    spread: float = 1  # the controls' standard deviation; the patients' is 1
    samples: int = 1  # a subject has from 1 to this many
    repeats: int = 1
    ties: bool = False  # each score is 0 or 1
    outliers: bool = False  # the classes lie apart, but for controls that score above every patient

    def draw(self, random, models=1, agreement=0.0, gain=0.0):
        """Each model's rows. `agreement` correlates their noise; the second's AUROC has `gain`."""
        classes, count = len(self.sizes), sum(self.sizes)
        once = np.repeat(np.arange(count), random.integers(1, self.samples + 1, size=count))
        subject = np.tile(once, self.repeats)
        labels = np.repeat(np.arange(classes), self.sizes)[subject]
        columns = 1 if classes == 2 else classes
        noise = random.normal(size=(models + 1, count, columns))[:, subject]
        if len(subject) > count and not self.outliers:
            noise = WITHIN_SUBJECT**0.5 * noise + (1 - WITHIN_SUBJECT) ** 0.5 * random.normal(
                size=noise.shape
            )
        noise = agreement**0.5 * noise[0] + (1 - agreement) ** 0.5 * noise[1:]
        repeats = np.split(np.arange(len(subject)), self.repeats)
        outputs = [self._output(own, labels, self.auroc + gain * i) for i, own in enumerate(noise)]
        return [ScoredRows(subject, labels, output, classes, repeats) for output in outputs]

    def _output(self, noise, labels, auroc):
        if len(self.sizes) > 2:
            return ModelOutput.from_probabilities(expit(noise + np.eye(3)[labels] * ndtri(auroc) * 2**0.5))
        noise, side = noise[:, 0], labels - 0.5
        if self.ties:
            scores = np.sign(noise + 2 * side * ndtri(auroc))
        elif self.outliers:
            scores = np.where(labels, 1, np.where(ndtr(noise) > auroc, 2, -1))
        else:
            scores = noise * np.where(labels, 1, self.spread) + side * ndtri(auroc) * np.hypot(1, self.spread)
        return ModelOutput.from_probabilities(expit(np.column_stack([-scores, scores])))


def auroc_coverage(design, trials):
    """The share of intervals that cover the true AUROC, and their mean width."""
    random = np.random.default_rng(0)
    low, high = np.transpose([Credits.of(*design.draw(random), "auroc").interval() for _ in range(trials)])
    return np.mean((low <= design.auroc) & (design.auroc <= high)), np.mean(high - low)


def paired_results(design, agreement, trials, gain=0.0, metrics=METRICS):
    """For each metric, rows of p and the interval's ends."""
    random, results = np.random.default_rng(0), {metric: [] for metric in metrics}
    for _ in range(trials):
        models = design.draw(random, 2, agreement, gain)
        for metric in metrics:
            interval, p = sign_flip(*(Credits.of(model, metric) for model in models), draws=1024)
            results[metric].append((p, *interval))
    return {metric: np.transpose(rows) for metric, rows in results.items()}
