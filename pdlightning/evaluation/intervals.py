"""95% intervals: Wilson's for proportions, and one for other means that lie between 0 and 1."""

import numpy as np
import pandas as pd

Interval = tuple[float, float]

Z = 1.959963984540054
# Of an imagined subject, where a real one has 1. With 1/2, a perfect score's interval would cover only 92%.
IMAGINED_WEIGHT = 2 / 3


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


def beta_interval(estimate: float, variance: float, size: float) -> Interval:
    """Returns an interval for a mean of values from 0 to 1, in which a subject weighs 1 / `size`.

    A small class may by luck hold none of its hard cases, and then its variance is too small as well. So
    each bound allows for an imagined subject at that extreme, and is a quantile of the beta distribution
    that has the resulting mean and variance. Clopper and Pearson's interval does so with a whole subject.
    """
    from scipy.special import betaincinv

    def lower_bound(value: float) -> float:
        if value < 1e-12:
            return 0
        imagined = IMAGINED_WEIGHT * value**2  # the more hard cases were seen, the less it is needed
        total = size + imagined
        mean = value * size / total
        squares = variance * size**2 + size * (value - mean) ** 2 + imagined * mean**2
        count = max(mean * (1 - mean) * total * (total + 1) / squares - 1, 1)
        return min(value, float(betaincinv(mean * count, (1 - mean) * count, 0.025)))

    return lower_bound(estimate), 1 - lower_bound(1 - estimate)


def kish_size(groups: pd.Series) -> float:
    """Returns Kish's effective number of groups: their count, or less if their sizes differ."""
    sizes = groups.value_counts().to_numpy()
    return float(sizes.sum() ** 2 / (sizes**2).sum())
