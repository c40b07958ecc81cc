"""What studies and sweeps share: the checks before they start, their workers, and their parent run."""

import json
import math
import sys
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from functools import partial
from itertools import chain, count
from statistics import fmean
from typing import Any

import yaml
from filelock import FileLock

from pdlightning.cache import cache_folder
from pdlightning.caveats import CAVEAT_OF_TAG, MEMBER_CHANGED_TAG
from pdlightning.config.experiment import Experiment
from pdlightning.config.loading import common_items, flatten
from pdlightning.config.study import ParentConfig
from pdlightning.config.sweep import Sweep
from pdlightning.console import notice, notices_once
from pdlightning.data.cohort import load_cohort
from pdlightning.data.sample_cache import SampleCache
from pdlightning.inference.errors import UserError
from pdlightning.reports.page import store_report
from pdlightning.storage import digest
from pdlightning.studies.executors.jobs import Job, Workers
from pdlightning.studies.executors.local import LocalWorkers
from pdlightning.studies.executors.placement import Machine, this_machine, worker_environments
from pdlightning.tracking.connection import StoreError
from pdlightning.tracking.dead_runs import close_dead_runs
from pdlightning.tracking.links import link_line, run_route, view_route
from pdlightning.tracking.logger import RunLogger, flush_outbox, reopen_run, start_run
from pdlightning.tracking.markdown import as_markdown
from pdlightning.tracking.notes import own_paragraphs
from pdlightning.tracking.store import REPORT, RunRecord, open_store
from pdlightning.training.description import with_caveats
from pdlightning.training.metadata import private_names
from pdlightning.training.resume import config_identity
from pdlightning.training.splitting import data_state, load_splits

UNDELIVERED = "The store doesn't have its result. Run `pdlightning sync` where it ran."
_SECONDS_TO_WAIT_FOR_STORE = 3600
_SETTINGS_DIGEST = "pdlightning.settings_digest"
_MOST_FINDINGS = 6  # in a description; a study of many tasks has more


class IncompleteError(UserError):
    """Ends a parent run as FAILED, with the result of the children that have one."""


class ParentRunner:
    """The base of a study's and a sweep's runner. Making one reads and splits the data, to check it."""

    def __init__(self, config: ParentConfig, experiments: Sequence[Experiment], force: bool) -> None:
        if any(experiment.trainer.num_nodes > 1 for experiment in experiments):
            raise UserError("trainer.num_nodes must be 1 here. To use several machines, set ray=ADDRESS.")
        self.config, self.experiments, self.force = config, experiments, force
        uses = {
            (one.data, one.split, one.model.method, one.control, one.starting_model): one
            for one in experiments
        }
        # With the caches of all cells, so that a new file is decoded once.
        datasets = defaultdict[tuple[Any, Any], list[SampleCache]](list)
        for one in experiments:
            datasets[one.data, one.method.inputs] += one.method.sample_caches(one)
        with notices_once() as self._said:
            self._data_states = [
                data_state(load_cohort(data, forms, quiet=True, caches=caches))
                for (data, forms), caches in datasets.items()
            ]
            each = [load_splits(experiment, self._data_states) for experiment in uses.values()]
        self.private_names = {name for splits in each for name in private_names(splits.cohort)}
        if isinstance(config, Sweep) and any(len(splits.folds) > 1 for splits in each):
            raise UserError(
                "split.like names a run with folds or repeats, whose test subjects would help to choose the "
                "winner. Name a run with a single split."
            )
        self.data_digest = digest(sorted({(splits.cohort.digest, splits.digest) for splits in each}))
        self._data_tags = {
            "phantom": json.dumps(any(splits.cohort.phantom for splits in each)),
            "as_published": json.dumps(any(experiment.split.as_published for experiment in experiments)),
        }
        self.store = open_store()

    @contextmanager
    def start_workers(self, runs: int) -> Iterator[Workers]:
        """Checks the methods' settings, and yields the workers for that many runs."""
        ray, asked = self.config.ray, None if self.config.workers == "auto" else self.config.workers
        if ray and self.store.embedded:
            raise UserError("Ray's workers can't reach ./mlruns. Set MLFLOW_TRACKING_URI to the team server.")
        # The checks may take torch, which only the workers have imported.
        with LocalWorkers([{}]) as checker:
            (checked,) = checker.run([Job("checks", partial(_check_methods, self.experiments))])
        if checked.error:
            raise UserError(checked.error)
        if ray:
            from pdlightning.studies.executors.ray_cluster import RayWorkers

            # Ray prints its warnings among the results.
            with redirect_stdout(sys.stderr), RayWorkers(ray, self.experiments, asked, self._said) as cluster:
                yield cluster
        else:
            environments = worker_environments(checked.value, self.experiments, runs, asked)
            with LocalWorkers(environments, self._said) as local:
                yield local

    @contextmanager
    def open_run(self, run_type: str, key: str) -> Iterator[RunLogger]:
        """Starts the parent run, or continues the one with this key, and sets `run_id`."""
        store, config, tracking = self.store, self.config, self.experiments[0].tracking
        params = common_items([flatten(experiment.stored_settings()) for experiment in self.experiments])
        if run_type == "study":
            del params["seed"]  # the study's `seeds` replace it, and may grow
        tags = tracking.tags | {"kind": run_type}
        # The same command, started twice at once, must not make two parents.
        with FileLock(cache_folder("locks") / "parent-run"):
            if found := store.with_key(key):
                logger = reopen_run(store, flush_outbox(store, found.id), force=self.force)
            else:
                name = tracking.name or self._unused_name(run_type)
                logger = start_run(store, tracking.experiment, name, params=params, tags=tags, resume_key=key)
        file = f"{run_type}.yaml"
        saved = yaml.safe_dump(config.stored_settings(), sort_keys=False, allow_unicode=True)
        self.run_id, self.name = logger.run_id, logger.run.name
        logger.private_names, logger.varied_settings = self.private_names, self.varied_settings()
        logger.has_work_to_keep = True
        notice(f"{'Continuing' if found else 'Starting'} the {run_type} {config.name}, run {self.run_id}.")
        notice(link_line(store, "Its experiment", view_route(logger.run.experiment_id)))
        try:
            with logger:
                logger.log_text(file, saved)
                logger.set_tags({_SETTINGS_DIGEST: digest(saved)})
                logger.set_tags(self._data_tags)
                try:
                    yield logger
                except IncompleteError:
                    self._describe(logger)
                    raise
                self._describe(logger)
        except (SystemExit, KeyboardInterrupt):
            notice(f"The {run_type} was interrupted. Run the same command again to continue it.")
            raise

    def varied_settings(self) -> list[str]:
        """Returns the config keys in which the children differ."""
        return list(self.config.space) if isinstance(self.config, Sweep) else []

    def details(self, logger: RunLogger) -> list[str]:
        """Returns what the parent's description says below its result, as paragraphs of Markdown."""
        if "model_run" not in logger.tags:
            return []
        winner = self.store.run(logger.tags["model_run"])
        return [f"The winner's run: [{as_markdown(winner.name)}]({run_route(winner)})"]

    def _describe(self, logger: RunLogger) -> None:
        """Stores the report with the parent, and describes its result. Neither may cost it that result."""
        store, run = self.store, logger.run
        logger.flush()
        try:
            self._mark_like_its_model(logger)
            is_same = run.tags.get(_SETTINGS_DIGEST) == logger.tags[_SETTINGS_DIGEST]
            if is_same and run.is_up_to_date and store.files(run.id, [REPORT]):  # new runs withdraw it
                logger.description = own_paragraphs(run.tags)
            else:
                close_dead_runs(store, store.children(run.id))
                logger.description = self.details(logger)
                findings = as_markdown(" ".join(store_report(run.id)[:_MOST_FINDINGS]))
                report = f"[Open the report]({run_route(run, f'{REPORT}/report.html')})."
                logger.description = with_caveats([f"{report} {findings}", *logger.description], logger.tags)
        except Exception as error:
            notice(f"The report was left out: {error} To make it later: pdlightning report {run.id}")
        notice(link_line(store, "Its result", run_route(run)))

    def _mark_like_its_model(self, logger: RunLogger) -> None:
        """The parent shows the metrics of its headline or winner, so it needs their caveats too."""
        if "model_run" in logger.tags:
            cell = self.store.run(logger.tags["model_run"]).tags.get("cell")
            seeds = [run.tags for run in self.store.children(self.run_id) if run.tags.get("cell") == cell]
            names = CAVEAT_OF_TAG.keys() - self._data_tags.keys() - {MEMBER_CHANGED_TAG}
            marks = {key: any(tags.get(key) == "true" for tags in seeds) for key in names}
            logger.set_tags({key: is_set for key, is_set in marks.items() if is_set or key in logger.tags})

    def _unused_name(self, run_type: str) -> str:
        """Numbers a name that the experiment has already, so that the children's names differ too."""
        experiment, name = self.experiments[0].tracking.experiment, self.config.name
        found = self.store.search(f"tags.kind = '{run_type}'")
        taken = {run.name for run in found if run.experiment == experiment}
        return next(each for each in chain([name], (f"{name} #{n}" for n in count(2))) if each not in taken)

    def child_key(self, name: str) -> str:
        """Returns the resume key of the child run with this name."""
        return f"{self.run_id}/{name}"

    def train_options(self, name: str) -> dict[str, Any]:
        """Returns the arguments with which `train` starts this child run, or continues it."""
        # On a cluster, a dead worker's heartbeat is still fresh when the next one takes over.
        force = self.force or bool(self.config.ray)
        key, states = self.child_key(name), self._data_states
        return {"resume_key": key, "parent": self.run_id, "force": force, "data_states": states}

    def wait_for_store(self) -> None:
        """Waits out an outage, which would otherwise fail every run that is still to start."""
        for attempt in range(_SECONDS_TO_WAIT_FOR_STORE):
            try:
                return self.store.check_reachable()
            except StoreError as error:
                if attempt == 0:
                    notice(f"{error} Waiting for it; runs that have started go on.")
            time.sleep(1)
        self.store.check_reachable()

    def flush_if_unfinished(self, run: RunRecord) -> RunRecord:
        """Returns the run, after delivering any result that an outage left in its outbox."""
        return run if run.status == "FINISHED" else flush_outbox(self.store, run.id)


def experiment_digest(experiment: Experiment) -> str:
    """Hashes what decides a run's result. A resume may add epochs, but a cell with more is another cell."""
    return digest(config_identity(experiment), experiment.protocol.epochs)


def mean_metrics(runs: Iterable[RunRecord]) -> dict[str, float]:
    """Returns the means of the runs' final metrics. Only a single run keeps its intervals."""
    each = [run.metrics for run in runs]
    names = [name for name in each[0] if name.startswith(("test/", "best_val/"))]
    if len(each) > 1:
        names = [name for name in names if not name.endswith(("_low", "_high"))]
    return {name: fmean(metrics.get(name, math.nan) for metrics in each) for name in sorted(names)}


def _check_methods(experiments: Sequence[Experiment]) -> Machine:
    for experiment in experiments:
        experiment.method.check_config(experiment)
    return this_machine(experiments)
