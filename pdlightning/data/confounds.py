"""Finds properties of the files that alone predict the class, so that a model need not learn the disease."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path

import numpy as np
import pandas as pd

from pdlightning.caveats import CONFOUNDS
from pdlightning.data.cohort import Cohort
from pdlightning.data.index import Facts
from pdlightning.inference.forms import InputForm

_LEVEL = 0.005  # for each of six properties
_PERMUTATIONS = 1999
_LEAST_GAIN = 0.25  # of the way from what chance gives to a perfect rule
_MOST_SUBJECTS = 2000  # more would cost time and show nothing new
_SCALE_STEPS = 8  # to a doubling. Smaller differences in intensity count as none

# From [draws, subjects] masks of one class, the sensitivity + specificity - 1 of the best rule for each.
Rule = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Confound:
    """A property that predicts the class."""

    tag: str  # a key of CONFOUNDS
    balanced_accuracy: float  # of the best rule on it, for one class against the rest

    def __str__(self) -> str:
        return (
            f"Warning: the {CONFOUNDS[self.tag]} alone predicts the class, with a balanced accuracy of "
            f"{self.balanced_accuracy:.2f} by subject. A model can score well on this data without learning "
            "the disease."
        )


@lru_cache(maxsize=1)  # each fold's run asks again
def find_confounds(cohort: Cohort) -> list[Confound]:
    """Tests each property against labels permuted between subjects. A subject counts with one sample."""
    rows = cohort.table.drop_duplicates("subject").head(_MOST_SUBJECTS)
    labels, classes = pd.factorize(rows["label"], sort=True)
    if len(classes) < 2:
        return []

    def best(rule: Rule, draws: np.ndarray) -> np.ndarray:
        return np.max([rule(draws == label) for label in range(len(classes))], axis=0)

    found: dict[str, Confound] = {}
    for name, rule in _rules(cohort, rows):
        (observed,) = best(rule, labels[None])
        if name in found or observed < _LEAST_GAIN:
            continue
        chance = best(rule, np.random.default_rng(0).permuted(np.tile(labels, (_PERMUTATIONS, 1)), axis=1))
        p = (1 + (chance >= observed - 1e-9).sum()) / (1 + _PERMUTATIONS)
        if p <= _LEVEL and observed - chance.mean() >= _LEAST_GAIN * (1 - chance.mean()):
            found[name] = Confound(f"confound.{name}", float(1 + observed) / 2)
    return list(found.values())


def _rules(cohort: Cohort, rows: pd.DataFrame) -> Iterator[tuple[str, Rule]]:
    facts_of = {entry.facts.sample: entry.facts for entry in cohort.audit.discovery.entries}
    facts = [facts_of[sample] for sample in rows["sample"]]
    shapes = [tuple(own.shape) for own in facts]
    yield "size", partial(_by_category, pd.Series(shapes))
    yield "size", partial(_by_threshold, np.array([[np.prod(shape) for shape in shapes]]))
    yield "background", partial(_by_threshold, np.array([[own.levels[0] for own in facts]]))
    # Disease lowers a scan's peak, or raises all else where the image is scaled by its peak. A scanner's
    # scale moves both the same way.
    levels = np.array([own.levels[1:] for own in facts]).T
    yield "scale", partial(_by_threshold, np.round(_SCALE_STEPS * np.log2(np.abs(levels) + 1e-30)))
    yield "format", partial(_by_category, pd.Series(map(_format, facts, rows["path"])))
    for name in ("site", "scanner"):
        if name in rows:
            yield name, partial(_by_category, rows[name])


def _format(facts: Facts, path: str) -> str:
    if facts.form is not InputForm.IMAGE:
        return "DICOM" if facts.modality else "NIfTI"
    return Path(path).suffix.lower().replace("jpeg", "jpg").replace("tiff", "tif")


def _weights(members: np.ndarray) -> np.ndarray:
    """Returns what each subject adds to sensitivity + specificity when a rule takes it for a member."""
    count = members[0].sum()
    return np.where(members, 1 / count, -1 / (members.shape[1] - count))


def _by_category(values: pd.Series, members: np.ndarray) -> np.ndarray:
    codes = pd.factorize(values)[0]
    order = np.argsort(codes)
    starts = np.unique(codes[order], return_index=True)[1]
    return np.add.reduceat(_weights(members)[:, order], starts, axis=1).clip(min=0).sum(axis=1)


def _by_threshold(measures: np.ndarray, members: np.ndarray) -> np.ndarray:
    """Of several measures [measure, subjects], all must be higher in the class, or all lower."""
    weights, lower, higher = _weights(members), [], []
    for values in measures:
        order = np.argsort(values)
        starts = np.unique(values[order], return_index=True)[1]
        below = np.add.reduceat(weights[:, order], starts, axis=1).cumsum(axis=1)
        lower.append(below.max(axis=1))
        higher.append(-below.min(axis=1))
    return np.maximum(np.min(lower, axis=0), np.min(higher, axis=0))
