"""Joins several models' predictions tables into one."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from pdlightning.evaluation.predictions import make_predictions, output_of
from pdlightning.inference.fusion import vote
from pdlightning.inference.predictor import ModelOutput


def vote_per_sample(
    tables: Sequence[pd.DataFrame], classes: Sequence[str], rule: str, top_k: int | None
) -> pd.DataFrame:
    """Returns the predictions of a vote on each row that all the tables have."""
    keyed = [table.set_index(row_keys(table)) for table in tables]
    shared = keyed[0].index[np.all([keyed[0].index.isin(table.index) for table in keyed], axis=0)]
    aligned = [table.loc[shared] for table in keyed]
    return _with_output(
        aligned[0], classes, vote(rule, [output_of(table, classes) for table in aligned], top_k)
    )


def pool_predictions(tables: Sequence[pd.DataFrame], classes: Sequence[str]) -> pd.DataFrame:
    """Concatenates the tables, which adds up their confusion matrices."""
    rows = pd.concat(tables, ignore_index=True)
    return _with_output(rows, classes, output_of(rows, classes))


def row_keys(table: pd.DataFrame) -> pd.MultiIndex:
    """Returns a unique key for each row. As published a test set can hold copies, so those are numbered."""
    columns = ["repeat", "fold", "sample", "label"]
    return pd.MultiIndex.from_frame(
        table[columns].assign(copy=table.groupby(columns).cumcount()), names=range(5)
    )


def _with_output(rows: pd.DataFrame, classes: Sequence[str], output: ModelOutput) -> pd.DataFrame:
    return make_predictions(rows, classes, output, rows["repeat"].to_numpy(), rows["fold"].to_numpy())
