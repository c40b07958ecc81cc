"""New SQLite stores start as copies of one migrated database, since MLflow's migrations take seconds."""

import sqlite3
from contextlib import closing
from functools import cache
from pathlib import Path

import mlflow
from mlflow.store.db import utils

from pdlightning.storage import atomic_write

MIGRATED = Path(__file__).parents[1] / ".pytest_cache" / f"mlflow-{mlflow.__version__}.db"
_migrate = utils._initialize_tables


def copy_in_place_of_migrating():
    """Changes MLflow in this process. A fresh interpreter still migrates."""
    utils._initialize_tables = _initialize_tables
    utils._get_latest_schema_revision = cache(utils._get_latest_schema_revision)


def _initialize_tables(engine):
    if engine.name != "sqlite" or utils._has_mlflow_tables(engine):
        _migrate(engine)
    elif MIGRATED.exists():
        _copy(MIGRATED, engine.url.database)
    else:
        _migrate(engine)
        MIGRATED.parent.mkdir(exist_ok=True)
        with atomic_write(MIGRATED) as partial:
            _copy(engine.url.database, partial)


def _copy(source, target):
    with closing(sqlite3.connect(source)) as old, closing(sqlite3.connect(target)) as new:
        old.backup(new)
