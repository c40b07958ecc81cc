"""The tags that pdlightning or MLflow sets. A user's tag of the same name could erase a caveat."""

from collections.abc import Iterable

from pdlightning.caveats import CAVEAT_OF_TAG
from pdlightning.inference.errors import UserError

RESERVED = "pdlightning or MLflow sets that tag itself. Choose another name"

_PREFIXES = ("mlflow.", "pdlightning.", "version.", "hardware.", "confound.")
_OF_RUNS = {
    *("kind", "method", "classes", "task", "data", "layout", "control", "dataset_digest", "split_digest"),
    *("resumes", "git_uncommitted_changes", "ink_candidate"),
    *("model", "source_run", "subjects_left_out_as_seen", "samples_unreadable"),
    *("grid_keys", "rows", "headline", "model_run", "objective"),
}
# A study or sweep passes these to its runs in `tracking.tags`, so a single run's config may hold them.
_OF_CELLS = {"cell", "cell_values", "role", "seed", "control_of"}


def is_reserved(name: str) -> bool:
    """Returns whether no config may set this tag. Some databases ignore case and trailing spaces."""
    name = name.strip().lower()
    return name in _OF_RUNS or name in CAVEAT_OF_TAG or name.startswith(_PREFIXES)


def refuse_cell_tags(keys: Iterable[str]) -> None:
    """Raises UserError if one of these config keys is a tag by which studies and sweeps know their runs."""
    for key in keys:
        if key.startswith("tracking.tags.") and key.removeprefix("tracking.tags.") in _OF_CELLS:
            raise UserError(f"{key}: {RESERVED}.")
