"""Runs a study: one parent run, and a child for each row and seed."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from itertools import chain

import pandas as pd

from pdlightning.caveats import MEMBER_CHANGED_TAG, SHUFFLED, caveats_of
from pdlightning.config.loading import load_experiment
from pdlightning.config.study import Study
from pdlightning.console import counted, notice, progress
from pdlightning.models.fuse import fuse
from pdlightning.signals import stoppable
from pdlightning.storage import digest
from pdlightning.studies.description import failures_list, rows_table
from pdlightning.studies.executors.jobs import Job
from pdlightning.studies.grid import ChildRun, Grid
from pdlightning.studies.parent import (
    UNDELIVERED,
    IncompleteError,
    ParentRunner,
    experiment_digest,
    mean_metrics,
)
from pdlightning.tracking.causes import without_private
from pdlightning.tracking.logger import RunLogger
from pdlightning.tracking.names import child_name, marked_name
from pdlightning.tracking.store import REPORT, RunRecord
from pdlightning.training.train import train

_SPLITTING_KEYS = ("split.", "data.root", "data.labels", "data.layout", "data.subject_pattern")


@dataclass(frozen=True)
class StudyResult:
    """The parent run's id, its children, and their results."""

    run_id: str
    runs: list[str]
    metrics: dict[str, float]  # of the headline row
    rows: dict[str, list[RunRecord]]  # the finished runs, by label
    failed: dict[str, str]  # the cause, by run name

    @property
    def table(self) -> pd.DataFrame:
        """A line for each finished row: its count of runs, the means of their metrics, and its marks."""
        lines = []
        for label, runs in self.rows.items():
            marks = dict.fromkeys(caveat for run in runs for caveat in caveats_of(run.tags))
            lines.append({"cell": label, "runs": len(runs), **mean_metrics(runs), "marks": ", ".join(marks)})
        return pd.DataFrame(lines)


def run_study(study: Study, grid: Grid, force: bool = False) -> StudyResult:
    """Runs what is unfinished of a study. `force` takes it over from another machine."""
    for key in grid.varied_keys:
        if key.startswith(_SPLITTING_KEYS):
            notice(f"The cells differ in {key}, so they don't share their splits and can't be paired.")
    with stoppable():
        return _StudyRunner(study, grid, force).run()


class _StudyRunner(ParentRunner):
    def __init__(self, study: Study, grid: Grid, force: bool) -> None:
        super().__init__(study, grid.experiments, force)
        self.grid = grid
        self.failed: dict[str, str] = {}

    def run(self) -> StudyResult:
        grid, key = self.grid, self._key()
        earlier = self.store.with_key(key)
        finished = _finished(self._children(earlier.id)) if earlier else {}
        waiting = [child for child in grid.children if child not in finished]
        trained = sum(child.row.experiment is not None for child in grid.children)
        pool = self.start_workers(trained) if waiting else nullcontext()
        # The workers start first, so that a refusal leaves no run behind.
        with suppress(IncompleteError), pool as workers, self.open_run("study", key) as logger:
            logger.set_tags({"grid_keys": grid.varied_keys, "pdlightning.seeds": grid.seeds})
            logger.log_progress(len(finished), len(grid.children), "run")
            if grid.headline:
                logger.set_tags({"headline": grid.headline.label})
            notice(f"{len(finished)} of its {len(grid.children)} runs are finished.")
            if waiting or MEMBER_CHANGED_TAG in logger.tags:
                logger.withdraw([REPORT])
            if workers:
                done = len(finished)
                jobs = chain(workers.run(self._cell_jobs(waiting)), workers.run(self._fusion_jobs()))
                for job in progress(jobs, self.config.name, len(waiting)):
                    notice(f"[{job.name}] {f'Failed: {job.error}' if job.error else 'Finished.'}")
                    if job.error:
                        self.failed[job.name] = job.error
                    logger.log_progress(done := done + (not job.error), len(grid.children), "run")
            self.result = self._log_result(logger)
            if self.failed:
                raise IncompleteError(f"{counted(len(self.failed), 'run')} gave no result.")
        return self.result

    def varied_settings(self) -> list[str]:
        return self.grid.varied_keys + ["seed"] * (len(self.grid.seeds) > 1)

    def details(self, logger: RunLogger) -> list[str]:
        runs = {child.name: run for child, run in self._children(self.run_id).items()}
        causes = {name: without_private(cause, self.private_names) for name, cause in self.failed.items()}
        headline = self.grid.headline.label if self.grid.headline else None
        return [failures_list(causes, runs), *rows_table(self.store, self.result.rows, headline)]

    def _key(self) -> str:
        """Returns the resume key. More seeds or permutations keep it; other cells or data change it."""
        rows = {
            row.label: experiment_digest(row.experiment) if row.experiment else row.fusion
            for row in self.grid.rows
        }
        return f"study-{digest(self.config.name, rows, self.grid.seeds[0], self.data_digest)}"

    def _cell_jobs(self, waiting: Iterable[ChildRun]) -> Iterator[Job]:
        for child in waiting:
            if not child.row.experiment:
                continue
            self.wait_for_store()
            changes = {
                "seed": child.seed,
                "tracking.name": child.unmarked_name,
                "tracking.tags": self._tags(child),
            }
            if child.shuffled:
                changes |= {"control": "shuffled-labels", "outputs.figures": False, "outputs.umap": False}
            experiment = load_experiment(child.row.experiment, changes)
            yield Job(child.name, partial(train, experiment, **self.train_options(child.name)))

    def _fusion_jobs(self) -> Iterator[Job]:
        finished = _finished(self._children(self.run_id))
        for child in self.grid.children:  # also those whose members have only now changed
            if child in finished or not (fusion := child.row.fusion):
                continue
            runs = [finished[member].id for member in child.members if member in finished]
            if len(runs) < len(child.members):
                self.failed[child.name] = "one of its members didn't finish."
                continue
            name = marked_name(child_name(self.name, child.unmarked_name), finished[child.members[0]].tags)
            call = partial(fuse, runs, fusion.rule, top_k=fusion.top_k, name=name, tags=self._tags(child))
            yield Job(child.name, partial(call, parent=self.run_id, resume_key=self.child_key(child.name)))

    def _log_result(self, logger: RunLogger) -> StudyResult:
        records, rows = self._children(self.run_id), defaultdict(list)
        finished = _finished(records)
        for child in self.grid.children:
            if child in finished:
                rows[child.label].append(finished[child])
            else:
                self.failed.setdefault(child.name, UNDELIVERED)

        metrics, row = {}, self.grid.headline
        if row and not any(ChildRun(row, seed).name in self.failed for seed in self.grid.seeds):
            metrics = mean_metrics(rows[row.label])
            logger.set_tags({"model_run": rows[row.label][0].id})
        logger.withdraw(tags=["model_run"])
        logger.log_results(metrics if row else _range_over_rows(rows))
        return StudyResult(
            self.run_id, [run.id for run in records.values()], metrics, dict(rows), self.failed
        )

    def _tags(self, child: ChildRun) -> dict[str, str]:
        values = {key: value for key, value in child.row.values.items() if key in self.grid.varied_keys}
        tags = {"cell": child.label, "role": child.role, "seed": str(child.seed)}
        tags["cell_values"] = json.dumps(values)
        return tags | ({"control_of": child.row.label} if child.shuffled else {})

    def _children(self, parent_id: str) -> dict[ChildRun, RunRecord]:
        self.wait_for_store()
        wanted = {(child.label, str(child.seed)): child for child in self.grid.children}
        runs = {(run.tags.get("cell"), run.tags.get("seed")): run for run in self.store.children(parent_id)}
        return {child: self.flush_if_unfinished(runs[key]) for key, child in wanted.items() if key in runs}


def _range_over_rows(rows: Mapping[str, list[RunRecord]]) -> dict[str, float]:
    """Returns the metrics of a study without a headline row. Its best row's alone would flatter it."""
    means = pd.DataFrame(
        mean_metrics(runs) for runs in rows.values() if SHUFFLED not in caveats_of(runs[0].tags)
    )
    metrics: dict[str, float] = {}
    for key in means.columns.intersection(["test/accuracy", "test/balanced_accuracy", "test/auroc"]):
        metrics |= {f"{key}_of_worst_row": means[key].min(), f"{key}_of_best_row": means[key].max()}
    for key in means.columns.intersection(["test/samples", "test/subjects", "test/majority_baseline"]):
        metrics |= {key: means[key].iloc[0]} if means[key].nunique(dropna=False) == 1 else {}
    return metrics


def _finished(runs: dict[ChildRun, RunRecord]) -> dict[ChildRun, RunRecord]:
    """Keeps the runs with nothing left to do. One without a test score isn't, if the study wants one."""

    def is_finished(child: ChildRun, run: RunRecord) -> bool:
        wants_test = child.row.experiment is None or child.row.experiment.outputs.test
        is_done = run.is_up_to_date if child.row.fusion else run.status == "FINISHED"
        return is_done and ("test/accuracy" in run.metrics or not wants_test)

    return {child: run for child, run in runs.items() if is_finished(child, run)}
