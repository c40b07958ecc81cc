"""The one fold loop. It keeps each fold's test rows from `Method.fit`, and scores them afterwards."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import pandas as pd

from pdlightning.console import progress
from pdlightning.data.splits import Fold
from pdlightning.evaluation.predictions import make_predictions
from pdlightning.inference.fusion import FusionPredictor
from pdlightning.inference.predictor import Predictor
from pdlightning.methods.base import Context, Details, F, FoldResult, Method, TrainingData
from pdlightning.parallel import map_in_processes
from pdlightning.tracking.store import NO_MODEL


@dataclass(frozen=True, eq=False)
class Outcome:
    """What a run scores and records."""

    predictor: Predictor | None  # None where there is no model to register
    test: pd.DataFrame | None  # predictions; None with `outputs.test=false`
    val: pd.DataFrame | None  # predictions on rows that were neither fitted nor in that fold's test set
    details: Details = field(default_factory=Details)


def cross_validate(method: Method[F], folds: list[Fold], context: Context) -> Outcome:
    """Fits and scores each fold. After several folds, the model is fitted once more on all subjects."""
    as_published = method.experiment.split.as_published
    method.prepare()
    if as_published:
        folds = method.published_folds(folds)

    training_sets = [_training_data(fold, as_published) for fold in folds]
    if len(folds) > 1:
        everyone = method.cohort.table
        training_sets.append(TrainingData(-1, -1, everyone, everyone.iloc[:0], everyone))
    mapping = map_in_processes if method.fits_in_parallel else map
    fitting = mapping(partial(method.fit, context=context), training_sets)
    fits = list(progress(fitting, "Folds", len(training_sets)) if len(folds) > 1 else fitting)

    results = [_score(method, fold, fit) for fold, fit in zip(folds, fits, strict=False)]
    test, val = _stack([one.test for one in results]), _stack([one.val for one in results])
    final, details = fits[-1], method.describe(results, fits[-1])
    if final.why_no_model:
        return Outcome(None, test, val, replace(details, tags={**details.tags, NO_MODEL: final.why_no_model}))
    return Outcome(final.predictor, test, val, details)


def join_fold_runs(outcomes: Iterable[Outcome]) -> Outcome:
    """Joins folds that each trained as a run of its own. The model is the first repeat's soft vote."""
    by_fold, tags = {}, dict[str, str]()
    for outcome in outcomes:
        assert outcome.val is not None
        repeat, fold = outcome.val[["repeat", "fold"]].iloc[0]
        if repeat == 0 and outcome.predictor is None:
            tags = {NO_MODEL: outcome.details.tags[NO_MODEL]}
        # The other repeats' networks, and the figures that refer to them, would only fill memory.
        predictor = outcome.predictor if repeat == 0 else None
        by_fold[repeat, fold] = replace(outcome, predictor=predictor, details=Details())
    folds = [by_fold[key] for key in sorted(by_fold)]
    members = [fold.predictor for fold in folds if fold.predictor]
    several = len(members) > 1
    model = f"the soft vote of the first repeat's {len(members)} folds" if several else "the first one's"
    return Outcome(
        None if tags else FusionPredictor(members, "soft") if several else members[0],
        None if any(fold.test is None for fold in folds) else _stack([fold.test for fold in folds]),
        _stack([fold.val for fold in folds]),
        Details(
            f"A network was trained on each of {len(folds)} splits, and the metrics are those of their own "
            f"test subjects. The model is {model}.",
            tags=tags,
        ),
    )


def _training_data(fold: Fold, as_published: bool) -> TrainingData:
    both = fold.train if as_published else pd.concat([fold.train, fold.val])
    return TrainingData(fold.repeat, fold.fold, fold.train, fold.val, both)


def _score(method: Method[F], fold: Fold, fit: F) -> FoldResult[F]:
    classes, test = method.cohort.classes, None
    val = make_predictions(fit.val_rows, classes, fit.val_output, fold.repeat, fold.fold)
    if method.experiment.outputs.test and len(rows := method.usable(fit, fold.test)):
        test = make_predictions(rows, classes, method.predict(fit, rows), fold.repeat, fold.fold)
    return FoldResult(fold, fit, val, test)


def _stack(tables: Sequence[pd.DataFrame | None]) -> pd.DataFrame | None:
    if all(table is None for table in tables):
        return None
    joined = pd.concat(tables, ignore_index=True)
    return joined.loc[:, ~joined.columns.str.startswith("calibrated_")]  # a stored fold has these
