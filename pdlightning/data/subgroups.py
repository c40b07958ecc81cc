"""Site, scanner, sex and age: the columns by which results are broken down."""

import numpy as np
import pandas as pd

SUBGROUPS = {"site": "Site", "scanner": "Scanner", "sex": "Sex", "age_band": "Age"}
_SEXES = {"m": "Male", "male": "Male", "man": "Male", "f": "Female", "female": "Female", "woman": "Female"}
_OLDEST_BAND = 90  # so few are older that a band of their own would identify them


def subgroup_columns(rows: pd.DataFrame) -> dict[str, pd.Series]:
    """Returns the subgroup columns that these rows have values in, as the store may get them."""
    columns = {name: rows[name].fillna("") for name in SUBGROUPS if name in rows}
    if "sex" in columns:
        columns["sex"] = columns["sex"].map(lambda text: _SEXES.get(text.casefold(), text))
    if "age" in rows:
        columns["age_band"] = age_bands(rows["age"])
    return {name: values for name, values in columns.items() if values.ne("").any()}


def age_bands(ages: pd.Series) -> pd.Series:
    """Turns ages in years, such as "67", "67,5" or DICOM's "067Y", into ten-year bands. Others become ""."""
    number = ages.astype(str).str.extract(r"(?i)^\s*(\d{1,3})(?:[.,]\d+)?\s*(?:\+|y|yrs?|years?)?\s*$")[0]
    decades = pd.to_numeric(number).where(lambda years: years <= 120) // 10 * 10
    bands = {decade: f"{decade}–{decade + 9}" for decade in range(0, _OLDEST_BAND, 10)}
    return decades.clip(upper=_OLDEST_BAND).map(bands | {_OLDEST_BAND: f"{_OLDEST_BAND}+"}).fillna("")


def site_balanced_weights(rows: pd.DataFrame) -> np.ndarray:
    """Returns row weights of mean 1 by which each class counts the same within each site.

    A site's share of patients then teaches a model nothing. A site that lacks a class can't be balanced
    so, and keeps the weight that it would have.
    """
    site = rows["site"] if "site" in rows else pd.Series("", rows.index)
    cells = rows.groupby([site, rows["label"]])["sample"].transform("size")
    weights = (rows.groupby(site)["sample"].transform("size") / cells).to_numpy(dtype=float)
    # This evens out the classes where some site lacks one, and otherwise changes nothing.
    weights = weights / pd.Series(weights).groupby(rows["label"].to_numpy()).transform("sum").to_numpy()
    return weights / weights.mean()
