"""What a census run records of its search. The report builds the paper's tables from these."""

import time
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import pandas as pd

from pdlightning.data.cohort import Cohort
from pdlightning.evaluation.predictions import make_predictions
from pdlightning.inference.census.hierarchy import Presets
from pdlightning.inference.census.predictor import CensusPredictor
from pdlightning.inference.predictor import ModelOutput
from pdlightning.methods.census.folds import InnerCV, OuterFold
from pdlightning.methods.census.search import Configuration, Search, Selection, models_of

Selections = dict[InnerCV, Selection]


def predictions_for(cohort: Cohort, one: OuterFold, rows: np.ndarray, answers: np.ndarray) -> pd.DataFrame:
    return make_predictions(
        cohort.table.iloc[rows], cohort.classes, ModelOutput(answers), one.repeat, one.fold
    )


def score_tests(
    search: Search, cohort: Cohort, outer_folds: Sequence[OuterFold], selections: Selections, scheme: str
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The test predictions of each configuration's chosen model, and the test scores of every model.

    The run's own predictions are those marked `headline`: the best configuration of `scheme`.
    """
    predictions = []
    size = len(cohort.classes)
    confusions: dict[Configuration, dict[int, np.ndarray]] = defaultdict(dict)
    for one, key, answers in search.test(outer_folds, selections):
        selection, rows = selections[one.inner_cv], one.outer[key[1]].scored
        chosen = models_of(key[1], search.settings).index(selection.choices[key].model)
        table = predictions_for(cohort, one, rows, answers[chosen])
        predictions.append(
            table.assign(count=str(key[0]), scheme=key[1], headline=key == selection.best(scheme))
        )
        counted = confusion_matrices(search.labels[rows], answers, size)
        confusions[key][one.repeat] = confusions[key].get(one.repeat, 0) + counted
    models = [
        _model_scores(key, models_of(key[1], search.settings), np.stack(list(repeats.values())))
        for key, repeats in confusions.items()
    ]
    return pd.concat(predictions, ignore_index=True), pd.concat(models, ignore_index=True)


def confusion_matrices(labels: np.ndarray, answers: np.ndarray, size: int) -> np.ndarray:
    """[models, true class, answered class], from answers of [models, rows]."""
    cells = (np.arange(len(answers))[:, None] * size + labels) * size + answers
    return np.bincount(cells.ravel(), minlength=len(answers) * size**2).reshape(-1, size, size)


def _model_scores(key: Configuration, models: Sequence[Presets], confusions: np.ndarray) -> pd.DataFrame:
    """`confusions` is [repeats, models, true class, answered class]."""
    hits, sizes = np.einsum("rmcc->rmc", confusions), confusions.sum(axis=3)
    accuracy = pd.DataFrame(hits.sum(axis=2) / sizes.sum(axis=2))
    balanced = (hits / np.maximum(sizes, 1)).sum(axis=2) / (sizes > 0).sum(axis=2)
    table = pd.DataFrame([{"count": str(key[0]), "scheme": key[1], **_named(model)} for model in models])
    table = table.assign(
        accuracy=accuracy.mean(), accuracy_sd=accuracy.std(), balanced_accuracy=balanced.mean(axis=0)
    )
    return table.sort_values("accuracy", ascending=False, kind="stable")


def _named(model: Presets) -> dict[str, str]:
    return {"first": model[0], "second": "".join(model[1:])}


def choices_table(outer_folds: Sequence[OuterFold], selections: Selections, scheme: str) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "repeat": one.repeat,
            "fold": one.fold,
            "count": str(key[0]),
            "scheme": key[1],
            "slices": " ".join(str(index + 1) for index in choice.slices),
            **_named(choice.model),
            "score": choice.score,
            "headline": key == selections[one.inner_cv].best(scheme),
        }
        for one in outer_folds
        for key, choice in selections[one.inner_cv].choices.items()
    )


def relevance_table(outer_folds: Sequence[OuterFold], selections: Selections) -> pd.DataFrame:
    """Means over the rounds: `kept` is the share of them that kept the slice."""
    rankings = pd.concat(selections[one.inner_cv].shortlist.ranking for one in outer_folds)
    return rankings.groupby("slice", as_index=False).mean()


def timing_table(predictors: dict[Configuration, CensusPredictor], voxels: np.ndarray) -> pd.DataFrame:
    """The seconds that each configuration's model takes for one series, once that is read."""
    rows = []
    for (count, _), predictor in predictors.items():
        # Untimed: the first calls load the compiled kernel.
        predictor.recipe.features(voxels[..., :1, :1], predictor.slices[:1])
        start = time.perf_counter()
        features = predictor.recipe.features(voxels, predictor.slices).ravel()
        extracted = time.perf_counter()
        predictor.predict([features])
        seconds = {"features": extracted - start, "classification": time.perf_counter() - extracted}
        rows.append({"count": str(count), "slices": len(predictor.slices), **seconds})
    return pd.DataFrame(rows)


def split_table(cohort: Cohort, outer_folds: Sequence[OuterFold], scheme: str) -> pd.DataFrame:
    """split.csv as published: a sample whose copies fell on both sides has a row for each side."""
    parts = []
    for one in outer_folds:
        for part, copied in (("train", one.outer[scheme].fitted), ("test", one.outer[scheme].scored)):
            rows, copies = np.unique(copied, return_counts=True)
            table = cohort.table.iloc[rows][["sample", "subject", "label", "kind"]]
            parts.append(table.assign(repeat=one.repeat, fold=one.fold, part=part, copies=copies))
    return pd.concat(parts, ignore_index=True)
