"""A sweep's Optuna study: where it is kept, how trials are drawn, and when they are pruned."""

import json
import math
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import product
from pathlib import Path
from typing import Any

import optuna
from sqlalchemy import URL, make_url
from sqlalchemy.exc import ArgumentError, DBAPIError

from pdlightning.config.experiment import Experiment, experiment_schema
from pdlightning.config.loading import apply_overrides, flatten, keys_of, validate
from pdlightning.config.sweep import NEED_PROBABILITIES, Dimension, Sweep
from pdlightning.config.unused import refuse_unused, say_unused
from pdlightning.inference.errors import UserError
from pdlightning.process import quiet_loggers
from pdlightning.storage import digest

_DEFAULT_STORAGE = "sqlite:///mlruns/sweeps.db"


def experiment_at(sweep: Sweep, values: Mapping[str, Any]) -> Experiment:
    """Returns the experiment at one point of the sweep's space."""
    return validate(experiment_schema(), apply_overrides(sweep.base, values), sweep.name)


def boundary_experiments(sweep: Sweep) -> list[Experiment]:
    """Returns the checked experiment at each choice and each end of a range, one key at a time."""
    ends = {key: one.choices or [one.low, one.high] for key, one in sweep.space.items()}
    first = {key: values[0] for key, values in ends.items()}
    experiments = [experiment_at(sweep, first | {key: value}) for key in ends for value in ends[key]]
    _check_split(experiments[0])
    for key in ends.keys() - set().union(*(flatten(experiment.settings()) for experiment in experiments)):
        raise UserError(f"space.{key} has no effect on the method {experiments[0].model.method}. Remove it.")
    methods = dict.fromkeys(experiment.model.method for experiment in experiments)
    refuse_unused(sweep.key_layers, methods, sweep.name)
    for method in methods:
        say_unused([*keys_of(sweep.base), *sweep.space], method)
    _check_objective(sweep.objective, experiments)
    return experiments


def _check_objective(objective: str, experiments: list[Experiment]) -> None:
    for experiment in experiments:
        if objective in NEED_PROBABILITIES and not experiment.method.gives_probabilities:
            raise UserError(
                f"model.method={experiment.model.method} gives no probabilities, so its trials have no "
                f"val/{objective}. Set objective=val/balanced_accuracy, for example."
            )


def _check_split(experiment: Experiment) -> None:
    split = experiment.split
    if split.as_published:
        raise UserError("With split.as_published, the test set would choose the winner. Set it to false.")
    if split.folds or split.by or split.repeats > 1:
        raise UserError(
            "With folds or repeats, test subjects would help to choose the winner. "
            "Set split.folds=null split.by=null split.repeats=1, and cross-validate in a study."
        )


@contextmanager
def open_storage(sweep: Sweep) -> Iterator[optuna.storages.RDBStorage]:
    """Connects to Optuna's database. Inside the block, Optuna logs only its errors."""
    with quiet_loggers("optuna"):
        storage = _connect(sweep)
        try:
            yield storage
        finally:
            storage.engine.dispose()


def _connect(sweep: Sweep) -> optuna.storages.RDBStorage:
    url = _storage_url(sweep)
    is_sqlite = url.get_backend_name() == "sqlite"
    if is_sqlite:
        Path(str(url.database)).parent.mkdir(parents=True, exist_ok=True)
    wait = {"timeout": 60} if is_sqlite else {"connect_timeout": 5}
    try:
        return optuna.storages.RDBStorage(
            url.render_as_string(hide_password=False), {"connect_args": wait, "pool_pre_ping": True}
        )
    except ImportError:
        raise UserError("storage is PostgreSQL, whose driver is missing. Install psycopg2-binary.") from None
    except DBAPIError as error:
        where = url.database if is_sqlite else f"PostgreSQL at {url.host}"
        cause = str(error.orig).strip().splitlines()[0]
        raise UserError(f"storage: {where} can't be used: {cause}.") from None


def _storage_url(sweep: Sweep) -> URL:
    forms = (
        "storage must be sqlite:///FILE or postgresql://USER@HOST/DATABASE, with the password in PGPASSWORD."
    )
    try:
        url = make_url(sweep.storage or _DEFAULT_STORAGE)
    except (ArgumentError, ValueError):
        raise UserError(forms) from None
    if url.get_backend_name() in ("postgresql", "postgres") and "@" not in (url.host or ""):
        return url.set(drivername="postgresql+psycopg2")
    if url.get_backend_name() != "sqlite" or url.database in (None, "", ":memory:"):
        raise UserError(forms)
    if sweep.ray and sweep.pruning:
        raise UserError(
            "Ray's workers can't share an SQLite file. Set storage=postgresql://… or pruning=false."
        )
    return url.set(database=str(Path(url.database).expanduser().absolute()))


class OptunaStudy:
    """A sweep's trials in Optuna, under its parent run's id, so that one database serves many sweeps."""

    def __init__(self, sweep: Sweep, storage: optuna.storages.RDBStorage, parent_id: str) -> None:
        self.sweep, self._storage = sweep, storage
        pruner = optuna.pruners.MedianPruner(sweep.startup_trials, sweep.warmup_epochs)
        self.study = optuna.create_study(
            storage=storage,
            pruner=pruner,
            study_name=parent_id,
            direction=sweep.direction,
            load_if_exists=True,
        )

    def trial(self, number: int) -> optuna.Trial:
        """Returns a trial that was asked for earlier, perhaps by another process."""
        study_id = self._storage.get_study_id_from_name(self.study.study_name)
        trial_id = self._storage.get_trial_id_from_study_id_trial_number(study_id, number)
        return optuna.Trial(self.study, trial_id)

    def draw(self, number: int, example: Experiment, known: Mapping[str, Any] | None) -> dict[str, Any]:
        """Returns a trial's values: those drawn before if there are any, else `known`, else new ones."""
        # Seeded by trial: a sampler seeded once would repeat its first draws after each restart.
        self.study.sampler = optuna.samplers.TPESampler(
            seed=int(digest(example.seed, number)[:8], 16),
            n_startup_trials=self.sweep.startup_trials,
            constant_liar=True,
        )
        if number == len(self.study.get_trials(deepcopy=False)):
            if known := known or self._next_untried():
                self.study.enqueue_trial(self._as_params(known))
            self.study.ask()
        trial, typed = self.trial(number), flatten(example.settings())
        return {key: _suggest(trial, key, one, typed.get(key)) for key, one in self.sweep.space.items()}

    def report(self, number: int, epoch: int, value: float) -> optuna.Trial:
        """Records one epoch's objective for the pruner, and returns the trial."""
        trial = self.trial(number)
        with warnings.catch_warnings(action="ignore"):  # a resumed trial reports some epochs again
            trial.report(value, epoch)
        return trial

    def _next_untried(self) -> dict[str, Any] | None:
        """Returns the next combination of choices, if the sweep has enough trials to try them all."""
        if self.sweep.combinations > self.sweep.trials:
            return None
        space, tried = self.sweep.space, [trial.params for trial in self.study.get_trials(deepcopy=False)]
        choices = [dimension.choices for dimension in space.values()]
        every = (dict(zip(space, picks, strict=True)) for picks in product(*choices))
        return next((values for values in every if self._as_params(values) not in tried), None)

    def _as_params(self, values: Mapping[str, Any]) -> dict[str, Any]:
        return {key: _as_param(self.sweep.space[key], value) for key, value in values.items()}


def _as_param(dimension: Dimension, value: Any) -> Any:
    """Returns a value as Optuna stores it: a choice that isn't text becomes JSON."""
    return json.dumps(value) if dimension.choices and not isinstance(value, str) else value


def _suggest(trial: optuna.Trial, key: str, dimension: Dimension, example: Any) -> Any:
    if dimension.choices:
        choices = {_as_param(dimension, choice): choice for choice in dimension.choices}
        return choices[trial.suggest_categorical(key, list(choices))]
    assert dimension.low is not None and dimension.high is not None
    if isinstance(example, int):
        step = math.ceil(dimension.step or 1)
        return trial.suggest_int(key, int(dimension.low), int(dimension.high), step=step, log=dimension.log)
    return trial.suggest_float(key, dimension.low, dimension.high, step=dimension.step, log=dimension.log)
