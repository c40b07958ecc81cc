"""Runs a sweep: trials are chosen on validation data, and only the winner sees the test set."""

import json
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import pandas as pd
from optuna.trial import TrialState

from pdlightning.config.experiment import Experiment
from pdlightning.config.loading import flatten, load_experiment
from pdlightning.config.sweep import Sweep
from pdlightning.console import notice, progress
from pdlightning.evaluation.summary import Summary
from pdlightning.inference.errors import UserError
from pdlightning.signals import Pruned, stoppable
from pdlightning.storage import digest
from pdlightning.studies import parent, sweep_figures
from pdlightning.studies.executors.jobs import Job, Workers
from pdlightning.studies.executors.tasks import train_child
from pdlightning.studies.search import Search, experiment_at, open_storage
from pdlightning.tracking.logger import RunLogger
from pdlightning.tracking.store import RunRecord, open_store


@dataclass(frozen=True)
class SweepResult:
    run_id: str
    runs: list[str]
    metrics: dict[str, float]
    winner: str  # its run id
    values: dict[str, Any]
    trials: pd.DataFrame
    summary: list[str]  # the winner's headline, for a terminal


def run_sweep(sweep: Sweep, corners: list[Experiment], force: bool = False) -> SweepResult:
    with stoppable():
        return _Runner(sweep, corners, force).run()


class _Runner:
    search: Search

    def __init__(self, sweep: Sweep, corners: list[Experiment], force: bool) -> None:
        self.sweep, self.corners, self.force = sweep, corners, force
        self.storage = open_storage(sweep)
        self.data = parent.check_data(corners)
        self.store = open_store()
        # Not the number of trials: more of them extend the sweep.
        search = sweep.model_dump(exclude={"base", "trials"})
        self.key = f"sweep-{digest(search, parent.identity(corners[0]), self.data.key)}"

    def run(self) -> SweepResult:
        pool = parent.start_workers(self.sweep, self.corners, self.sweep.length, self.store)
        run = parent.parent_run(self.store, "sweep", self.key, self.sweep, self.corners, self.force)
        with pool as workers, run as logger:
            logger.set_tags(self.data.tags | {"objective": f"best_val/{self.sweep.objective}"})
            self.search = Search(self.sweep, self.storage, logger.run_id)
            for done in progress(workers.run(self._jobs()), self.sweep.name, self.sweep.length):
                # Optuna isn't told of a failure, so the same command tries that trial again.
                outcome = f"Failed: {done.error}" if done.error else self._tell(done.value)
                notice(f"[{done.name}] {outcome}")
            return self._conclude(logger, workers)

    def _jobs(self) -> Iterator[Job]:
        told = {trial.number for trial in self.search.study.trials if trial.state.is_finished()}
        for number in sorted(set(range(self.sweep.length)) - told):
            # The store is the record. What Optuna's storage lacks, it learns from there.
            run = self._run_of(number)
            values = self.search.draw(number, self.corners[0], _values_of(run) if run else None)
            if run and run.status == "FINISHED":
                for epoch, value in self.store.history(run.id, f"val/{self.sweep.objective}").items():
                    self.search.report(number, epoch, value)
                self._tell(number)
            else:
                options = self._options(number)
                yield Job(f"trial {number}", partial(_run_trial, self.sweep, number, values, options))

    def _tell(self, number: int) -> str:
        run = self._run_of(number)
        if not run or run.status != "FINISHED":
            return parent.UNDELIVERED
        value = run.metrics.get(f"best_val/{self.sweep.objective}", math.nan)
        if run.tags.get("pruned") == "true":
            self.search.study.tell(number, state=TrialState.PRUNED)
            return "Pruned."
        if math.isnan(value):
            self.search.study.tell(number, state=TrialState.FAIL)
            return f"Its validation {self.sweep.objective} is undefined."
        self.search.study.tell(number, value)
        return f"Validation {self.sweep.objective} {value:.4f}."

    def _conclude(self, logger: RunLogger, workers: Workers) -> SweepResult:
        runs = {
            trial.number: run for trial in self.search.study.trials if (run := self._run_of(trial.number))
        }
        trials = self._table(runs)
        logger.log_table("tables/trials.csv", trials)
        complete = trials[trials.state == "complete"]
        if complete.empty:
            raise UserError(f"No trial gave a validation {self.sweep.objective}. The causes are above.")
        ranked = complete.sort_values(
            "objective", ascending=self.sweep.direction == "minimize", kind="stable"
        )
        number = int(ranked.trial.iloc[0])
        logger.log_figure("figures/history.png", partial(sweep_figures.history, self.sweep, trials, number))
        logger.log_figure("figures/importance.png", partial(sweep_figures.importance, self.search))

        winner = self._score(number, runs[number], workers)
        if sum("test/accuracy" in run.metrics for other, run in runs.items() if other != number):
            notice(
                "An earlier winner was scored on this test set too. Don't choose between them by that score."
            )
        metrics = parent.final_metrics([winner])
        logger.log_results(metrics)
        logger.set_tags({"model_run": winner.id})
        best = experiment_at(self.sweep, _values_of(winner))
        logger.log_text("winner.yaml", best.to_yaml())
        values = {key: flatten(best.settings()).get(key) for key in self.sweep.space}
        ids = [run.id for run in runs.values()]
        stored = self.store.download(winner.id, "summary.json") if best.outputs.test else None
        summary = Summary.from_dict(json.loads(stored.read_bytes())).lines() if stored else []
        return SweepResult(logger.run_id, ids, metrics, winner.id, values, trials, summary)

    def _score(self, number: int, run: RunRecord, workers: Workers) -> RunRecord:
        experiment = _trial_experiment(self.sweep, number, _values_of(run))
        if experiment.outputs.test and "test/accuracy" not in run.metrics:
            (done,) = workers.run([Job("winner", partial(train_child, experiment, **self._options(number)))])
            if done.error:
                raise UserError(f"The winner, trial {number}, could not be scored: {done.error}")
        return self.store.run(run.id)

    def _table(self, runs: Mapping[int, RunRecord]) -> pd.DataFrame:
        states = {TrialState.COMPLETE: "complete", TrialState.PRUNED: "pruned"}
        return pd.DataFrame(
            {
                "trial": trial.number,
                "state": states.get(trial.state, "failed"),
                "objective": trial.value if trial.state == TrialState.COMPLETE else math.nan,
                **trial.params,
                "run": runs[trial.number].id if trial.number in runs else "",
            }
            for trial in self.search.study.trials
        )

    def _options(self, number: int) -> dict[str, Any]:
        return parent.claim(self.sweep, self.search.study.study_name, f"trial {number}", self.force)

    def _run_of(self, number: int) -> RunRecord | None:
        parent.wait_for_store(self.store)
        run = self.store.with_key(self._options(number)["resume_key"])
        return parent.settled(self.store, run) if run else None


def _values_of(run: RunRecord) -> dict[str, Any]:
    return json.loads(run.tags["cell_values"])


def _trial_experiment(sweep: Sweep, number: int, values: Mapping[str, Any]) -> Experiment:
    name = f"trial {number}"
    tags = {"cell": name, "role": "trial", "cell_values": json.dumps(values)}
    return load_experiment(experiment_at(sweep, values), parent.filed_as(name, tags))


def _run_trial(sweep: Sweep, number: int, values: Mapping[str, Any], options: dict[str, Any]) -> int:
    """Runs in a worker."""
    unseen = {"outputs.test": False, "outputs.umap": False}
    experiment = load_experiment(_trial_experiment(sweep, number, values), unseen)
    if not (sweep.pruning and experiment.method.trains_by_epochs):
        train_child(experiment, **options)
        return number

    from pdlightning.studies.pruning import PruningCallback

    storage = open_storage(sweep)
    search = Search(sweep, storage, options["parent"])
    try:
        train_child(experiment, callbacks=[PruningCallback(search, number)], **options)
    except Pruned:
        pass
    finally:
        storage.engine.dispose()
    return number
