"""One census run, from the plan to its Outcome."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from pdlightning.config.experiment import Experiment
from pdlightning.console import notice
from pdlightning.data.cohort import Cohort
from pdlightning.data.splits import Splits
from pdlightning.evaluation.predictions import labels_of
from pdlightning.inference.census.features import Recipe
from pdlightning.inference.census.geometry import read_series
from pdlightning.inference.census.predictor import CensusPredictor
from pdlightning.inference.errors import UserError
from pdlightning.methods.census import tables
from pdlightning.methods.census.config import CensusConfig
from pdlightning.methods.census.features import load_features
from pdlightning.methods.census.figures import transform_figure
from pdlightning.methods.census.folds import OuterFold, make_outer_folds
from pdlightning.methods.census.search import Choice, Search
from pdlightning.methods.census.slice_figures import relevance_figure
from pdlightning.methods.outcome import Outcome


def fit(experiment: Experiment, splits: Splits) -> Outcome:
    settings, cohort, as_published = experiment.census, splits.cohort, experiment.split.as_published
    schemes = _schemes(settings, cohort.classes)
    recipe = Recipe(settings.transform, settings.frames, settings.first_frames)
    features = load_features(cohort.table, recipe, max(settings.slices or [1]))
    search = Search(features, labels_of(cohort.table, cohort.classes), settings, experiment.seed)
    outer_folds, final = make_outer_folds(splits, experiment.split, schemes, settings.inner_folds)
    selections = search.select([one.inner_cv for one in (*outer_folds, final)])

    scheme, selection = schemes[0], selections[final.inner_cv]
    best, predictors = selection.best(scheme), {}
    for key, choice in selection.choices.items():
        if key[1] == scheme:  # every slice count's, to time them
            fitted = search.trial([choice.model], choice.slices, final.outer[scheme]).fit()
            predictors[key] = CensusPredictor(
                recipe, features.geometry, choice.slices, fitted, cohort.classes
            )

    example = read_series(Path(cohort.table["path"].iloc[final.outer[scheme].fitted[0]])).voxels
    found = {
        "choices": tables.choices_table(outer_folds, selections, scheme),
        "relevance": tables.relevance_table(outer_folds, selections),
        "timing": tables.timing_table(predictors, example),
    }
    if experiment.outputs.test:
        found["predictions"], found["models"] = tables.score_tests(
            search, cohort, outer_folds, selections, scheme
        )
    return Outcome(
        predictor=predictors[best],
        test=_headline(found["predictions"]) if experiment.outputs.test else None,
        val=_validation(cohort, outer_folds, selections, scheme),
        procedure=_procedure(selection.choices[best], experiment, len(outer_folds)),
        tables={f"census/{name}": table for name, table in found.items()},
        figures=_figures(found["relevance"], recipe, example),
        split=tables.split_table(cohort, outer_folds, scheme) if as_published else None,
    )


def _headline(predictions: pd.DataFrame) -> pd.DataFrame:
    own = predictions[predictions["headline"]]
    return own.drop(columns=["count", "scheme", "headline"]).reset_index(drop=True)


def _figures(relevance: pd.DataFrame, recipe: Recipe, voxels: np.ndarray) -> dict[str, Callable[[], Figure]]:
    number = int(relevance["slice"][relevance["score"].idxmax()])
    frame = recipe.frames_of(voxels, number - 1)[0].copy()  # so that the series can be freed
    return {
        "slice_relevance": partial(relevance_figure, relevance),
        "census_transform": partial(transform_figure, frame, number, recipe.transform),
    }


def _schemes(settings: CensusConfig, classes: Sequence[str]) -> tuple[str, ...]:
    if settings.classifier:
        if len(settings.classifier) == 2 and len(classes) != 3:
            raise UserError(
                f"census.classifier names two stages, which need three classes; "
                f"the data has {list(classes)}. Name one preset."
            )
        return ("two-stage",) if len(settings.classifier) == 2 else ("multiclass",)
    if len(classes) != 3 and "two-stage" in settings.schemes:
        notice(f"Two stages need three classes, and the data has {len(classes)}: one classifier decides.")
        return ("multiclass",)
    return settings.schemes


def _validation(
    cohort: Cohort, outer_folds: Sequence[OuterFold], selections: tables.Selections, scheme: str
) -> pd.DataFrame:
    """What the choice was made by: inner folds' answers for the validation rows, or the paper's tests."""
    parts = []
    for one in outer_folds:
        selection = selections[one.inner_cv]
        answers = selection.choices[selection.best(scheme)].answers[one.val]
        parts.append(tables.predictions_for(cohort, one, one.inner_cv.scored(scheme)[one.val], answers))
    return pd.concat(parts, ignore_index=True)


def _procedure(choice: Choice, experiment: Experiment, folds: int) -> str:
    what = f"{' then '.join(choice.model)} on slices {[index + 1 for index in choice.slices]}"
    if experiment.split.as_published:
        how = "chosen as published, by the test scores that the run reports"
    else:
        how = "with open choices made by inner cross-validation over subjects"
    fitted = (
        f"refitted on all subjects after the run's {folds} splits"
        if folds > 1
        else "fitted on the training side"
    )
    return f"{what}, {how}, and {fitted}."
