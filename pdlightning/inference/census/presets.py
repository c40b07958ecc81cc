"""The paper's 25 classifiers, after the presets of MATLAB's Classification Learner, and its SVM-K."""

import warnings
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from sklearn.ensemble import AdaBoostClassifier, BaggingClassifier, RandomForestClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.kernel_approximation import RBFSampler
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils.validation import has_fit_parameter

from ..classical import logistic_regression
from .densities import LEAST_VARIANCE, KernelBayes, LinearDiscriminant, QuadraticDiscriminant
from .estimator import Estimator

_MEMBERS = 30  # of each ensemble


def make_preset(name: str, seed: int = 0) -> Estimator:
    """Returns a preset as an unfitted scikit-learn classifier. An unknown name raises KeyError."""
    own = {
        "linear-discriminant": LinearDiscriminant(),
        "subspace-discriminant": LinearDiscriminant(_MEMBERS, seed),
        "quadratic-discriminant": QuadraticDiscriminant(),
        "kernel-bayes": KernelBayes(),
    }
    if name not in own and name not in _library_models(1, np.ones(1), seed):
        raise KeyError(f"There is no preset {name!r}. docs/fmri.md lists them.")
    return own.get(name, LibraryPreset(name, seed))


@dataclass(eq=False, repr=False)
class LibraryPreset(Estimator):
    """One of scikit-learn's classifiers. It is built in `fit`, since its settings depend on the data."""

    name: str
    random_state: int = 0

    def _fit(self, features: np.ndarray, labels: np.ndarray, copies: np.ndarray) -> None:
        model = _library_models(features.shape[1], self.class_sizes_, self.random_state)[self.name]
        data: tuple[np.ndarray, ...] = (features, labels, copies)
        if self.name == "subspace-knn":  # copies don't change which row is the nearest
            data = (features, labels)
        elif self.name == "rusboosted-trees" or not has_fit_parameter(model, "sample_weight"):
            rows = np.repeat(np.arange(len(labels)), np.ceil(copies).astype(int))
            data = (features[rows], labels[rows])
        # Unpenalised logistic regression has no optimum where the classes can be separated.
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            try:
                self.model_ = model.fit(*data)
            except ValueError as error:
                if "worse than random" not in str(error):
                    raise
                self.model_ = model.estimator.fit(*data)  # AdaBoost refuses to start from a useless tree

    def _predict(self, features: np.ndarray) -> np.ndarray:
        return self.model_.predict(features)


def _library_models(width: int, class_sizes: np.ndarray, seed: int) -> dict[str, Any]:
    """The presets that scikit-learn has, for `width` features and these numbers of copies of each class."""
    tree = partial(DecisionTreeClassifier, random_state=seed)
    forest = partial(RandomForestClassifier, random_state=seed)
    boost = partial(AdaBoostClassifier, n_estimators=_MEMBERS, learning_rate=0.1, random_state=seed)
    svm = partial(SVC, gamma=1 / width, coef0=1, random_state=seed)
    undersampled = {"class_weight": "balanced", "max_samples": int(class_sizes.min()) * len(class_sizes)}

    def knn(k: int, **settings: Any) -> KNeighborsClassifier:
        return KNeighborsClassifier(min(k, int(class_sizes.sum())), algorithm="brute", **settings)

    return {
        "fine-tree": tree(max_leaf_nodes=101),
        "medium-tree": tree(max_leaf_nodes=21),
        "coarse-tree": tree(max_leaf_nodes=5),
        "logistic": logistic_regression(C=np.inf),
        "gaussian-bayes": GaussianNB(var_smoothing=LEAST_VARIANCE),
        "linear-svm": svm(kernel="poly", degree=1),
        "quadratic-svm": svm(kernel="poly", degree=2),
        "cubic-svm": svm(kernel="poly", degree=3),
        "fine-gaussian-svm": svm(gamma=16 / width),
        "medium-gaussian-svm": svm(),
        "coarse-gaussian-svm": svm(gamma=1 / (16 * width)),
        "fine-knn": knn(1),
        "medium-knn": knn(10),
        "coarse-knn": knn(100),
        "cosine-knn": knn(10, metric="cosine"),
        "cubic-knn": knn(10, p=3),
        "weighted-knn": knn(10, metric="sqeuclidean", weights="distance"),
        "boosted-trees": boost(tree(max_leaf_nodes=21)),
        # A forest of one tree is that tree on a random draw of the rows.
        "rusboosted-trees": boost(forest(1, max_leaf_nodes=21, max_features=None, **undersampled)),
        "bagged-trees": forest(_MEMBERS),
        "subspace-knn": BaggingClassifier(
            knn(1), _MEMBERS, max_features=0.5, bootstrap=False, random_state=seed
        ),
        "fourier-svm": make_pipeline(
            RBFSampler(gamma=1 / width, n_components=1024, random_state=seed), svm(kernel="linear")
        ),
    }
