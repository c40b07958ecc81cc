"""95% intervals: Wilson's for proportions, and those read from resampled values."""

import numpy as np
import pandas as pd

Interval = tuple[float, float]

Z = 1.959963984540054


def wilson(proportion: float, size: float) -> Interval:
    """Returns Wilson's interval for a proportion of `size` independent samples."""
    spread = Z * np.sqrt(proportion * (1 - proportion) / size + Z**2 / (4 * size**2))
    low, high = (proportion + Z**2 / (2 * size) + np.array([-spread, spread])) / (1 + Z**2 / size)
    return float(np.clip(low, 0, proportion)), float(np.clip(high, proportion, 1))


def effective_size(rows: pd.DataFrame, hits: np.ndarray) -> float:
    """Returns how many independent samples these rows are worth, for the proportion of `hits`.

    It lies between the count of subjects (each is right or wrong as a whole) and that of distinct
    samples, and the scatter of the subjects' results says where.
    """
    subject = pd.factorize(rows["subject"])[0]
    sizes = np.bincount(subject)
    fewest, most = kish_size(rows["subject"]), kish_size(rows["sample"])
    proportion = hits.mean()
    if len(sizes) < 2 or proportion in (0, 1):
        return fewest
    scatter = ((np.bincount(subject, hits) - proportion * sizes) ** 2).sum() * len(sizes) / (len(sizes) - 1)
    measured = np.clip(scatter / (len(rows) ** 2 * proportion * (1 - proportion)), 1 / most, 1 / fewest)
    # A few errors say little about how errors cluster, so the worst case counts as two of them.
    rare_outcomes = min(proportion, 1 - proportion) * most
    return float((rare_outcomes + 2) / (rare_outcomes * measured + 2 / fewest))


def bootstrap_interval(
    estimate: float, resampled: np.ndarray, is_proportion: bool = False
) -> Interval | None:
    """Returns the percentile interval, or None where the draws don't vary or many are undefined.

    The percentiles of a proportion, such as the AUROC, cover too seldom as it nears 1, so its interval
    is laid out on the logit scale, from the draws' standard error.
    """
    defined = resampled[np.isfinite(resampled)]
    if not np.isfinite(estimate) or len(defined) < 0.9 * len(resampled):
        return None
    low, high = np.quantile(defined, [0.025, 0.975])
    if high - low < 1e-9:
        return None
    if is_proportion and 0 < estimate < 1:
        factor = np.exp(min(Z * defined.std() / (estimate * (1 - estimate)), 50))
        low, high = (estimate / (estimate + (1 - estimate) * each) for each in (factor, 1 / factor))
    # Resampling inflates the ECE, at times until the estimate itself would lie outside.
    return float(min(low, estimate)), float(max(high, estimate))


def kish_size(groups: pd.Series) -> float:
    """Returns Kish's effective number of groups: their count, or less if their sizes differ."""
    sizes = groups.value_counts().to_numpy()
    return float(sizes.sum() ** 2 / (sizes**2).sum())
