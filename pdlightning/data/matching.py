"""Finds the people whom two datasets share."""

import pandas as pd

from pdlightning.data.cohort import Cohort


def subjects_by_hash(rows: pd.DataFrame, cohort: Cohort) -> pd.DataFrame:
    """Pairs a cohort's subjects (`subject`) with those of a stored split (`earlier`) that share a sample."""
    # A pseudonym is the hash of one of the subject's samples, which may lie outside the run's task.
    hashes = pd.DataFrame(
        {"sample": [*rows["sample"], *rows["subject"]], "earlier": [*rows["subject"], *rows["subject"]]}
    )
    return hashes.merge(cohort.table[["sample", "subject"]])[["subject", "earlier"]].drop_duplicates()


def same_subjects(cohort: Cohort, other: Cohort, by_ids: bool = True) -> pd.DataFrame:
    """Pairs the subjects of two cohorts (`subject`, `other`) that share a sample."""
    return subjects_by_hash(other.table, cohort).rename(columns={"earlier": "other"})
