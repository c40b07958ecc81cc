"""Runs a study: one parent run, and a child for each row and seed."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from functools import partial

from pdlightning.config.loading import load_experiment
from pdlightning.config.study import Study
from pdlightning.console import notice, progress
from pdlightning.signals import stoppable
from pdlightning.storage import digest
from pdlightning.studies import parent
from pdlightning.studies.executors.jobs import Job, Workers
from pdlightning.studies.executors.tasks import fuse_children, train_child
from pdlightning.studies.grid import Child, Grid
from pdlightning.tracking.logger import RunLogger
from pdlightning.tracking.store import RunRecord, open_store

_SPLITTING_KEYS = ("split.", "data.root", "data.labels", "data.subject_pattern")


@dataclass(frozen=True)
class StudyResult:
    run_id: str
    runs: list[str]
    metrics: dict[str, float]  # of the headline row
    rows: dict[str, list[RunRecord]]  # the finished runs, by label
    failed: dict[str, str]  # the cause, by run name


class _Incomplete(Exception):
    """Ends the parent run as FAILED."""


def run_study(study: Study, grid: Grid, force: bool = False) -> StudyResult:
    for key in grid.varied_keys:
        if key.startswith(_SPLITTING_KEYS):
            notice(f"The cells differ in {key}, so they don't share their splits and can't be paired.")
    with stoppable():
        return _Runner(study, grid, force).run()


class _Runner:
    def __init__(self, study: Study, grid: Grid, force: bool) -> None:
        self.study, self.grid, self.force = study, grid, force
        self.data = parent.check_data(grid.experiments)
        self.store = open_store()
        self.key = f"study-{self._identity()}"
        self.failed: dict[str, str] = {}

    def _identity(self) -> str:
        """More seeds or permutations extend a study. Other cells or other data make a new one."""
        rows = {
            row.label: parent.identity(row.experiment) if row.experiment else row.fusion
            for row in self.grid.rows
        }
        return digest(self.study.name, rows, self.grid.seeds[0], self.data.key)

    def run(self) -> StudyResult:
        children, experiments = self.grid.children, self.grid.experiments
        earlier = self.store.with_key(self.key)
        finished = self._finished(earlier.id) if earlier else {}
        waiting = [child for child in children if child not in finished]
        trained = sum(child.row.experiment is not None for child in children)
        pool = (
            parent.start_workers(self.study, experiments, trained, self.store) if waiting else nullcontext()
        )
        run = parent.parent_run(self.store, "study", self.key, self.study, experiments, self.force)
        # The workers start first, so that a refusal leaves no run behind.
        with suppress(_Incomplete), pool as workers, run as logger:
            self._describe(logger)
            notice(f"{len(children) - len(waiting)} of its {len(children)} runs are finished.")
            if workers:
                self._work(workers, waiting, logger.run_id)
            result = self._conclude(logger)
            if self.failed:
                raise _Incomplete
        return result

    def _describe(self, logger: RunLogger) -> None:
        grid = self.grid
        labels = [row.label for row in grid.rows]
        tags = {"grid_keys": json.dumps(grid.varied_keys), "rows": json.dumps(labels)}
        if grid.headline:
            tags["headline"] = grid.headline.label
        logger.set_tags(self.data.tags | tags)

    def _work(self, workers: Workers, waiting: list[Child], parent_id: str) -> None:
        def all_done() -> Iterator[tuple[str, str | None]]:
            cells = (self._training(child, parent_id) for child in waiting if child.row.experiment)
            for jobs in (cells, self._fusions(waiting, parent_id)):
                yield from ((done.name, done.error) for done in workers.run(jobs))

        for name, error in progress(all_done(), self.study.name, len(waiting)):
            notice(f"[{name}] {f'Failed: {error}' if error else 'Finished.'}")
            if error:
                self.failed[name] = error

    def _training(self, child: Child, parent_id: str) -> Job:
        assert child.row.experiment
        parent.wait_for_store(self.store)
        changes = {"seed": child.seed} | parent.filed_as(child.name, self._tags(child))
        if child.shuffled:
            changes |= {"control": "shuffled-labels", "outputs.figures": False, "outputs.umap": False}
        experiment = load_experiment(child.row.experiment, changes)
        claim = parent.claim(self.study, parent_id, child.name, self.force)
        return Job(child.name, partial(train_child, experiment, **claim))

    def _fusions(self, waiting: Iterable[Child], parent_id: str) -> Iterator[Job]:
        finished = self._finished(parent_id)
        for child in waiting:
            if not (fusion := child.row.fusion):
                continue
            runs = [finished[member].id for member in child.members if member in finished]
            if len(runs) < len(child.members):
                self.failed[child.name] = "one of its members didn't finish."
                continue
            filing = {"parent": parent_id, "name": child.name, "tags": self._tags(child)}
            call = partial(fuse_children, runs, fusion.rule, top_k=fusion.top_k, **filing)
            yield Job(child.name, partial(call, resume_key=parent.child_key(parent_id, child.name)))

    def _conclude(self, logger: RunLogger) -> StudyResult:
        records, rows = self._records(logger.run_id), defaultdict(list)
        for child in self.grid.children:
            if (run := records.get(child)) and _is_done(child, run):
                rows[child.label].append(run)
            else:
                self.failed.setdefault(child.name, parent.UNDELIVERED)

        metrics = {}
        headline = [Child(row, seed) for seed in self.grid.seeds] if (row := self.grid.headline) else []
        if headline and not any(child.name in self.failed for child in headline):
            runs = rows[headline[0].label]
            metrics = parent.final_metrics(runs)
            logger.set_tags({"model_run": runs[0].id})
        logger.log_results(metrics)
        ids = [run.id for run in records.values()]
        return StudyResult(logger.run_id, ids, metrics, dict(rows), self.failed)

    def _tags(self, child: Child) -> dict[str, str]:
        values = {key: value for key, value in child.row.values.items() if key in self.grid.varied_keys}
        tags = {"cell": child.label, "role": child.role, "seed": str(child.seed)}
        tags["cell_values"] = json.dumps(values)
        return tags | ({"control_of": child.row.label} if child.shuffled else {})

    def _records(self, parent_id: str) -> dict[Child, RunRecord]:
        parent.wait_for_store(self.store)
        wanted = {(child.label, str(child.seed)): child for child in self.grid.children}
        runs = {(run.tags.get("cell"), run.tags.get("seed")): run for run in self.store.children(parent_id)}
        return {child: parent.settled(self.store, runs[key]) for key, child in wanted.items() if key in runs}

    def _finished(self, parent_id: str) -> dict[Child, RunRecord]:
        return {child: run for child, run in self._records(parent_id).items() if _is_done(child, run)}


def _is_done(child: Child, run: RunRecord) -> bool:
    """A run that kept its test set unseen is scored once the study asks for that."""
    wants_test = child.row.experiment is None or child.row.experiment.outputs.test
    return run.status == "FINISHED" and ("test/accuracy" in run.metrics or not wants_test)
