"""What a census run records of its search. The report builds the paper's tables from these."""

import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from pdlightning.data.cohort import Cohort
from pdlightning.evaluation.predictions import make_predictions
from pdlightning.inference.census.geometry import read_series
from pdlightning.inference.census.predictor import CensusPredictor
from pdlightning.inference.census.stages import Presets
from pdlightning.inference.predictor import ModelOutput
from pdlightning.methods.base import Details, FoldResult
from pdlightning.methods.census.figures import relevance_figure, transform_figure
from pdlightning.methods.census.fitting import CensusFit, CensusFitter
from pdlightning.methods.census.folds import OuterFold
from pdlightning.methods.census.search import Configuration, models_of


def describe_search(
    fitter: CensusFitter, results: Sequence[FoldResult[CensusFit]], final: CensusFit, fitted_on: str
) -> Details:
    """Returns a run's tables and figures, and its procedure in a sentence."""
    cohort, scheme, fits = fitter.cohort, fitter.scheme, [result.fit for result in results]
    # A training side may lack the slices for a count, which is then left out for all.
    keys = [key for key in fits[0].selection.choices if all(key in fit.selection.choices for fit in fits)]
    example = read_series(Path(cohort.table["path"].iloc[final.outer_fold.outer[scheme].fitted[0]])).voxels
    predictors = {
        key: fitter.predictor(choice, final.outer_fold)
        for key, choice in final.selection.choices.items()
        if key[1] == scheme
    }
    # Means over the folds: `kept` becomes the share of them that kept the slice.
    rankings = pd.concat(fit.selection.ranking for fit in fits)
    tables = {
        "choices": _choices_table(fits, keys, scheme),
        "relevance": rankings.groupby("slice", as_index=False).mean(),
        "timing": _timing_table(predictors, example),
    }
    if results[0].test is not None:
        tables["predictions"], tables["models"] = _test_tables(fitter, results, keys)

    number = int(tables["relevance"]["slice"][tables["relevance"]["score"].idxmax()])
    frame = fitter.extractor.frames_of(example, number - 1)[0].copy()  # so that the series can be freed
    unit = fitter.extractor.unit_of(example)
    figures: dict[str, Callable[[], Figure]] = {
        "slice_relevance": partial(relevance_figure, tables["relevance"]),
        "census_transform": partial(transform_figure, frame, number, fitter.extractor.transform, unit),
    }
    choice = final.selection.choices[final.selection.best(scheme)]
    how = "chosen by inner cross-validation over subjects unless the config fixed them"
    if fitter.as_published:
        how = "chosen as published, by the test scores that the run reports"
    return Details(
        f"{' then '.join(choice.model)} on slices {[i + 1 for i in choice.slices]}, {how}, and {fitted_on}.",
        tables={f"census/{name}": table for name, table in tables.items()},
        figures=figures,
        split=_split_table(cohort, [fit.outer_fold for fit in fits], scheme) if fitter.as_published else None,
    )


def _test_tables(
    fitter: CensusFitter, results: Sequence[FoldResult[CensusFit]], keys: Sequence[Configuration]
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The test predictions of each configuration's chosen model, and the test scores of every model."""
    cohort, search, predictions = fitter.cohort, fitter.search, []
    cases = [
        (result.fit.outer_fold.with_test(cohort.positions(result.fold.test)), result.fit.selection, key)
        for result in results
        for key in keys
    ]
    confusions: dict[Configuration, dict[int, np.ndarray]] = defaultdict(dict)
    for (fold, selection, key), predicted in zip(cases, search.test(cases), strict=True):
        rows = fold.outer[key[1]].scored
        chosen = ModelOutput(predicted[models_of(key[1], search.config).index(selection.choices[key].model)])
        table = make_predictions(cohort.table.iloc[rows], cohort.classes, chosen, fold.repeat, fold.fold)
        headline = key == selection.best(fitter.scheme)
        predictions.append(table.assign(count=str(key[0]), scheme=key[1], headline=headline))
        counted = _confusion_matrices(search.labels[rows], predicted, len(cohort.classes))
        confusions[key][fold.repeat] = confusions[key].get(fold.repeat, 0) + counted
    models = [
        _model_scores(key, models_of(key[1], search.config), np.stack(list(repeats.values())))
        for key, repeats in confusions.items()
    ]
    return pd.concat(predictions, ignore_index=True), pd.concat(models, ignore_index=True)


def _confusion_matrices(labels: np.ndarray, predicted: np.ndarray, size: int) -> np.ndarray:
    """Returns counts of [models, true class, predicted class], from predictions of [models, rows]."""
    cells = (np.arange(len(predicted))[:, None] * size + labels) * size + predicted
    return np.bincount(cells.ravel(), minlength=len(predicted) * size**2).reshape(-1, size, size)


def _model_scores(key: Configuration, models: Sequence[Presets], confusions: np.ndarray) -> pd.DataFrame:
    """`confusions` is [repeats, models, true class, predicted class]."""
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


def _choices_table(fits: Sequence[CensusFit], keys: Sequence[Configuration], scheme: str) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "repeat": fit.outer_fold.repeat,
            "fold": fit.outer_fold.fold,
            "count": str(key[0]),
            "scheme": key[1],
            "slices": " ".join(str(index + 1) for index in choice.slices),
            **_named(choice.model),
            "score": choice.score,
            "headline": key == fit.selection.best(scheme),
        }
        for fit in fits
        for key, choice in fit.selection.choices.items()
        if key in keys
    )


def _timing_table(predictors: dict[Configuration, CensusPredictor], voxels: np.ndarray) -> pd.DataFrame:
    """The seconds that each configuration's model takes for one series, once that is read."""
    rows = []
    for (count, _), predictor in predictors.items():
        # Untimed: the first calls load the compiled kernel.
        predictor.extractor.extract(voxels[..., :1, :1], predictor.slices[:1])
        start = time.perf_counter()
        features = predictor.extractor.extract(voxels, predictor.slices).ravel()
        extracted = time.perf_counter()
        predictor.predict([features])
        seconds = {"features": extracted - start, "classification": time.perf_counter() - extracted}
        rows.append({"count": str(count), "slices": len(predictor.slices), **seconds})
    return pd.DataFrame(rows)


def _split_table(cohort: Cohort, outer_folds: Sequence[OuterFold], scheme: str) -> pd.DataFrame:
    """split.csv as published: a sample whose copies fell on both sides has a row for each side."""
    parts = []
    for one in outer_folds:
        for part, copied in (("train", one.outer[scheme].fitted), ("test", one.outer[scheme].scored)):
            rows, copies = np.unique(copied, return_counts=True)
            table = cohort.table.iloc[rows][["sample", "subject", "label", "kind"]]
            parts.append(table.assign(repeat=one.repeat, fold=one.fold, part=part, copies=copies))
    return pd.concat(parts, ignore_index=True)
