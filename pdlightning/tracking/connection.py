"""Calls MLflow with our settings and clear errors. No other file may use MLflow's internal modules."""

import html
import logging
import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from multiprocessing.pool import ThreadPool
from pathlib import Path
from typing import Any

import requests
from mlflow import MlflowClient
from mlflow.entities import RunTag
from mlflow.environment_variables import MLFLOW_ENABLE_SYSTEM_METRICS_LOGGING
from mlflow.exceptions import MlflowException, RestException
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository
from mlflow.tracking._tracking_service import utils as tracking_service
from mlflow.tracking.context.registry import resolve_tags
from mlflow.utils import environment
from mlflow.utils.credentials import get_default_host_creds
from mlflow.utils.rest_utils import http_request
from sqlalchemy.exc import SQLAlchemyError

from pdlightning.console import notice, printable
from pdlightning.inference.errors import UserError
from pdlightning.process import environment_defaults, quiet_loggers

SETTINGS = {
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1",  # the default retries a dead server for minutes
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_SQLALCHEMYSTORE_POOLCLASS": "NullPool",  # a pool would go on writing to a deleted store
    "MLFLOW_UV_AUTO_DETECT": "false",  # a model must not pick up the working folder's lock files,
    "MLFLOW_RECORD_ENV_VARS_IN_MODEL_LOGGING": "false",  # or the names of secrets
}
_PROBE_SECONDS = 5
_UPLOADS_AT_ONCE = 8
_SWAPS_UPLOADS = (3, 19)  # from this version on, a server keeps the old file until the new one is whole
_LOGIN = "Check MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD."


class StoreError(UserError):
    """A failed call to the store. `code` is MLflow's error code, and `status` HTTP's, if there was one."""

    def __init__(self, message: str, code: str = "", status: int | None = None) -> None:
        super().__init__(message)
        self.code, self.status = code, status

    @property
    def is_refusal(self) -> bool:
        """Whether the answer says that the same request will never do."""
        return self.status in (400, 403, 405, 411, 413, 414, 415, 422, 501)

    @property
    def is_outage(self) -> bool:
        """Whether the answer says to try again later. Many a failure is neither this nor a refusal."""
        return self.status in (408, 429, 502, 503, 504)


class Client:
    """An MlflowClient whose failures are StoreErrors."""

    def __init__(self, uri: str) -> None:
        self._uri = uri
        with store_errors(uri):
            self._client = MlflowClient(uri, uri)
        # MLflow remembers each run's folder by the run's id, which a copy of the store shares.
        getattr(tracking_service, "_artifact_repos_cache", {}).clear()

    def set_tags(self, run_id: str, tags: Mapping[str, str]) -> None:
        """Sets several tags in one call."""
        self.log_batch(run_id, tags=[RunTag(*tag) for tag in tags.items()])

    def delete_artifact(self, run_id: str, artifact_path: str) -> None:
        """Deletes a file of a run, which MlflowClient can't."""
        self.delete_at(self.get_run(run_id).info.artifact_uri, artifact_path)

    def files_at(self, location: str, folder: str | None = None) -> dict[str, int]:
        """Returns the sizes of all files below an artifact location, by path."""
        with store_errors(self._uri):
            entries = get_artifact_repository(location, self._uri).list_artifacts(folder)
        files = {entry.path: entry.file_size or 0 for entry in entries if not entry.is_dir}
        for entry in (entry for entry in entries if entry.is_dir):
            files |= self.files_at(location, entry.path)
        return files

    def delete_at(self, location: str, path: str) -> None:
        """Deletes a file or folder below an artifact location."""
        with store_errors(self._uri):
            get_artifact_repository(location, self._uri).delete_artifacts(path)

    def upload_folder(self, folder: Path, location: str) -> None:
        """Uploads several files at a time: a model has dozens of small ones."""

        def upload(file: Path) -> None:
            within = file.parent.relative_to(folder)
            repository.log_artifact(str(file), within.as_posix() if within.name else None)

        # This pool's threads, unlike an executor's, can't keep the process waiting for a frozen server.
        with store_errors(self._uri), ThreadPool(_UPLOADS_AT_ONCE) as pool:
            repository = get_artifact_repository(location, self._uri)
            pool.map(upload, filter(Path.is_file, folder.rglob("*")), chunksize=1)

    def __getattr__(self, name: str) -> Callable[..., Any]:
        return store_errors(self._uri)(getattr(self._client, name))


@contextmanager
def mlflow_settings() -> Iterator[None]:
    """Applies our settings and silences MLflow within the block, except where the user has set a variable."""
    loggers = () if "MLFLOW_LOGGING_LEVEL" in os.environ else ("mlflow", "alembic", "urllib3.connectionpool")
    # What the database layer logs, it also raises.
    database = quiet_loggers("mlflow.store.db.utils", level=logging.CRITICAL)
    with environment_defaults(SETTINGS), quiet_loggers(*loggers), database:
        yield


@contextmanager
def without_requirements_check() -> Iterator[None]:
    """Spares `save_model` a second or two of checking that the installed versions are installed."""
    check: Any = getattr(environment, "warn_dependency_requirement_mismatches", None)
    environment.warn_dependency_requirement_mismatches = lambda model_requirements: None
    try:
        yield
    finally:
        environment.warn_dependency_requirement_mismatches = check


@contextmanager
def suppress_codes(*codes: str) -> Iterator[None]:
    """Suppresses a StoreError with one of these codes."""
    try:
        yield
    except StoreError as error:
        if error.code not in codes:
            raise


@contextmanager
def store_errors(uri: str) -> Iterator[None]:
    """Runs the block with our settings, and raises MLflow's failures as StoreErrors."""
    try:
        with mlflow_settings():
            yield
    except (MlflowException, requests.RequestException, SQLAlchemyError) as error:
        raise as_store_error(error, uri) from None


def as_store_error(error: Exception, uri: str) -> StoreError:
    """Returns any failure of a call to the store as a StoreError, in one line of plain text."""
    if isinstance(error, StoreError):
        return error
    text, code = without_password(str(error)).strip(), getattr(error, "error_code", "")
    status = getattr(getattr(error, "response", None), "status_code", None)
    if named := re.search(r"failed with error code (\d{3}) |too many (\d{3}) error responses", text):
        status = int(named[1] or named[2])
    elif isinstance(error, RestException) or (
        isinstance(error, MlflowException) and code != "INTERNAL_ERROR"
    ):
        status = error.get_http_status_code()
    if page := re.search(
        r"(?i)(Response (body|text): '?\s*)?<(!doctype|\?xml|html|head|body|h1|title)\b", text
    ):
        title = re.search(r"(?i)<(?:title|h1|message)\b[^>]*>([^<]+)", text)
        text = f"{text[: page.start()]}{re.sub('[<>]', '', html.unescape(title[1])) if title else ''}"
    cause = printable(text.partition("\n")[0].strip())[:400] or type(error).__name__
    code = "PERMISSION_DENIED" if status == 403 else code
    return StoreError(f"The store {without_password(uri)} answered: {cause}", code, status)


def with_default_tags(tags: dict[str, str]) -> dict[str, str]:
    """Adds the tags that MLflow gives a script's run: its user, source and commit."""
    return resolve_tags(tags)


def system_monitor(run_id: str, uri: str) -> Any:
    """Returns MLflow's sampler of the machine's load, not started, or None if its switch is off."""
    try:
        if not MLFLOW_ENABLE_SYSTEM_METRICS_LOGGING.get():
            return None
        from mlflow.system_metrics.system_metrics_monitor import SystemMetricsMonitor

        return SystemMetricsMonitor(run_id, tracking_uri=uri)
    except ValueError as error:  # it names the variable
        notice(f"System metrics are not logged: {error}")
        return None


def server_variables(uri: str, artifacts: str) -> dict[str, str]:
    """Returns the variables with which `mlflow server` tells its workers what to serve."""
    return {
        "_MLFLOW_SERVER_FILE_STORE": uri,
        "_MLFLOW_SERVER_REGISTRY_STORE": uri,
        "_MLFLOW_SERVER_ARTIFACT_ROOT": "mlflow-artifacts:/",
        "_MLFLOW_SERVER_ARTIFACT_DESTINATION": artifacts,
        "_MLFLOW_SERVER_SERVE_ARTIFACTS": "true",
    }


def server_apps() -> tuple[Any, Any]:
    """Returns MLflow's Flask app, which has the pages, and the ASGI app around it."""
    from mlflow.server import app, asgi

    return app, asgi.app


def probe(uri: str) -> None:
    """Raises unless the server answers a real API call: `/health` also answers those it would refuse."""
    server = f"The MLflow server {without_password(uri)}"
    answer = _ask(uri, "POST", "/api/2.0/mlflow/experiments/search", json={"max_results": 1})
    if answer.status_code == 401:
        raise StoreError(f"{server} refused the login. {_LOGIN}")
    if answer.status_code == 403:
        raise StoreError(
            f"{server} refused the request. Ask its admin whether it allows this host name. {_LOGIN}"
        )
    if not answer.ok or not _is_json(answer):
        raise StoreError(
            f"{server} gave no MLflow answer (HTTP {answer.status_code}). Check that it is running, and that "
            "MLFLOW_TRACKING_URI is its address."
        )


def check_version(uri: str) -> None:
    """Raises if the server is too old to hold a model, and says so if it could tear a checkpoint."""
    server = f"The MLflow server {without_password(uri)}"
    # A proxy may pass on only the API, so the version alone won't do.
    version = re.fullmatch(r"(\d+)\.(\d+)[\w.+-]{0,30}", _ask(uri, "GET", "/version").text.strip())
    models = _ask(uri, "POST", "/api/2.0/mlflow/logged-models/search", json={"experiment_ids": []})
    if (version and int(version[1]) < 3) or (models.status_code in (404, 405) and not _is_json(models)):
        found = f"is version {version[0]}, and has" if version else "seems to be MLflow 2: it has"
        raise StoreError(
            f"{server} {found} no API for the logged models of MLflow 3. Upgrade it to 3.19 or later, "
            "or unset MLFLOW_TRACKING_URI to keep runs in ./mlruns."
        )
    if version and (int(version[1]), int(version[2])) < _SWAPS_UPLOADS:
        _notice_once(
            f"{server} is version {version[0]}. A run that is killed during an upload can leave a damaged "
            "checkpoint there, and can then be resumed only in the folder where it ran. "
            "Upgrade the server to 3.19 or later."
        )


_notice_once = cache(notice)


def _is_json(answer: requests.Response) -> bool:
    return "json" in answer.headers.get("content-type", "")


@mlflow_settings()
def _ask(uri: str, method: str, path: str, **content: Any) -> requests.Response:
    limits: dict[str, Any] = {"max_retries": 0, "timeout": _PROBE_SECONDS, "raise_on_status": False}
    try:
        return http_request(get_default_host_creds(uri), path, method, **limits, **content)
    except MlflowException as error:
        certificate = " Its certificate was not accepted." if "SSLError" in str(error) else ""
        raise StoreError(
            f"The MLflow server {without_password(uri)} can't be reached.{certificate} "
            "Start it, or check MLFLOW_TRACKING_URI."
        ) from None


def without_password(text: str) -> str:
    """Returns the text without the logins of its URLs."""
    return re.sub(r"://[^/\s]*@", "://", text)
