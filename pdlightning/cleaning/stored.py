"""The store's files: checkpoints, what deleted runs left, and the rest."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from operator import attrgetter
from pathlib import Path

from pdlightning.cleaning.items import Item, Use, delete_files, files_below
from pdlightning.cleaning.needs import Needs
from pdlightning.storage import is_shared, local_path
from pdlightning.tracking.connection import suppress_codes
from pdlightning.tracking.provenance import user_name
from pdlightning.tracking.store import (
    CHECKPOINT,
    CHECKPOINT_FREED,
    FORMAT,
    FORMAT_TAG,
    MODEL_ID,
    WITHDRAWN,
    RunRecord,
    Store,
)

# What pdlightning logs to a run. A file that somebody has added stays.
_OF_A_RUN = re.compile(
    r"(config|study|sweep|winner)\.yaml|split\.csv|summary\.json|model_card\.md|(predictions|tables)/.+\.csv"
    r"|figures/.+\.png|report/(report\.html|tables/.+\.(csv|md|tex))|[^/]+/[^/]+\.ckpt"
)
_OF_A_MODEL = re.compile(
    r"MLmodel|conda\.yaml|python_env\.yaml|requirements\.txt|card\.md|pyfunc_entry\.py|(artifacts|code)/.+"
    r"|__pycache__/.+|registered_model_meta"
)
_CHECKPOINT = re.compile(re.escape(CHECKPOINT))


@dataclass(frozen=True)
class _Files:
    """Some of the files at one artifact location."""

    store: Store
    location: str
    sizes: dict[str, int]

    @classmethod
    def find(cls, store: Store, location: str, names: re.Pattern[str], folder: str | None = None) -> "_Files":
        """Lists those with such names. Outside the store's own artifacts there are none."""
        sizes = {}
        if store.database:
            path, artifacts = local_path(location), store.database.parent / "artifacts"
            if path.is_relative_to(artifacts) and path.resolve() == artifacts.resolve() / path.relative_to(
                artifacts
            ):
                sizes = {name: status.st_size for name, status in files_below(path).items()}
        elif not location.startswith(("/", "file:")):  # that is a path on the server, not on this machine
            with suppress_codes("PERMISSION_DENIED", "RESOURCE_DOES_NOT_EXIST"):
                sizes = store.client.files_at(location, folder)
        return cls(store, location, {name: size for name, size in sizes.items() if names.fullmatch(name)})

    @property
    def size(self) -> int:
        """Their bytes together."""
        return sum(self.sizes.values())

    def delete(self) -> None:
        """Deletes them, or raises the store's refusal."""
        if self.store.database:
            artifacts = self.store.database.parent / "artifacts"
            experiment, *within = local_path(self.location).relative_to(artifacts).parts
            return delete_files(artifacts / experiment, ("/".join([*within, name]) for name in self.sizes))
        for name in self.sizes:
            self.store.client.delete_at(self.location, name)
        # The UI would show an empty folder as loading, for ever.
        for folder in {name.partition("/")[0] for name in self.sizes if "/" in name}:
            if not self.store.client.files_at(self.location, folder):
                self.store.client.delete_at(self.location, folder)


def store_items(store: Store, everyone: bool) -> list[Item]:
    """Returns the store's checkpoints and deleted runs, and of a store in a folder all the rest too."""
    needs, items = Needs(store), []
    for run in needs.runs.values():
        if FORMAT_TAG in run.tags and int(run.tags[FORMAT_TAG]) <= FORMAT:
            item = _deleted_run(needs, run) if run.is_deleted else _checkpoint(needs, run)
            is_allowed = everyone or _is_own(store, run)
            items.append(item if is_allowed or not item.free else Item(Use.OTHERS, item.size))
    if store.database:
        items += _live_models(needs)
        folder, databases = store.database.parent, (store.database.name, "sweeps.db")
        total = _size_of(folder / "artifacts") + sum(
            f.stat().st_size for n in databases if (f := folder / n).exists()
        )
        items.append(Item(Use.REST, total - sum(item.size for item in items)))
    items += [Item(Use.UNDELIVERED, _size_of(outbox)) for outbox in store.work_folder.glob("*/")]
    return [item for item in items if item.size > 0]


def _checkpoint(needs: Needs, run: RunRecord) -> Item:
    if run.tags.get("kind", "") != "run" or CHECKPOINT_FREED in run.tags:
        return Item(Use.CHECKPOINT, 0)
    files = _Files.find(needs.store, run.artifact_uri, _CHECKPOINT, Path(CHECKPOINT).parent.name)
    if files.size <= len(WITHDRAWN):
        return Item(Use.CHECKPOINT, 0)
    if needs.needs_checkpoint(run) or not _model(needs, run, run.tags[MODEL_ID], "artifacts").size:
        return Item(Use.NEEDED_CHECKPOINT, files.size)

    def free() -> None:
        files.delete()
        needs.store.client.set_tags(run.id, {CHECKPOINT_FREED: "true"})

    return Item(Use.CHECKPOINT, files.size, partial(_if_unchanged, needs, run, free))


def _deleted_run(needs: Needs, run: RunRecord) -> Item:
    own = _Files.find(needs.store, run.artifact_uri, _OF_A_RUN)
    if run.id in needs.needed_runs:
        return Item(Use.NEEDED_DELETED, own.size)
    models = {model: _model(needs, run, model) for model in needs.models_of(run) - needs.needed_models}

    def free() -> None:
        for model, files in models.items():
            files.delete()
            if model in needs.models:
                needs.store.client.delete_logged_model(model)
        own.delete()

    size = own.size + sum(files.size for files in models.values())
    return Item(Use.DELETED, size, partial(_if_unchanged, needs, run, free))


def _live_models(needs: Needs) -> Iterator[Item]:
    for run in map(needs.runs.__getitem__, needs.needed_runs):
        for model in needs.models_of(run):
            yield Item(
                Use.REGISTERED if model in needs.registered else Use.MODEL, _model(needs, run, model).size
            )


def _model(needs: Needs, run: RunRecord, model_id: str, folder: str | None = None) -> _Files:
    # MLflow doesn't say where a deleted experiment's model is, but always puts it beside the runs.
    beside = f"{run.artifact_uri.removesuffix(f'/{run.id}/artifacts')}/models/{model_id}/artifacts"
    location = needs.models[model_id].artifact_location if model_id in needs.models else beside
    return _Files.find(needs.store, location, _OF_A_MODEL, folder)


def _if_unchanged(needs: Needs, run: RunRecord, free: Callable[[], None]) -> bool:
    """Frees a run's files, unless it or its parent has been resumed or restored since it was listed."""
    state = attrgetter("status", "claims", "is_deleted", "is_busy")
    if any(state(needs.store.run(before.id)) != state(before) for before in needs.lineage(run)):
        return False
    free()
    return True


def _is_own(store: Store, run: RunRecord) -> bool:
    if store.embedded:  # the folder may have come from another machine, where the user has another name
        return not is_shared(local_path(run.artifact_uri))
    return run.tags.get("mlflow.user") == user_name()


def _size_of(folder: Path) -> int:
    return sum(status.st_size for status in files_below(folder).values())
