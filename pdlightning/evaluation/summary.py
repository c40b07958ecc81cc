"""A headline result: metrics with their intervals, the counts behind them, and the baseline."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from pdlightning.evaluation.bootstrap import bootstrap_intervals, estimates
from pdlightning.evaluation.credits import Credits
from pdlightning.evaluation.intervals import Interval, effective_size, wilson
from pdlightning.evaluation.metrics import mean_where_defined
from pdlightning.evaluation.predictions import ScoredRows, by_subject, is_correct
from pdlightning.inference.errors import UserError

FORMAT = 1

TITLES = {
    "accuracy": "Accuracy",
    "subject_accuracy": "Accuracy per subject",
    "balanced_accuracy": "Balanced accuracy",
    "auroc": "AUROC",
    "recall": "Sensitivity",
    "specificity": "Specificity",
    "precision": "Precision",
    "f1": "F1",
    "recall_weighted": "Recall (weighted)",
    "precision_weighted": "Precision (weighted)",
    "f1_weighted": "F1 (weighted)",
    "kappa": "Cohen's kappa",
    "ece": "ECE",
    "brier": "Brier score",
    "loss": "Cross-entropy",
}
# How far from chance an interval may reach and still mean "at chance". With normal scores, an AUROC of 0.7
# goes with a balanced accuracy of 0.65.
_NEAR_CHANCE = {"auroc": 0.2, "balanced_accuracy": 0.15}
_AT_CHANCE = "This result is at chance: its interval covers what guessing would give, and is narrow."
_TOO_FEW = "The test subjects are too few to tell this result from guessing: its interval is wide."


@dataclass(frozen=True)
class Summary:
    """A run's metrics with their 95% intervals, its sample counts and its baselines."""

    metrics: dict[str, float]
    intervals: dict[str, Interval | None]
    samples: int  # distinct ones: repeats and copies don't count
    subjects: int
    majority: float  # the accuracy of always answering the most common class
    one_class: bool  # the model gave the same answer for every sample
    repeats: int = 1
    chance: float = 0.5  # the balanced accuracy of guessing

    def text(self, name: str) -> str:
        """Formats one metric with its interval, such as `0.912 [0.850, 0.951]`."""
        return with_interval(self.metrics[name], self.intervals[name])

    def at_chance(self) -> bool:
        """Returns whether the result's interval covers chance, and is narrow enough to mean it."""
        return self.verdict() == _AT_CHANCE

    def verdict(self) -> str:
        """Returns a sentence if the AUROC's interval, or else the balanced accuracy's, covers chance."""
        for name, chance in (("auroc", 0.5), ("balanced_accuracy", self.chance)):
            if self.majority < 1 and (interval := self.intervals[name]):
                below, above = chance - interval[0], interval[1] - chance
                if min(below, above) < 0:
                    break
                return _AT_CHANCE if max(below, above) <= _NEAR_CHANCE[name] else _TOO_FEW
        return ""

    def counts(self) -> str:
        """Says how many samples, subjects and repeats were scored."""
        repeats = f", mean of {self.repeats} repeats" if self.repeats > 1 else ""
        return f"{self.samples} samples from {self.subjects} subjects{repeats}"

    def lines(self) -> list[str]:
        """Returns the main metrics as lines for the terminal."""
        shown = ["accuracy", "subject_accuracy", "balanced_accuracy", "auroc", "recall", "specificity", "ece"]
        if self.subjects == self.samples:
            shown.remove("subject_accuracy")
        width = max(len(TITLES[name]) for name in shown)
        lines = [f"  {TITLES[name]:<{width}}  {self.text(name)}" for name in shown]
        lines[0] += f"  (always answering the most common class: {self.majority:.3f})"
        if self.one_class:
            lines.append("The model gave the same answer for every sample.")
        elif self.verdict():
            lines.append(self.verdict())
        return [f"{self.counts()}, with 95% intervals:", *lines]

    def to_dict(self) -> dict[str, Any]:
        """Returns the summary as JSON values, with None for an undefined metric."""
        metrics = {name: value if math.isfinite(value) else None for name, value in self.metrics.items()}
        intervals = {name: interval and list(interval) for name, interval in self.intervals.items()}
        return {"format": FORMAT, **asdict(self), "metrics": metrics, "intervals": intervals}

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> Self:
        """Reads what `to_dict` returned, and refuses a newer format."""
        fields = dict(stored)
        if fields.pop("format") > FORMAT:
            raise UserError("This run's summary comes from a newer pdlightning. Upgrade it.")
        fields["metrics"] = {name: math.nan if v is None else v for name, v in stored["metrics"].items()}
        fields["intervals"] = {name: pair and tuple(pair) for name, pair in stored["intervals"].items()}
        return cls(**fields)


def with_interval(value: float, interval: Interval | None) -> str:
    """Formats a value and its interval to three decimals, saying so if either is missing."""
    if math.isnan(value):
        return "undefined"
    bounds = f"{interval[0]:z.3f}, {interval[1]:z.3f}" if interval else "unavailable"
    return f"{value:z.3f} [{bounds}]"


def in_a_sentence(metric: str) -> str:
    """Returns a metric's title as it stands inside a sentence."""
    title = TITLES[metric]
    return title if title.isupper() or metric in ("kappa", "brier") else title.lower()


def p_text(p: float) -> str:
    """Formats a p-value to three decimals."""
    return "undefined" if math.isnan(p) else "< 0.001" if p < 0.001 else f"{p:.3f}"


def point_metrics(table: pd.DataFrame, classes: Sequence[str]) -> dict[str, float]:
    """Returns the metrics of a predictions table, without intervals."""
    metrics = estimates(ScoredRows.of(table, classes))
    return metrics | {"subject_accuracy": _accuracy(by_subject(table, classes))}


def summarize(table: pd.DataFrame, classes: Sequence[str], bootstrap: bool = True) -> Summary:
    """Scores a predictions table, with a 95% interval for each metric that is defined.

    Without `bootstrap`, which takes most of the time, only the intervals that have a formula are given.
    """
    if table.empty:
        raise UserError("There are no predictions to score: the test set is empty.")
    scored, people = ScoredRows.of(table, classes), by_subject(table, classes)
    metrics = estimates(scored) | {"subject_accuracy": _accuracy(people)}
    intervals = bootstrap_intervals(scored) if bootstrap else dict.fromkeys(metrics)
    for name in ("balanced_accuracy", "auroc"):
        if parts := Credits.of(scored, name):
            intervals[name] = parts.interval()
    if len(classes) > 2:  # then they are the same metric
        intervals["recall"] = intervals["balanced_accuracy"]
    for name, rows in _denominators(table, people, classes).items():
        intervals[name] = wilson(metrics[name], effective_size(rows, is_correct(rows))) if len(rows) else None
    shares = np.array(
        [np.bincount(scored.labels[rows], minlength=len(classes)) / len(rows) for rows in scored.repeats]
    )
    return Summary(
        metrics=metrics,
        intervals=intervals,
        samples=int(table["sample"].nunique()),
        subjects=int(table["subject"].nunique()),
        majority=float(mean_where_defined(shares).max()),
        one_class=bool(table["prediction"].nunique() == 1 and table["label"].nunique() > 1),
        repeats=len(scored.repeats),
        chance=1 / max(2, table["label"].nunique()),
    )


def _denominators(
    table: pd.DataFrame, people: pd.DataFrame, classes: Sequence[str]
) -> dict[str, pd.DataFrame]:
    """Returns, for each metric that is a proportion of right predictions, the rows that it counts."""
    rows = {"accuracy": table, "recall_weighted": table, "subject_accuracy": people}
    if len(classes) == 2:
        rows["specificity"], rows["recall"] = (table[table["label"] == name] for name in classes)
        rows["precision"] = table[table["prediction"] == classes[1]]
    return rows


def _accuracy(table: pd.DataFrame) -> float:
    return float(pd.Series(is_correct(table)).groupby(table["repeat"].to_numpy()).mean().mean())
