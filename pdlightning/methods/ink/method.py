"""One ink run: in each fold, inner folds by subject choose among the candidates."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import expit

from pdlightning.config.experiment import Experiment
from pdlightning.console import progress
from pdlightning.data.splits import Splits
from pdlightning.data.stratify import subject_folds
from pdlightning.evaluation.predictions import labels_of, make_predictions
from pdlightning.inference.errors import UserError
from pdlightning.inference.ink.drawing import KINDS
from pdlightning.inference.ink.measures import MEASURES
from pdlightning.inference.ink.predictor import InkPredictor, binary_output, logits
from pdlightning.methods.cores import single_threaded
from pdlightning.methods.ink.features import Described, Describer
from pdlightning.methods.ink.linear import fair_weights, fit_line
from pdlightning.methods.outcome import Outcome

Lines = dict[str, np.ndarray]


@dataclass(frozen=True)
class _Choice:
    candidate: str
    lines: Lines
    trained_on: Described
    inner: np.ndarray  # the chosen candidate's probability of the positive class, out of its inner fold
    scores: pd.DataFrame  # a row per candidate


def fit(experiment: Experiment, splits: Splits) -> Outcome:
    classes, as_published = splits.cohort.classes, experiment.split.as_published
    if len(classes) != 2:
        raise UserError(
            f"model.method=ink takes two classes, and the data has {len(classes)}: {', '.join(classes)}. "
            "Choose two with data.task."
        )
    views = sorted({view for candidate in experiment.ink.candidates for view in candidate.split("+")})
    describer = Describer(experiment.ink, views)
    drawings = describer.describe(splits.cohort.table)

    val, test, scores = [], [], []
    for fold in progress(splits.folds, "Folds"):
        # As published, the validation rows are the test rows. Otherwise the inner folds do their job.
        side = drawings.among(fold.train) if as_published else drawings.among(fold.train, fold.val)
        choice, held_out = _choose(side, classes, experiment), drawings.among(fold.test)
        place = {"repeat": fold.repeat, "fold": fold.fold}
        val.append(make_predictions(side.rows, classes, binary_output(choice.inner), **place))
        if experiment.outputs.test:
            answers = binary_output(_probabilities(choice.lines, held_out))
            test.append(make_predictions(held_out.rows, classes, answers, **place))
        scores.append(choice.scores.assign(**place))
    refitted = len(splits.folds) > 1
    if refitted:
        choice = _choose(drawings, classes, experiment)

    encoders = {view: describer.encoder(view) for view in choice.lines if view != "measures"}
    kinds = [KINDS[kind] for kind in np.unique(choice.trained_on.kinds)]
    tables = {"ink_candidates": pd.concat(scores, ignore_index=True)}
    if "measures" in views:
        tables["ink_measures"] = _medians(choice.trained_on)
    return Outcome(
        predictor=InkPredictor(classes, kinds, choice.lines, encoders),
        test=pd.concat(test, ignore_index=True) if test else None,
        val=pd.concat(val, ignore_index=True),
        procedure=(
            f"Logistic regression on the ink ({choice.candidate}), chosen among {len(choice.scores)} by "
            f"inner folds over subjects, and fitted on {'all subjects' if refitted else 'the training side'}."
        ),
        metrics={"pictures_left_out": len(splits.cohort.table) - len(drawings.rows)},
        tags={"ink_candidate": choice.candidate},
        tables=tables,
    )


def _choose(drawings: Described, classes: list[str], experiment: Experiment) -> _Choice:
    """By the Brier score: accuracy on a few people moves in steps too coarse to rank anything."""
    candidates = list(dict.fromkeys(experiment.ink.candidates))
    inner = _inner_folds(drawings.rows, classes, experiment)
    probabilities = np.empty((len(candidates), len(inner)))
    for held_out in (inner == fold for fold in np.unique(inner)):
        lines, unseen = _fit_views(drawings.where(~held_out), classes), drawings.where(held_out)
        probabilities[:, held_out] = [_probabilities(_of(name, lines), unseen) for name in candidates]
    errors, weights = np.abs(probabilities - labels_of(drawings.rows, classes)), fair_weights(drawings.rows)
    brier = np.average(errors**2, axis=1, weights=weights)
    best = int(brier.argmin())
    scores = {
        "candidate": candidates,
        "inner_brier": brier,
        "inner_accuracy": (errors < 0.5).mean(axis=1),
        "chosen": np.arange(len(candidates)) == best,
    }
    lines = _of(candidates[best], _fit_views(drawings, classes))
    return _Choice(candidates[best], lines, drawings, probabilities[best], pd.DataFrame(scores))


def _inner_folds(rows: pd.DataFrame, classes: list[str], experiment: Experiment) -> np.ndarray:
    people = rows.groupby("label")["subject"].nunique().reindex(classes, fill_value=0)
    if people.min() < 2:
        raise UserError(
            f"The training side has {people.min()} of the two subjects of class {people.idxmin()} that inner "
            "folds need. Add subjects, or use more folds."
        )
    return subject_folds(rows, min(experiment.ink.inner_folds, int(people.min())), experiment.seed)


def _fit_views(drawings: Described, classes: list[str]) -> Lines:
    with single_threaded():
        return {
            view: fit_line(view, drawings, labels_of(drawings.rows, classes)) for view in drawings.features
        }


def _of(candidate: str, lines: Lines) -> Lines:
    return {view: lines[view] for view in candidate.split("+")}


def _probabilities(lines: Lines, drawings: Described) -> np.ndarray:
    return expit(logits(lines, drawings.features, drawings.kinds))


def _medians(drawings: Described) -> pd.DataFrame:
    """Each clinical measure's median, by kind and class."""
    table = pd.DataFrame(np.exp(drawings.features["measures"]), columns=MEASURES)
    table = table.assign(kind=np.array(KINDS)[drawings.kinds], label=drawings.rows["label"].to_numpy())
    return table.groupby(["kind", "label"], as_index=False).median()
