"""Loads a model by its name, as quickly as the store allows."""

import re
import sqlite3
from contextlib import closing, suppress
from pathlib import Path

from pdlightning.inference.integrity import check_digest
from pdlightning.inference.model import Model
from pdlightning.models.stored import StoredModel, model_in_folder
from pdlightning.storage import embedded_database, local_path, tracking_uri

_VERSION = """
SELECT version, artifact_location, tag_value FROM model_versions
JOIN logged_models ON source = 'models:/' || logged_models.model_id AND lifecycle_stage = 'active'
JOIN logged_model_tags ON logged_model_tags.model_id = logged_models.model_id AND tag_key = 'digest'
WHERE model_versions.name = :name AND current_stage != 'Deleted_Internal' AND version IN (
    :version, (SELECT version FROM registered_model_aliases WHERE name = :name AND alias = :alias)
)
"""


def load_model(model: str | Path) -> Model:
    """Loads a model by NAME@ALIAS, NAME/VERSION, model URI, folder or run id."""
    reference = str(model)
    if found := model_in_folder(reference, local_path(reference)) or _embedded_version(reference):
        return found.load()
    from pdlightning.models.registry import find_model

    return find_model(reference).load()


def _embedded_version(reference: str) -> StoredModel | None:
    """Looks a version up in the embedded store's own tables. That halves the time to a first answer.

    Whatever it doesn't find is left to MLflow, and so is a store that has moved or is damaged.
    """
    named = re.fullmatch(r"(?:models:/)?(?P<name>[^@/]+)(?:@(?P<alias>.+)|/(?P<version>\d+))", reference)
    if not (named and (database := embedded_database(tracking_uri()))):
        return None
    with suppress(sqlite3.Error), closing(sqlite3.connect(f"{database.as_uri()}?mode=ro", uri=True)) as store:
        for version, location, digest in store.execute(_VERSION, named.groupdict()).fetchall():
            if (folder := local_path(location)).is_relative_to(database.parent / "artifacts"):
                check_digest(folder, digest, name := f"{named['name']}/{version}")
                return StoredModel(name, folder)
    return None
