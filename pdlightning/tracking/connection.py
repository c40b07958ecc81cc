"""Reaches a store, and says plainly why it can't."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from multiprocessing.pool import ThreadPool
from pathlib import Path
from typing import Any

import requests
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository
from mlflow.utils.credentials import get_default_host_creds
from mlflow.utils.rest_utils import http_request

from pdlightning.inference.errors import UserError

_PROBE_SECONDS = 5
_UPLOADS_AT_ONCE = 8
_LOGIN = "Check MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD."


class StoreError(UserError):
    def __init__(self, message: str, code: str = "") -> None:
        super().__init__(message)
        self.code = code


class Client:
    """An MlflowClient whose failures are StoreErrors."""

    def __init__(self, uri: str) -> None:
        self._uri = uri
        with store_errors(uri):
            self._client = MlflowClient(uri, uri)

    def delete_artifact(self, run_id: str, artifact_path: str) -> None:
        with store_errors(self._uri):
            location = self._client.get_run(run_id).info.artifact_uri
            get_artifact_repository(location, self._uri).delete_artifacts(artifact_path)

    def upload_folder(self, folder: Path, location: str) -> None:
        """Several files at a time: a model has dozens of small ones, and each waits for its answer."""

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
def store_errors(uri: str) -> Iterator[None]:
    try:
        yield
    except (MlflowException, requests.RequestException) as error:
        cause = without_password(str(error)).strip().partition("\n")[0][:300]
        forbidden = getattr(getattr(error, "response", None), "status_code", None) == 403
        code = "PERMISSION_DENIED" if forbidden else getattr(error, "error_code", "")
        raise StoreError(f"The store {without_password(uri)} answered: {cause}", code) from None


def probe(uri: str) -> None:
    """Makes a real API call: `/health` also answers those whom a server would refuse."""
    server = f"The MLflow server {without_password(uri)}"
    try:
        answer = http_request(
            get_default_host_creds(uri),
            "/api/2.0/mlflow/experiments/search",
            "POST",
            json={"max_results": 1},
            max_retries=0,
            timeout=_PROBE_SECONDS,
            raise_on_status=False,
        )
    except MlflowException as error:
        certificate = " Its certificate was not accepted." if "SSLError" in str(error) else ""
        raise StoreError(
            f"{server} can't be reached.{certificate} Start it, or check MLFLOW_TRACKING_URI."
        ) from None
    if answer.status_code == 401:
        raise StoreError(f"{server} refused the login. {_LOGIN}")
    if answer.status_code == 403:
        raise StoreError(f"{server} refused the request: it may not allow this host name. {_LOGIN}")
    if not answer.ok or "json" not in answer.headers.get("content-type", ""):
        raise StoreError(
            f"{server} gave no MLflow answer (HTTP {answer.status_code}). Check MLFLOW_TRACKING_URI."
        )


def without_password(text: str) -> str:
    return re.sub(r"://[^/\s]*@", "://", text)
