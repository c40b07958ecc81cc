"""New SQLite stores start as copies of one migrated database, since MLflow's migrations take seconds."""

import sqlite3
from contextlib import closing
from functools import cache
from pathlib import Path

import mlflow
from mlflow.store.db import utils
from sqlalchemy import NullPool, create_engine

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
        return
    if not MIGRATED.exists():
        with atomic_write(MIGRATED) as partial:
            _migrate(create_engine(f"sqlite:///{partial}", poolclass=NullPool))
    with closing(sqlite3.connect(MIGRATED)) as migrated, engine.connect() as new:
        migrated.backup(new.connection.driver_connection)
