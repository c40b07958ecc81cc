"""The linear model of one view. Its settings are fixed: a few dozen people can't tune them."""

import numpy as np
import pandas as pd
from scipy.optimize import minimize
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from pdlightning.inference.ink.drawing import KINDS
from pdlightning.methods.ink.features import DrawingFeatures

_C = 3.0  # inverse strength of the L2 penalty, on features scaled to a total variance of 1
_OWN_SHARE = 0.7  # how freely a kind's weights may depart from those that both kinds share
_CONSTANT = 3.0  # the intercept's input; larger than a feature, so that it is hardly penalised
_MIN_PER_KIND = 6  # below this, a kind takes its scale (and for the baseline, its model) from all


def fit_linear(view: str, drawings: DrawingFeatures, positive: np.ndarray) -> np.ndarray:
    """Fits one view's coefficients for unscaled features, as [kind, weights and then intercept]."""
    features, kinds = drawings.features[view], drawings.kinds
    groups = [_own_or_all(kinds == kind) for kind in range(len(KINDS))]
    row_weights = balanced_weights(drawings.rows)
    centres = np.stack([np.average(features, 0, row_weights * group) for group in groups])
    centred = features - centres[kinds]
    spreads = np.sqrt([np.average(centred**2, 0, row_weights * group) for group in groups])
    if view == "baseline":
        spreads[spreads == 0] = 1
        weights, intercepts = _plain_logistic(centred / spreads[kinds], positive, row_weights, groups)
    else:
        # The floor keeps a feature that barely varies from being blown up into noise.
        spreads = (spreads + 0.1 * spreads.mean(axis=1, keepdims=True) + 1e-6) * np.sqrt(features.shape[1])
        weights, intercepts = _shared_logistic(centred / spreads[kinds], kinds, positive, row_weights)
    weights = weights / spreads
    return np.column_stack([weights, intercepts - (weights * centres).sum(axis=1)])


def balanced_weights(rows: pd.DataFrame) -> np.ndarray:
    """Returns row weights of mean 1. Sites count the same, as do classes in a site and people in a class.

    A site's share of patients then teaches the model nothing.
    """
    rows = rows.reindex(columns=["site", "label", "subject"], fill_value="").reset_index(drop=True)
    drawings = rows.groupby(["site", "label", "subject"])["subject"].transform("size")
    weights = 1 / (drawings * rows.groupby(["site", "label"])["subject"].transform("nunique"))
    # This evens out the classes where some site lacks one, and otherwise changes nothing.
    weights = (weights / weights.groupby(rows["label"]).transform("sum")).to_numpy(dtype=float)
    return weights / weights.mean()


def _own_or_all(own: np.ndarray) -> np.ndarray:
    return own if own.sum() >= _MIN_PER_KIND else np.ones_like(own)


def _shared_logistic(
    features: np.ndarray, kinds: np.ndarray, positive: np.ndarray, row_weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Fits a logistic model per kind with partly shared weights: tremor shows in spirals and waves alike.

    No weight is negative: more of a clinical sign can never speak for health.
    """
    # Rows of the parameters: shared, then one per kind. The last column is the intercept.
    mixing = np.column_stack([np.ones(len(KINDS)), _OWN_SHARE * np.eye(len(KINDS))])
    shape = (mixing.shape[1], features.shape[1] + 1)
    inputs, shares = np.column_stack([features, np.full(len(kinds), _CONSTANT)]), mixing[kinds]

    def loss(flat: np.ndarray) -> tuple[float, np.ndarray]:
        scores = (inputs @ flat.reshape(shape).T * shares).sum(axis=1)
        errors = row_weights * (expit(scores) - positive)
        value = row_weights @ (np.logaddexp(0, scores) - positive * scores) + flat @ flat / (2 * _C)
        return value, ((shares.T * errors) @ inputs).ravel() + flat / _C

    bounds = ([(0, None)] * features.shape[1] + [(None, None)]) * shape[0]
    found = minimize(loss, np.zeros(shape).ravel(), jac=True, method="L-BFGS-B", bounds=bounds)
    coefficients = mixing @ found.x.reshape(shape)
    return coefficients[:, :-1], _CONSTANT * coefficients[:, -1]


def _plain_logistic(
    features: np.ndarray, positive: np.ndarray, row_weights: np.ndarray, groups: list[np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """Fits scikit-learn's default logistic regression to each kind alone, as the baseline."""
    groups = [group if np.ptp(positive[group]) else np.ones_like(group) for group in groups]
    models = [
        LogisticRegression(max_iter=1000).fit(features[group], positive[group], row_weights[group])
        for group in groups
    ]
    return np.concatenate([m.coef_ for m in models]), np.concatenate([m.intercept_ for m in models])
