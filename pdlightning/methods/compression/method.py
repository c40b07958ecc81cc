"""One compression run: nested cross-validation over the plan's folds."""

from dataclasses import dataclass, replace
from importlib.util import find_spec
from typing import Any

import numpy as np
import pandas as pd
from sklearn.preprocessing import StandardScaler

from pdlightning.config.experiment import Experiment
from pdlightning.console import progress
from pdlightning.data.cache import load_images, preprocessing_for
from pdlightning.data.cohort import Cohort
from pdlightning.data.splits import Splits
from pdlightning.data.stratify import subject_folds
from pdlightning.evaluation.metrics import score
from pdlightning.evaluation.predictions import labels_of, make_predictions
from pdlightning.inference.compression.predictor import (
    CompressionPredictor,
    encode,
    pixels_of,
    probabilities_from,
)
from pdlightning.inference.errors import UserError
from pdlightning.inference.predictor import ModelOutput
from pdlightning.inference.preprocess import Preprocessing
from pdlightning.methods.compression.estimators import GRIDS, fit_classifier, fit_encoder
from pdlightning.methods.cores import map_in_processes, single_threaded
from pdlightning.methods.outcome import Outcome


@dataclass(frozen=True)
class _Fitted:
    predictor: CompressionPredictor
    options: dict[str, Any]
    inner: pd.DataFrame  # the inner folds' predictions with those options


@dataclass(frozen=True)
class _Fitter:
    experiment: Experiment
    cohort: Cohort
    spec: Preprocessing

    def images(self, rows: pd.DataFrame) -> np.ndarray:
        positions = pd.Index(self.cohort.table["sample"]).get_indexer(rows["sample"])
        return load_images(self.cohort.table, self.spec)[positions]

    def fit(self, rows: pd.DataFrame) -> _Fitted:
        """The encoder, the grid's choice and the classifier, from `rows` alone."""
        settings, seed, classes = self.experiment.compression, self.experiment.seed, self.cohort.classes
        labels, inner, pixels = (
            labels_of(rows, classes),
            self._inner_folds(rows),
            pixels_of(self.images(rows)),
        )
        grid = GRIDS[settings.classifier]
        with single_threaded():
            layers = fit_encoder(pixels, settings, seed)
            scaler = StandardScaler()
            latent = scaler.fit_transform(encode(pixels, layers))
            answers = [self._out_of_fold(options, latent, labels, inner) for options in grid]
            best = int(np.argmax([score(labels, shares)["balanced_accuracy"] for shares in answers]))
            classifier = fit_classifier(settings.classifier, grid[best], latent, labels, seed)
        predictor = CompressionPredictor(self.spec, layers, scaler, classifier, classes)
        return _Fitted(
            predictor,
            grid[best],
            make_predictions(rows, classes, ModelOutput.from_probabilities(answers[best])),
        )

    def predict(self, fitted: _Fitted, rows: pd.DataFrame) -> pd.DataFrame:
        return make_predictions(rows, self.cohort.classes, fitted.predictor.predict(list(self.images(rows))))

    def _inner_folds(self, rows: pd.DataFrame) -> np.ndarray:
        subjects = rows.groupby("label")["subject"].nunique().reindex(self.cohort.classes, fill_value=0)
        if subjects.min() < 2:
            raise UserError(
                f"The training side has {subjects.min()} subjects of the class {subjects.idxmin()}, and "
                "choosing the classifier's settings needs two. Add subjects, or lower split.test."
            )
        folds = min(self.experiment.compression.inner_folds, int(subjects.min()))
        return subject_folds(rows, folds, self.experiment.split.seed)

    def _out_of_fold(
        self, options: dict[str, Any], latent: np.ndarray, labels: np.ndarray, inner: np.ndarray
    ) -> np.ndarray:
        name, seed = self.experiment.compression.classifier, self.experiment.seed
        shares = np.empty((len(labels), len(self.cohort.classes)))
        for held_out in (inner == fold for fold in np.unique(inner)):
            classifier = fit_classifier(name, options, latent[~held_out], labels[~held_out], seed)
            shares[held_out] = probabilities_from(classifier, latent[held_out])
        return shares


def fit(experiment: Experiment, splits: Splits) -> Outcome:
    settings, as_published = experiment.compression, experiment.split.as_published
    if settings.classifier == "xgboost" and not find_spec("xgboost"):
        raise UserError(
            "compression.classifier=xgboost needs XGBoost. Install pdlightning's extra `xgboost`."
        )
    spec = replace(preprocessing_for(experiment, splits.cohort, settings.size), geometry=settings.geometry)
    load_images(splits.cohort.table, spec)  # here, so that its progress shows and the workers find it
    fitter = _Fitter(experiment, splits.cohort, spec)
    # As published, the validation rows are the test rows.
    sides = [fold.train if as_published else pd.concat([fold.train, fold.val]) for fold in splits.folds]
    several = len(sides) > 1
    sides += [splits.cohort.table] * several
    models = list(progress(map_in_processes(fitter.fit, sides), "Fitting", len(sides)))

    val, test, choices = [], [], []
    for fold, fitted in zip(splits.folds, models, strict=False):
        place = {"repeat": fold.repeat, "fold": fold.fold}
        inner = fitted.inner[fitted.inner["sample"].isin(fold.val["sample"])]
        val.append((fitter.predict(fitted, fold.val) if as_published else inner).assign(**place))
        if experiment.outputs.test:
            test.append(fitter.predict(fitted, fold.test).assign(**place))
        choices.append(place | fitted.options)
    encoder = "pixels" if settings.encoder == "none" else f"{settings.latent} values from {settings.encoder}"
    options = ", ".join(f"{name} {value}" for name, value in models[-1].options.items())
    return Outcome(
        predictor=models[-1].predictor,
        test=pd.concat(test, ignore_index=True) if test else None,
        val=pd.concat(val, ignore_index=True),
        procedure=(
            f"{settings.classifier} on {encoder}, with {options} chosen by inner cross-validation "
            f"over subjects, and {'refitted on all subjects' if several else 'fitted on the training side'}."
        ),
        tables={"compression_choices": pd.DataFrame(choices)},
    )
