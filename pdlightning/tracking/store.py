"""Finds the store, and reads runs from it."""

import json
import math
import posixpath
import re
import tempfile
from collections.abc import Collection, Iterator
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Any, Self

import pandas as pd
from mlflow.entities import Run, ViewType

from pdlightning.caveats import MEMBER_CHANGED_TAG
from pdlightning.config.loading import read_yaml
from pdlightning.config.tags import is_reserved
from pdlightning.inference.errors import UserError
from pdlightning.inference.spreadsheet import from_csv
from pdlightning.storage import digest, embedded_database, local_path, tracking_uri, work_folder_in
from pdlightning.tracking import embedded, heartbeat
from pdlightning.tracking.connection import Client, check_version, probe, suppress_codes, without_password
from pdlightning.tracking.points import is_result, is_timing
from pdlightning.tracking.states import PARENT

RESUME_KEY = "pdlightning.resume_key"
MODEL_ID = "pdlightning.model_id"
NO_MODEL = "pdlightning.no_model"  # says why a finished run has none
FORMAT_TAG = "pdlightning.format"
FORMAT = 1  # of a run's tags and artifacts
CLAIM = "pdlightning.claim."  # with a number, the param that a resume sets to take the run
REPLACED = "pdlightning.replaced"  # some of the run's points have been replaced or withdrawn
UNDELIVERED = "pdlightning.undelivered"  # what the store has refused of the run
CHECKPOINT = "checkpoints/last.ckpt"
CHECKPOINT_FREED = "pdlightning.checkpoint_freed"  # by `clean`
REPORT = "report"
# Takes the place of a file that may not be deleted.
WITHDRAWN = (
    "pdlightning has withdrawn this file: the run has gone on, and the file no longer belongs to it.\n"
)


class NoStoreError(UserError):
    """There is no store to read."""


@dataclass(frozen=True)
class RunRecord:
    """A run as the store had it when it was read."""

    id: str
    name: str
    status: str  # MLflow's, or DIED
    params: dict[str, str]
    tags: dict[str, str]
    metrics: dict[str, float]
    experiment: str
    experiment_id: str
    started: float
    artifact_uri: str
    claims: int = 0
    is_deleted: bool = False
    timings: dict[str, float] = field(default_factory=dict)  # the metrics that a rerun wouldn't repeat

    @classmethod
    def of(cls, run: Run, experiment: str) -> Self:
        """Converts MLflow's run."""
        info, data = run.info, run.data
        status = info.status
        # A run that was closed as dead may only have been cut off, or be resumed just now.
        if status == "RUNNING" or (status == "KILLED" and heartbeat.CLOSED in data.tags):
            status = "DIED" if heartbeat.has_died(data.tags) else "RUNNING"
        timings = {key: value for key, value in data.metrics.items() if is_timing(key)}
        params = {key: value for key, value in data.params.items() if not key.startswith(CLAIM)}
        return cls(
            info.run_id,
            info.run_name,
            status,
            params,
            data.tags,
            {key: value for key, value in data.metrics.items() if key not in timings},
            experiment,
            info.experiment_id,
            info.start_time / 1000,
            info.artifact_uri,
            len(data.params) - len(params),
            info.lifecycle_stage == "deleted",
            timings,
        )

    @property
    def is_up_to_date(self) -> bool:
        """Whether it has finished, and no run that it was made from has changed since."""
        return self.status == "FINISHED" and MEMBER_CHANGED_TAG not in self.tags

    @property
    def is_busy(self) -> bool:
        """Whether a live process works on the run, or is about to."""
        return self.status == "RUNNING" or (
            heartbeat.STARTING in self.tags and not heartbeat.has_died(self.tags)
        )

    @property
    def classes(self) -> list[str]:
        """The names of the run's classes."""
        return json.loads(self.tags.get("classes", "[]"))

    @property
    def parent(self) -> str | None:
        """The id of the run that this one is filed under."""
        return self.tags.get(PARENT)


class Store:
    """An MLflow store: a server, or the embedded one in a folder."""

    def __init__(self, uri: str, database: Path | None = None) -> None:
        self.uri, self.database = uri, database
        self.client, self.embedded = Client(uri), database is not None
        self.label = str(database.parent) if database else without_password(uri)  # for messages
        self.work_folder = work_folder_in(database.parent if database else Path("mlruns").absolute())

    def check_reachable(self) -> None:
        """Raises a StoreError within seconds if the server doesn't answer."""
        if not self.embedded:
            probe(self.uri)

    def experiment_id(self, name: str, location: str | None = None) -> str:
        """Returns the experiment's id. A new one is created, with its artifacts at `location` if given."""
        with embedded.lock_of(self.database) if self.database else nullcontext():
            if self.client.get_experiment_by_name(name) is None:
                if self.database and not location:
                    location = embedded.artifact_uri(self.database, digest(name))
                with suppress_codes("RESOURCE_ALREADY_EXISTS"):
                    tags = {"mlflow.experimentKind": "custom_model_development"}
                    return self.client.create_experiment(name, location, tags)
        experiment = self.client.get_experiment_by_name(name)
        if experiment.lifecycle_stage != "active":
            raise UserError(f"The experiment {name!r} was deleted. Restore it, or set tracking.experiment.")
        return experiment.experiment_id

    def create_run(
        self, experiment: str, name: str, tags: dict[str, str], parent: str | None, resume_key: str | None
    ) -> RunRecord:
        """Creates a run that this process owns."""
        tags = tags | heartbeat.owner_tags() | {FORMAT_TAG: str(FORMAT)}
        tags |= {PARENT: parent} if parent else {}
        tags |= {RESUME_KEY: digest(resume_key)} if resume_key else {}
        run = self.client.create_run(self.experiment_id(experiment), tags=tags, run_name=name[:250])
        return RunRecord.of(run, experiment)

    def run(self, id_or_prefix: str) -> RunRecord:
        """Returns the run whose id starts with these characters."""
        prefix = id_or_prefix.strip().lower()
        if not re.fullmatch(r"[0-9a-f]{1,32}", prefix):
            raise UserError(f"{id_or_prefix!r} is not a run id. `pdlightning runs` lists them.")
        found = self.search(f"run_id LIKE '{prefix}%'", 2) if len(prefix) < 32 else []
        if len(prefix) == 32:  # unlike a search, this also finds a deleted run
            with suppress_codes("RESOURCE_DOES_NOT_EXIST"):
                run = self.client.get_run(prefix)
                found = [self._record(run, self.client.get_experiment(run.info.experiment_id).name)]
        if not found:
            raise UserError(f"No run {prefix} in {self.label}. `pdlightning runs` lists them.")
        if len(found) > 1:
            raise UserError(f"More than one run starts with {prefix}. Give more of its id.")
        if int(found[0].tags.get(FORMAT_TAG, FORMAT)) > FORMAT:
            raise UserError(f"Run {prefix} was made by a newer pdlightning. Upgrade it.")
        return found[0]

    def children(self, run_id: str, deleted: bool = False) -> list[RunRecord]:
        """Returns the child runs, oldest first. With `deleted`, the deleted ones come too."""
        return self.search(f"tags.`{PARENT}` = '{run_id}'", deleted=deleted)[::-1]

    def with_key(self, resume_key: str) -> RunRecord | None:
        """Returns the newest run with this resume key."""
        return next(iter(self.search(f"tags.`{RESUME_KEY}` = '{digest(resume_key)}'", 1)), None)

    def search(
        self, query: str = "", limit: int | None = None, experiment: str | None = None, deleted: bool = False
    ) -> list[RunRecord]:
        """Returns the runs that match an MLflow filter, newest first. `deleted` adds the deleted ones."""
        view = ViewType.ALL if deleted else ViewType.ACTIVE_ONLY
        names = {found.experiment_id: found.name for found in pages(self.client.search_experiments, view)}
        ids = [key for key, name in names.items() if experiment in (None, name)]
        if experiment and not ids:
            raise UserError(f"No experiment {experiment!r}. The store has {sorted(names.values())}.")
        runs = pages(self.client.search_runs, ids, query, view, limit=limit) if ids else ()
        return [self._record(run, names[run.info.experiment_id]) for run in runs]

    def history(self, run_id: str, key: str) -> dict[int, float]:
        """Returns a metric's values by step."""
        points = self.client.get_metric_history(run_id, key)
        latest = {point.step: point.value for point in sorted(points, key=lambda p: (p.step, p.timestamp))}
        return {step: value for step, value in latest.items() if not math.isnan(value)}

    def dependents(self, run: RunRecord) -> list[str]:
        """Returns the ids of the runs that were made from this one, and that aren't making it anew."""
        found = self.search(f"params.`fusion.members` LIKE '%{run.id}%'")
        while run.parent and (parents := self.search(f"run_id = '{run.parent}'")):
            run = parents[0]
            if run.is_busy or run.tags.get("kind") not in ("folds", "study", "sweep"):
                break
            found.append(run)
        return [dependent.id for dependent in found]

    def files(self, run_id: str, paths: Collection[str], folder: str | None = None) -> list[str]:
        """Returns the run's files that are among these artifact paths, or lie in them."""
        found = []
        for entry in self.client.list_artifacts(run_id, folder):
            is_named = any(_lies_in(entry.path, path) for path in paths)
            if entry.is_dir and (is_named or any(_lies_in(path, entry.path) for path in paths)):
                found += self.files(run_id, paths, entry.path)
            elif is_named and (entry.file_size != len(WITHDRAWN) or self.download(run_id, entry.path)):
                found.append(entry.path)
        return found

    def withdraw(self, run_id: str, paths: Collection[str], keep: Collection[str] = ()) -> None:
        """Deletes files and folders of a run. A file that can't be deleted is overwritten with a note."""
        stale = set(self.files(run_id, paths)) - set(keep)
        whole = [path for path in paths if not any(_lies_in(kept, path) for kept in keep)]
        for path in {next((path for path in whole if _lies_in(file, path)), file) for file in stale}:
            with suppress(Exception):  # an artifact store may forbid it, lack it, or quietly do nothing
                self.client.delete_artifact(run_id, path)
                # The UI would show an empty folder as loading, for ever.
                if (folder := posixpath.dirname(path)) and not self.client.list_artifacts(run_id, folder):
                    self.client.delete_artifact(run_id, folder)
        for file in self.files(run_id, stale) if stale else ():
            self.client.log_text(run_id, WITHDRAWN, file)

    def download(self, run_id: str, artifact_path: str, folder: Path | None = None) -> Path | None:
        """Returns a run's file or folder, read-only. Without `folder` it lasts as long as this object."""
        if self.embedded:
            path = local_path(self.client.get_run(run_id).info.artifact_uri) / artifact_path
            return path if path.exists() and not _is_withdrawn(path) else None
        parent = PurePosixPath(artifact_path).parent
        listed = self.client.list_artifacts(run_id, str(parent) if parent.name else None)
        if artifact_path.rstrip("/") not in {entry.path for entry in listed}:
            return None
        target = str(folder or tempfile.mkdtemp(dir=self._downloads.name))
        path = Path(self.client.download_artifacts(run_id, artifact_path, target))
        for file in filter(_is_withdrawn, [path, *path.rglob("*")]):
            file.unlink()
        return path if path.exists() else None

    def table(self, run_id: str, artifact_path: str) -> pd.DataFrame | None:
        """Returns a CSV artifact, if the run has it."""
        file = self.download(run_id, artifact_path)
        return from_csv(file) if file else None

    def config(self, run_id: str) -> dict[str, Any]:
        """Returns the run's settings, which are empty for a run without config.yaml."""
        file = self.download(run_id, "config.yaml")
        settings = read_yaml(file) if file else {}
        tags = settings.get("tracking", {}).get("tags", {})
        for name in list(filter(is_reserved, tags)):  # version 0.1.0 let some through
            del tags[name]
        return settings

    def _record(self, run: Run, experiment: str) -> RunRecord:
        """Converts MLflow's run, without the points that were withdrawn."""
        record = RunRecord.of(run, experiment)
        if REPLACED not in record.tags:
            return record
        metrics = {key: value for key, value in record.metrics.items() if not math.isnan(value)}
        for key in record.metrics.keys() - metrics.keys():
            if not is_result(key) and (curve := self.history(record.id, key)):
                metrics[key] = curve[max(curve)]
        return replace(record, metrics=metrics)

    @cached_property
    def _downloads(self) -> tempfile.TemporaryDirectory[str]:
        return tempfile.TemporaryDirectory(prefix="pdlightning-")


def open_store(create: bool = True, uri: str | None = None) -> Store:
    """Opens the store that `uri` or MLFLOW_TRACKING_URI names, or else `mlruns/` in the working folder."""
    uri = uri or tracking_uri()
    if uri.lower().startswith(("http://", "https://")):
        probe(uri)
        check_version(uri)
        return Store(uri)
    database = _database_at(uri)
    if not create and not database.exists():
        raise NoStoreError(
            f"No store in {database.parent}. Go to the folder you trained in, or set MLFLOW_TRACKING_URI to "
            "its mlruns folder or to your server's address."
        )
    embedded.create_or_relocate(database)
    return Store(embedded.uri_of(database), database)


def status_after(error: BaseException | None) -> str:
    """Returns the status of a run that didn't finish: Ctrl-C and SIGTERM are no failures."""
    return "FAILED" if error is None or isinstance(error, Exception) else "KILLED"


def _database_at(uri: str) -> Path:
    """Returns the file of an embedded store, or raises a UserError for any other kind of address."""
    if re.fullmatch(r"[\w.-]+:\d+/?", uri):
        raise UserError(f"MLFLOW_TRACKING_URI is {uri}, without a scheme. Write http://{uri}.")
    # The rest of the address may hold a password. One letter and a colon is a drive.
    found = re.match(r"(?i)databricks(-uc)?$|[a-z][\w+.-]+(?=:)", uri)
    scheme = found[0].lower() if found else "file"
    is_file = scheme == "file" or re.fullmatch(r"sqlite:///(?!:memory:).+", uri)
    if is_file and (database := embedded_database(uri)):
        return database
    remedy = "Give a server's http:// or https:// address, a folder such as ./mlruns, or sqlite:///FILE."
    if scheme.startswith("databricks"):
        raise UserError(f"MLFLOW_TRACKING_URI names Databricks, which pdlightning doesn't support. {remedy}")
    if scheme.startswith(("postgres", "mysql", "mssql")):
        raise UserError(
            f"MLFLOW_TRACKING_URI names a {scheme} database, which can't hold checkpoints and models. Start "
            "`mlflow server --backend-store-uri` on that database, and give the server's http:// address."
        )
    raise UserError(f"MLFLOW_TRACKING_URI starts with {scheme}:, and pdlightning can't use it. {remedy}")


def _lies_in(path: str, folder: str) -> bool:
    return PurePosixPath(path).is_relative_to(folder)


def _is_withdrawn(file: Path) -> bool:
    return (
        file.is_file() and file.stat().st_size == len(WITHDRAWN) and file.read_bytes() == WITHDRAWN.encode()
    )


def pages(search: Any, *arguments: Any, limit: int | None = None) -> Iterator[Any]:
    """Yields everything that one of MLflow's paged searches finds, up to the limit."""
    token, left = None, limit
    while left is None or left > 0:
        page = search(*arguments, max_results=min(left or 1000, 1000), page_token=token)
        yield from page
        token, left = page.token, None if left is None else left - len(page)
        if not token:
            return
