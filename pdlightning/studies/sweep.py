"""Runs a sweep: trials are chosen on validation data, and only the winner sees the test set."""

import json
import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import pandas as pd
from optuna.storages import RDBStorage
from optuna.trial import TrialState

from pdlightning.caveats import MEMBER_CHANGED_TAG
from pdlightning.config.experiment import Experiment
from pdlightning.config.loading import flatten, load_experiment
from pdlightning.config.sweep import NEED_PROBABILITIES, Sweep
from pdlightning.console import notice, progress
from pdlightning.inference.errors import UserError
from pdlightning.signals import Pruned, stoppable
from pdlightning.storage import digest
from pdlightning.studies.executors.jobs import Job, Workers
from pdlightning.studies.parent import UNDELIVERED, ParentRunner, experiment_digest, mean_metrics
from pdlightning.studies.search import OptunaStudy, experiment_at, open_storage
from pdlightning.tracking.logger import RunLogger
from pdlightning.tracking.store import REPORT, RunRecord
from pdlightning.training.finalize import RunResult
from pdlightning.training.train import train


@dataclass(frozen=True)
class SweepResult:
    """The parent run's id, its trials, and the winner's settings and test result."""

    run_id: str
    runs: list[str]
    metrics: dict[str, float]
    winner: str  # its run id
    values: dict[str, Any]
    trials: pd.DataFrame
    summary: list[str]  # the winner's headline, for a terminal


def run_sweep(sweep: Sweep, boundaries: list[Experiment], force: bool = False) -> SweepResult:
    """Runs the unfinished trials and tests the winner. `boundaries` are its `boundary_experiments`."""
    with stoppable(), open_storage(sweep) as storage:
        return _SweepRunner(sweep, boundaries, force).run(storage)


class _SweepRunner(ParentRunner):
    config: Sweep

    def run(self, storage: RDBStorage) -> SweepResult:
        sweep = self.config
        settings = sweep.model_dump(exclude={"base", "trials"})  # more trials extend the sweep
        key = f"sweep-{digest(settings, experiment_digest(self.experiments[0]), self.data_digest)}"
        with self.start_workers(sweep.length) as workers, self.open_run("sweep", key) as logger:
            logger.set_tags({"objective": f"best_val/{sweep.objective}"})
            self.search = OptunaStudy(sweep, storage, self.run_id)
            runs = [self._run_of(number) for number in range(sweep.length)] if logger.is_reopened else []
            if MEMBER_CHANGED_TAG in logger.tags or not all(run and run.status == "FINISHED" for run in runs):
                logger.withdraw([REPORT, "figures", "winner.yaml"], ["model_run"])
                logger.log_results({})  # there may be another winner
            for job in progress(workers.run(self._jobs()), sweep.name, sweep.length):
                # Optuna isn't told of a failure, so the same command tries that trial again.
                notice(f"[{job.name}] {f'Failed: {job.error}' if job.error else self._tell(job.value)}")
            return self._log_result(logger, workers)

    def _jobs(self) -> Iterator[Job]:
        told = {trial.number for trial in self.search.study.trials if trial.state.is_finished()}
        for number in sorted(set(range(self.config.length)) - told):
            # The store is the record. What Optuna's storage lacks, it learns from there.
            run = self._run_of(number)
            values = self.search.draw(number, self.experiments[0], _values_of(run) if run else None)
            if run and run.status == "FINISHED":
                for epoch, value in self.store.history(run.id, f"val/{self.config.objective}").items():
                    self.search.report(number, epoch, value)
                self._tell(number)
            else:
                options = self.train_options(f"trial {number}")
                yield Job(f"trial {number}", partial(_run_trial, self.config, number, values, options))

    def _tell(self, number: int) -> str:
        """Gives Optuna a trial's result from the store, and returns a sentence on it."""
        run = self._run_of(number)
        if not run or run.status != "FINISHED":
            return UNDELIVERED
        value = run.metrics.get(f"best_val/{self.config.objective}", math.nan)
        if run.tags.get("pruned") == "true":
            self.search.study.tell(number, state=TrialState.PRUNED)
            return "Pruned."
        if math.isnan(value) and self.config.objective in NEED_PROBABILITIES and not self._has_a_value():
            # All trials share their validation set, and the method too unless it is searched.
            raise UserError(
                f"Trial {number} has no validation {self.config.objective}, which needs probabilities. "
                "The AUROC also needs every class in the validation set. Set objective=val/balanced_accuracy."
            )
        if math.isnan(value):
            self.search.study.tell(number, state=TrialState.FAIL)
            return f"Its validation {self.config.objective} is undefined."
        self.search.study.tell(number, value)
        return f"Validation {self.config.objective} {value:.4f}."

    def _has_a_value(self) -> bool:
        return any(
            trial.state == TrialState.COMPLETE for trial in self.search.study.get_trials(deepcopy=False)
        )

    def _log_result(self, logger: RunLogger, workers: Workers) -> SweepResult:
        from pdlightning.studies import sweep_figures  # it imports scikit-learn, which no worker needs

        numbers = range(len(self.search.study.trials))
        runs = {number: run for number in numbers if (run := self._run_of(number))}
        trials = self._table(runs)
        logger.log_table("tables/trials.csv", trials)
        complete = trials[trials.state == "complete"]
        if complete.empty:
            raise UserError(f"No trial gave a validation {self.config.objective}. The causes are above.")
        scores = complete.set_index("trial").objective
        number = int(scores.idxmin() if self.config.direction == "minimize" else scores.idxmax())
        logger.log_figure("figures/history.png", partial(sweep_figures.history, self.config, trials, number))
        logger.log_figure("figures/importance.png", partial(sweep_figures.importance, self.search))

        winner = self._score(number, runs[number], workers)
        if sum("test/accuracy" in run.metrics for other, run in runs.items() if other != number):
            notice(
                "An earlier winner was scored on this test set too. Don't choose between them by that score."
            )
        metrics = mean_metrics([winner])
        logger.log_results(metrics)
        logger.set_tags({"model_run": winner.id})
        best = experiment_at(self.config, _values_of(winner))
        logger.log_text("winner.yaml", best.to_yaml())
        values = {key: flatten(best.settings()).get(key) for key in self.config.space}
        ids = [run.id for run in runs.values()]
        summary = RunResult.stored(self.store, winner).summary if best.outputs.test else None
        lines = summary.lines() if summary else []
        return SweepResult(logger.run_id, ids, metrics, winner.id, values, trials, lines)

    def _score(self, number: int, run: RunRecord, workers: Workers) -> RunRecord:
        experiment = _trial_experiment(self.config, number, _values_of(run))
        if experiment.outputs.test and "test/accuracy" not in run.metrics:
            options = self.train_options(f"trial {number}")
            (job,) = workers.run([Job("winner", partial(train, experiment, **options))])
            if job.error:
                raise UserError(f"The winner, trial {number}, could not be scored: {job.error}")
        return self.store.run(run.id)

    def _table(self, runs: Mapping[int, RunRecord]) -> pd.DataFrame:
        states = {TrialState.COMPLETE: "complete", TrialState.PRUNED: "pruned"}
        lines = []
        for trial in self.search.study.trials:
            run, state = runs.get(trial.number), states.get(trial.state, "failed")
            state = "deleted" if not run and trial.state in states else state  # so it can't win
            # Not Optuna's value: a trial may have got more epochs since it was told.
            value = run.metrics.get(f"best_val/{self.config.objective}") if run else None
            line: dict[str, Any] = {"trial": trial.number, "state": state}
            line["objective"] = value if state == "complete" and value is not None else math.nan
            lines.append(line | trial.params | {"run": run.id if run else ""})
        return pd.DataFrame(lines)

    def _run_of(self, number: int) -> RunRecord | None:
        self.wait_for_store()
        run = self.store.with_key(self.child_key(f"trial {number}"))
        return self.flush_if_unfinished(run) if run else None


def _values_of(run: RunRecord) -> dict[str, Any]:
    return json.loads(run.tags["cell_values"])


def _trial_experiment(sweep: Sweep, number: int, values: Mapping[str, Any]) -> Experiment:
    name = f"trial {number}"
    tags = {"cell": name, "role": "trial", "cell_values": json.dumps(values)}
    return load_experiment(experiment_at(sweep, values), {"tracking.name": name, "tracking.tags": tags})


def _run_trial(sweep: Sweep, number: int, values: Mapping[str, Any], options: dict[str, Any]) -> int:
    """Trains one trial in a worker, without its test set, and returns its number."""
    without_test = {"outputs.test": False, "outputs.umap": False}
    experiment = load_experiment(_trial_experiment(sweep, number, values), without_test)
    if sweep.pruning and experiment.method.trains_by_epochs:
        from pdlightning.studies.pruning import PruningCallback

        with open_storage(sweep) as storage, suppress(Pruned):
            callback = PruningCallback(OptunaStudy(sweep, storage, options["parent"]), number)
            train(experiment, callbacks=[callback], **options)
    else:
        train(experiment, **options)
    return number
