"""How much of the spread of a result goes with each of two crossed factors."""

import numpy as np


def variance_shares(values: np.ndarray) -> tuple[float, float, float, float]:
    """Splits the sum of squares of [factor, factor, seed] into shares: each factor, interaction, seed.

    All are NaN where the values don't vary or one is undefined; that of the seed is NaN with one seed.
    """
    centred = values - values.mean()
    total = (centred**2).mean()
    if not total > 1e-18:
        return np.nan, np.nan, np.nan, np.nan
    first, second, cells = (centred.mean(axis=axes, keepdims=True) for axes in ((1, 2), (0, 2), 2))
    seed = centred - cells if values.shape[2] > 1 else np.full(1, np.nan)
    a, b, both, rest = (
        float((part**2).mean() / total) for part in (first, second, cells - first - second, seed)
    )
    return a, b, both, rest
