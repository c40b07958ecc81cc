"""The paper's 25 classifiers, after the presets of MATLAB's Classification Learner, and its SVM-K."""

from sklearn.base import clone

from .densities import GaussianBayes, KernelBayes, LinearDiscriminant, QuadraticDiscriminant
from .estimator import Estimator
from .margins import FourierSVM, GaussianSVM, Logistic, PolynomialSVM
from .neighbours import Neighbours, SubspaceNeighbours
from .trees import BaggedTrees, BoostedTrees, Tree

PRESETS: dict[str, Estimator] = {
    "fine-tree": Tree(splits=100),
    "medium-tree": Tree(splits=20),
    "coarse-tree": Tree(splits=4),
    "linear-discriminant": LinearDiscriminant(),
    "quadratic-discriminant": QuadraticDiscriminant(),
    "logistic": Logistic(),
    "gaussian-bayes": GaussianBayes(),
    "kernel-bayes": KernelBayes(),
    "linear-svm": PolynomialSVM(degree=1),
    "quadratic-svm": PolynomialSVM(degree=2),
    "cubic-svm": PolynomialSVM(degree=3),
    "fine-gaussian-svm": GaussianSVM(sharpness=16),
    "medium-gaussian-svm": GaussianSVM(sharpness=1),
    "coarse-gaussian-svm": GaussianSVM(sharpness=1 / 16),
    "fine-knn": Neighbours(k=1),
    "medium-knn": Neighbours(k=10),
    "coarse-knn": Neighbours(k=100),
    "cosine-knn": Neighbours(k=10, metric="cosine"),
    "cubic-knn": Neighbours(k=10, metric="cubic"),
    "weighted-knn": Neighbours(k=10, weighted=True),
    "boosted-trees": BoostedTrees(),
    "rusboosted-trees": BoostedTrees(undersample=True),
    "bagged-trees": BaggedTrees(),
    "subspace-discriminant": LinearDiscriminant(members=30),
    "subspace-knn": SubspaceNeighbours(),
    "fourier-svm": FourierSVM(),
}


def make_preset(name: str, seed: int = 0) -> Estimator:
    estimator = clone(PRESETS[name])
    if hasattr(estimator, "random_state"):
        estimator.random_state = seed
    return estimator
