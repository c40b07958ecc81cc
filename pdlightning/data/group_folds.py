"""`split.by`: folds that each leave out one site or source, or one value of any column of the sheet."""

import numpy as np
import pandas as pd

from pdlightning.config.data import SplitConfig
from pdlightning.console import counted, notice, printable
from pdlightning.data.classes import normalize_name
from pdlightning.data.cohort import Cohort
from pdlightning.inference.errors import UserError

MAX_GROUPS = 100
_GROUPS_TO_REPLACE_FOLDS = 3  # with two, every model would learn from a single site
_SOURCE = "source"  # two sources are worth leaving out, since few studies have more
_OWN_COLUMNS = ("site", "scanner", "sex")  # the cohort has these under whatever heading the sheet uses


def groups_for(whole: pd.DataFrame, cohort: Cohort, split: SplitConfig) -> pd.Series | None:
    """Returns each row's value of `split.by`, or None where the data is to be split by subject."""
    if not split.by:
        return None
    groups = _column(whole, cohort, split.by).map(lambda text: " ".join(text.casefold().split()))
    in_task = groups[whole["task_label"].notna()]
    count, name = in_task[in_task != ""].nunique(), printable(split.by)
    is_source = normalize_name(split.by) == _SOURCE
    if split.folds and count < (2 if is_source else _GROUPS_TO_REPLACE_FOLDS):
        has = "a single source" if is_source else f"{counted(count, 'value')} of {name}"
        notice(f"The data has {has}, so it is split into folds by subject.")
        return None
    if count < 2:
        headings = list(next(iter(cohort.cells.values()), {}))
        has = (
            f"The sheet's columns are {printable(', '.join(headings))}."
            if headings
            else "It has no sheet, and no folder for each source."
        )
        raise UserError(f"split.by={name} needs two values, and the data has {count}. {has}")
    if count > MAX_GROUPS:
        raise UserError(
            f"split.by={name} would make {count:,} folds, and the limit is {MAX_GROUPS}. Use split.folds."
        )
    if unknown := (in_task == "").sum():
        notice(f"{counted(unknown, 'sample')} without a value of {name} make one fold together.")
    return groups


def group_masks(whole: pd.DataFrame, groups: pd.Series) -> list[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Returns each fold's training, validation (still empty) and test rows, by the groups' names.

    Training has nothing from the group that is left out, and no scan that its subjects had elsewhere.
    """
    testable, masks = whole["task_label"].notna() & ~whole["seen"], []
    for group in sorted(set(groups[testable])):
        inside = groups == group
        train = ~whole["subject"].isin(whole["subject"][inside])
        masks.append((train.to_numpy(), np.zeros(len(whole), bool), (inside & ~whole["seen"]).to_numpy()))
    return masks


def _column(whole: pd.DataFrame, cohort: Cohort, heading: str) -> pd.Series:
    wanted = normalize_name(heading)
    if wanted in _OWN_COLUMNS and wanted in whole:
        return whole[wanted]

    def cell(sample: str) -> str:
        return next(
            (text for name, text in cohort.cells[sample].items() if normalize_name(name) == wanted), ""
        )

    cells = whole["sample"].map(cell)
    return whole["site"] if wanted == _SOURCE and (cells == "").all() else cells
