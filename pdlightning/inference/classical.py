"""What the classical methods share: their logistic regression, and their storage as skops files."""

from pathlib import Path
from typing import Any

from .errors import UserError

REQUIREMENTS = frozenset({"joblib", "scikit-learn", "scipy", "skops"})

# A skops file loads only these types, and those that skops itself trusts: containers, arrays and
# scikit-learn's estimators. None may be ours: a registered model carries this package under another name.
_TRUSTED = (
    "sklearn.tree._tree.Tree",
    "xgboost.core.Booster",
    "xgboost.sklearn.XGBClassifier",
)
_FILE = "model.skops"


def logistic_regression(C: float, max_iter: int = 100) -> Any:
    """Returns an unfitted LogisticRegression. scikit-learn 1.10 replaces C by its inverse, `alpha`."""
    from sklearn.linear_model import LogisticRegression

    model = LogisticRegression(max_iter=max_iter)
    return model.set_params(alpha=1 / C) if "alpha" in model.get_params() else model.set_params(C=C)


def write_fitted(fitted: Any, folder: Path) -> None:
    """Writes scikit-learn objects and arrays, alone or in lists and dictionaries, as a skops file."""
    from skops.io import dump

    dump(fitted, folder / _FILE)


def read_fitted(folder: Path) -> Any:
    """Loads what `write_fitted` wrote. Raises UserError if it holds a type that isn't trusted."""
    from skops.io import load
    from skops.io.exceptions import UntrustedTypesFoundException

    try:
        return load(folder / _FILE, trusted=list(_TRUSTED))
    except UntrustedTypesFoundException as error:
        raise UserError(
            f"{_FILE} holds types that pdlightning never writes, so it was not loaded. "
            f"Train the model again. ({str(error).splitlines()[0]})"
        ) from None
