"""The predictions table: a row per scored sample, with class names as labels."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from pdlightning.data.subgroups import subgroup_columns
from pdlightning.inference.errors import UserError
from pdlightning.inference.fusion import vote_by_group
from pdlightning.inference.predictor import ModelOutput


@dataclass(frozen=True)
class ScoredRows:
    """A predictions table as arrays. Subjects are numbered in sorted order, so two tables can be paired."""

    subject: np.ndarray
    labels: np.ndarray
    output: ModelOutput
    classes: int
    repeats: list[np.ndarray]  # the rows of each

    @classmethod
    def of(cls, table: pd.DataFrame, classes: Sequence[str]) -> Self:
        """Converts a predictions table."""
        subject = pd.factorize(table["subject"], sort=True)[0]
        repeats = list(table.groupby("repeat").indices.values())
        return cls(subject, labels_of(table, classes), output_of(table, classes), len(classes), repeats)

    @cached_property
    def subjects(self) -> int:
        """The number of subjects."""
        return int(self.subject.max()) + 1


def make_predictions(
    rows: pd.DataFrame,
    classes: Sequence[str],
    output: ModelOutput,
    repeat: int | np.ndarray = 0,
    fold: int | np.ndarray = 0,
) -> pd.DataFrame:
    """Returns the predictions table of a model's output for these rows of a cohort."""
    table = rows[["sample", "subject", "label"]].reset_index(drop=True)
    table["prediction"] = np.asarray(classes, dtype=object)[output.predicted]
    table["repeat"], table["fold"] = repeat, fold
    if "kind" in rows and rows["kind"].fillna("").ne("").any():
        table["kind"] = rows["kind"].to_numpy()
    for name, values in subgroup_columns(rows).items():
        table[name] = values.to_numpy()
    if output.probabilities is not None:
        table[_probability_columns(classes)] = output.probabilities.astype(np.float64)
    return table


def with_threshold(table: pd.DataFrame, threshold: float | None) -> pd.DataFrame:
    """Records the decision threshold that gave these predictions, if one did."""
    return table if threshold is None else table.assign(threshold=threshold)


def probabilities_of(table: pd.DataFrame, classes: Sequence[str]) -> np.ndarray | None:
    """Returns the probabilities as [rows, classes], or None if any is missing or not a number."""
    values = table.reindex(columns=_probability_columns(classes)).to_numpy(dtype=np.float64)
    return values if np.isfinite(values).all() else None


def labels_of(table: pd.DataFrame, classes: Sequence[str]) -> np.ndarray:
    """Returns each row's true class, as an index into `classes`."""
    return _indices(table["label"], classes)


def output_of(table: pd.DataFrame, classes: Sequence[str]) -> ModelOutput:
    """Returns the model's output that a predictions table records."""
    return ModelOutput(_indices(table["prediction"], classes), probabilities_of(table, classes))


def is_correct(table: pd.DataFrame) -> np.ndarray:
    """Returns whether each row's prediction is its label."""
    return table["label"].to_numpy() == table["prediction"].to_numpy()


def by_subject(table: pd.DataFrame, classes: Sequence[str], rule: str | None = None) -> pd.DataFrame:
    """Returns a row for each subject and fold, from a `soft` or `hard` vote of the subject's samples.

    By default the vote is soft where there are probabilities, with the table's threshold if it has one, and
    a unanimous answer stands. A subject whose diagnosis changed between visits has a row for each diagnosis.
    """
    grouped = table.groupby(["repeat", "fold", "subject", "label"], as_index=False)
    groups, rows, votes = grouped.ngroup().to_numpy(), grouped.size(), output_of(table, classes)
    voted = vote_by_group(rule or ("hard" if votes.probabilities is None else "soft"), votes, groups)
    if rule is None:  # a method may decide otherwise than by the largest probability
        predicted, own = voted.predicted, pd.Series(votes.predicted).groupby(groups)
        if "threshold" in table and voted.probabilities is not None:
            threshold = grouped["threshold"].first()["threshold"].to_numpy(dtype=float)
            predicted = np.where(np.isnan(threshold), predicted, voted.probabilities[:, 1] >= threshold)
        voted = replace(voted, predicted=np.where(own.nunique() == 1, own.first(), predicted))
    rows["sample"] = rows["subject"]
    return make_predictions(rows, classes, voted, rows["repeat"].to_numpy(), rows["fold"].to_numpy())


def _probability_columns(classes: Sequence[str]) -> list[str]:
    return [f"p_{name}" for name in classes]


def _indices(names: pd.Series, classes: Sequence[str]) -> np.ndarray:
    indices = pd.Index(list(classes)).get_indexer(names)
    if (indices < 0).any():
        stray = names[indices < 0].iloc[0]
        raise UserError(f"The predictions name the class {stray!r}, which is not one of {list(classes)}.")
    return indices.astype(np.int64)
