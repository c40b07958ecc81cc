"""The store in a folder: SQLite and artifacts, safe to create from many processes and to move."""

import sqlite3
import uuid
from contextlib import closing
from itertools import product
from pathlib import Path

from filelock import FileLock
from sqlalchemy import make_url

from pdlightning.inference.errors import UserError
from pdlightning.storage import atomic_write
from pdlightning.tracking.connection import Client

_ROOT_TAG = "pdlightning.store_root"
_SMALLEST_PAGE = 512
# MLflow keeps these as absolute paths.
_LOCATIONS = (
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("logged_models", "artifact_location"),
    ("model_versions", "source"),
    ("model_versions", "storage_location"),
)


def uri_of(database: Path) -> str:
    """Returns the database's tracking URI."""
    return f"sqlite:///{database.as_posix()}"


def lock_of(database: Path) -> FileLock:
    """Returns the lock for creating the database or an experiment."""
    return FileLock(database.with_name(f".{database.name}.lock"))


def create_or_relocate(database: Path) -> None:
    """Creates the database if it is missing, and mends its paths if the folder has moved."""
    if make_url(uri_of(database)).database != database.as_posix():
        raise UserError(
            f"MLflow can't keep a store in {database.parent}, since the path holds ? or a code such as %20. "
            "Rename the folder, or set MLFLOW_TRACKING_URI to another folder."
        )
    if database.exists():
        _check_is_whole(database)
        if _recorded_root(database) == database.parent:
            return
    database.parent.mkdir(parents=True, exist_ok=True)
    with lock_of(database):
        if not database.exists():
            _create(database)
        _move_to_own_folder(database)


def artifact_uri(database: Path, folder_name: str) -> str:
    """Returns the URI of an experiment's folder of artifacts."""
    return (database.parent / "artifacts" / folder_name).as_uri()


def delete_replaced_points(database: Path, run_id: str) -> None:
    """Deletes the metric points of a run that were replaced or withdrawn, which MLflow itself can't."""
    later = "SELECT 1 FROM metrics AS later WHERE (later.run_uuid, later.key, later.step) = "
    later += "(:run, metrics.key, metrics.step) AND later.timestamp > metrics.timestamp"
    with closing(sqlite3.connect(database, timeout=60)) as connection, connection:  # one transaction
        for statement in (
            f"DELETE FROM metrics WHERE run_uuid = :run AND EXISTS ({later})",
            "DELETE FROM metrics WHERE run_uuid = :run AND is_nan",
            "DELETE FROM latest_metrics WHERE run_uuid = :run",
            "INSERT INTO latest_metrics (run_uuid, key, value, timestamp, is_nan, step) SELECT run_uuid, "
            "key, value, timestamp, is_nan, MAX(step) FROM metrics WHERE run_uuid = :run GROUP BY key",
        ):
            connection.execute(statement, {"run": run_id})


def _create(database: Path) -> None:
    """Builds it in memory: on disk, MLflow's migrations take seconds, and a kill would leave half of one."""
    name = f"file:{uuid.uuid4().hex}?mode=memory&cache=shared"
    with closing(sqlite3.connect(name, uri=True, isolation_level=None)) as memory:
        Client(f"sqlite:///{name}&uri=true").search_experiments()
        memory.execute("UPDATE experiments SET artifact_location = ?", [artifact_uri(database, "0")])
        with atomic_write(database) as partial, closing(sqlite3.connect(partial)) as file:
            memory.backup(file)


def _check_is_whole(database: Path) -> None:
    try:
        _recorded_root(database)
        # SQLite itself notices a missing page, and not a missing part of the last one.
        if database.stat().st_size % _SMALLEST_PAGE == 0:
            return
        cause = "it is cut short"
    except sqlite3.Error as error:
        if error.sqlite_errorname not in ("SQLITE_CORRUPT", "SQLITE_NOTADB", "SQLITE_ERROR"):
            raise UserError(f"The store {database} can't be opened: {error}.") from None
        cause = str(error) if database.stat().st_size else "it is empty"
    raise UserError(
        f"{database} is damaged, or is not an MLflow database ({cause}). Nothing was changed, and the runs' "
        f"files are still in {database.parent / 'artifacts'}. Restore the database from a copy, or move it "
        "away to start a new store."
    )


def _recorded_root(database: Path) -> Path | None:
    with closing(sqlite3.connect(database, timeout=60)) as connection:
        rows = connection.execute("SELECT value FROM experiment_tags WHERE key = ?", [_ROOT_TAG]).fetchall()
    return Path(rows[0][0]) if rows else None


def _move_to_own_folder(database: Path) -> None:
    old, new = _recorded_root(database), database.parent
    prefixes = [(f"{old.as_uri()}/", f"{new.as_uri()}/"), (f"{old}/", f"{new}/")] if old else []
    with closing(sqlite3.connect(database, timeout=60)) as connection, connection:  # one transaction
        for (table, column), (before, after) in product(_LOCATIONS, prefixes):
            connection.execute(
                f"UPDATE {table} SET {column} = ? || substr({column}, ?) WHERE substr({column}, 1, ?) = ?",
                (after, len(before) + 1, len(before), before),
            )
        record = "INSERT OR REPLACE INTO experiment_tags (key, value, experiment_id) VALUES (?, ?, 0)"
        connection.execute(record, (_ROOT_TAG, str(new)))
