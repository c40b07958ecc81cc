"""Stratified splits by subject. They depend on the samples and the seed, not on paths or row order."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Collection

import numpy as np
import pandas as pd

from pdlightning.data.classes import canonical_name, sort_classes
from pdlightning.inference.errors import UserError

Seed = int | str


def subject_folds(table: pd.DataFrame, folds: int, seed: Seed) -> np.ndarray:
    """Returns a fold number for each row. Folds differ by at most one subject, per class and in all."""
    dealt = [subject for stratum in _strata(table, seed) for subject in stratum]
    fold_of = {subject: position % folds for position, subject in enumerate(dealt)}
    return np.array([fold_of[subject] for subject in table["subject"].tolist()], dtype=int)


def inner_folds(rows: pd.DataFrame, classes: list[str], most: int, seed: Seed) -> np.ndarray:
    """Returns an inner fold for each row of a training side. Every fold gets a subject of each class."""
    subjects = rows.groupby("label")["subject"].nunique().reindex(classes, fill_value=0)
    if subjects.min() < 2:
        raise UserError(
            f"Inner folds need two training subjects of each class, and class {subjects.idxmin()} has "
            f"{subjects.min()}. Add subjects, use more folds, or lower split.test."
        )
    return subject_folds(rows, min(most, int(subjects.min())), seed)


def holdout_mask(
    table: pd.DataFrame, share: float, seed: Seed, leave: int = 1, barred: Collection[str] = ()
) -> np.ndarray:
    """Masks the rows of `share` of each class's subjects: at least one, provided `leave` then remain.

    `barred` subjects are passed over, even where too few others remain to fill the share.
    """
    chosen = set()
    for stratum in _strata(table, seed):
        count = min(max(1, int(share * len(stratum) + 0.5)), max(0, len(stratum) - leave))
        chosen.update([subject for subject in stratum if subject not in barred][:count])
    return np.array([subject in chosen for subject in table["subject"].tolist()], dtype=bool)


def majority_labels(table: pd.DataFrame) -> dict[str, str]:
    """Returns each subject's commonest label. A person can change class between visits."""
    counts = Counter(zip(table["subject"].tolist(), table["label"].tolist(), strict=True))
    return dict(sorted(counts, key=lambda pair: (counts[pair], canonical_name(pair[1]))))


def hash_shuffle(subjects: list[str], seed: Seed) -> list[str]:
    """Shuffles subjects by a hash, since random generators may change between versions of a library."""
    return sorted(subjects, key=lambda subject: hashlib.sha256(f"{seed} {subject}".encode()).digest())


def _strata(table: pd.DataFrame, seed: Seed) -> list[list[str]]:
    kinds: dict[str, str] = {}
    if "kind" in table:
        pairs = set(zip(table["subject"].tolist(), table["kind"].tolist(), strict=True))
        # Where nobody has drawn both kinds, each kind needs its own share of every part.
        kinds = dict(pairs) if len(dict(pairs)) == len(pairs) else {}
    strata = defaultdict(list)
    for subject, label in majority_labels(table).items():
        strata[canonical_name(label), kinds.get(subject, "")].append(subject)
    # In the classes' order, so that those that a task merges are dealt one after the other.
    order = sort_classes(label for label, _ in strata)
    keys = sorted(strata, key=lambda key: (order.index(key[0]), key))
    return [hash_shuffle(strata[key], seed) for key in keys]
