"""All of a run's intervals, against SciPy's vectorised bootstrap of the accuracy and the AUROC alone.

python benchmarks/intervals.py
"""

import time
from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd
from scipy.special import expit
from scipy.stats import bootstrap, rankdata

from pdlightning.evaluation.bootstrap import DRAWS
from pdlightning.evaluation.predictions import make_predictions
from pdlightning.evaluation.summary import summarize
from pdlightning.inference.predictor import ModelOutput

CLASSES = ["Control", "PD"]


def accuracy_and_auroc(controls: np.ndarray, patients: np.ndarray, axis: int) -> np.ndarray:
    m, n = controls.shape[axis], patients.shape[axis]
    accuracy = ((controls <= 0.5).sum(axis) + (patients > 0.5).sum(axis)) / (m + n)
    ranks = rankdata(np.concatenate([controls, patients], axis), axis=axis)[..., m:]
    return np.stack([accuracy, (ranks.sum(axis) - n * (n + 1) / 2) / (m * n)])


def seconds(call: Callable[[], object]) -> float:
    times = []
    for _ in range(3):
        start = time.process_time()
        call()
        times.append(time.process_time() - start)
    return min(times)


for size in (300, 15_000):
    labels = (np.arange(size) % 4 > 0).astype(int)
    scores = expit(np.random.default_rng(0).normal(size=size) + 2 * labels - 1)
    rows = pd.DataFrame({"sample": range(size), "subject": range(size)}).astype(str)
    answers = ModelOutput.from_probabilities(np.column_stack([1 - scores, scores]))
    table = make_predictions(rows.assign(label=np.array(CLASSES)[labels]), CLASSES, answers)
    by_class = scores[labels == 0], scores[labels == 1]
    options = {"n_resamples": DRAWS, "batch": 200, "method": "percentile"}
    ours = seconds(partial(summarize, table, CLASSES))
    theirs = seconds(partial(bootstrap, by_class, accuracy_and_auroc, **options))
    print(f"{size} rows: 15 intervals in {ours:.3f} s; SciPy, 2 in {theirs:.3f} s; ratio {theirs / ours:.1f}")
