"""Joins several models' predictions tables into one."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from pdlightning.evaluation.predictions import make_predictions, output_of
from pdlightning.inference.fusion import vote
from pdlightning.inference.predictor import ModelOutput


def per_sample(
    tables: Sequence[pd.DataFrame], classes: Sequence[str], rule: str, top_k: int | None
) -> pd.DataFrame:
    """A vote on each row that all the tables have."""
    keyed = [table.set_index(row_keys(table)) for table in tables]
    shared = keyed[0].index[np.all([keyed[0].index.isin(table.index) for table in keyed], axis=0)]
    aligned = [table.loc[shared] for table in keyed]
    return _with_answers(
        aligned[0], classes, vote(rule, [output_of(table, classes) for table in aligned], top_k)
    )


def pooled(tables: Sequence[pd.DataFrame], classes: Sequence[str]) -> pd.DataFrame:
    """The tables one after the other, which adds up their confusion matrices."""
    rows = pd.concat(tables, ignore_index=True)
    return _with_answers(rows, classes, output_of(rows, classes))


def per_subject(tables: Sequence[pd.DataFrame], classes: Sequence[str], rule: str) -> pd.DataFrame:
    """One row per subject and fold, in which each of the subject's samples has a vote."""
    rows = pd.concat(tables, ignore_index=True)
    answers = output_of(rows, classes)
    ballots = [
        ModelOutput(
            answers.predicted[[i]], None if answers.probabilities is None else answers.probabilities[[i]]
        )
        for i in range(len(rows))
    ]
    people = list(rows.groupby(["repeat", "fold", "subject", "label"]).indices.values())
    votes = [vote(rule, [ballots[i] for i in own]) for own in people]
    given = [each.probabilities for each in votes if each.probabilities is not None]
    joined = ModelOutput(
        np.concatenate([each.predicted for each in votes]), np.concatenate(given) if given else None
    )
    firsts = rows.iloc[[own[0] for own in people]]
    return _with_answers(firsts.assign(sample=firsts["subject"], kind=""), classes, joined)


def row_keys(table: pd.DataFrame) -> pd.MultiIndex:
    """What tells rows apart. As published, a test set can hold copies of a sample, so those are numbered."""
    columns = ["repeat", "fold", "sample", "label"]
    return pd.MultiIndex.from_frame(
        table[columns].assign(copy=table.groupby(columns).cumcount()), names=range(5)
    )


def _with_answers(rows: pd.DataFrame, classes: Sequence[str], answers: ModelOutput) -> pd.DataFrame:
    return make_predictions(rows, classes, answers, rows["repeat"].to_numpy(), rows["fold"].to_numpy())
