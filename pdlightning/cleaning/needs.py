"""What the store's registered models and live runs still need."""

import re
from functools import cached_property
from typing import Any

from pdlightning.tracking.store import MODEL_ID, NO_MODEL, UNDELIVERED, RunRecord, Store, pages

_MODEL_ID = re.compile(r"m-[0-9a-f]{32}")
_RUN_ID = re.compile(r"(?<![0-9a-f-])[0-9a-f]{32}")


class Needs:
    """The store's runs and models, as they were when this was made."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self.runs = {run.id: run for run in store.search(deleted=True)}
        experiments = [found.experiment_id for found in pages(store.client.search_experiments)]
        found = pages(store.client.search_logged_models, experiments) if experiments else ()
        self.models: dict[str, Any] = {model.model_id: model for model in found}
        self._versions = list(pages(store.client.search_model_versions))

    @cached_property
    def registered(self) -> set[str]:
        """The ids of the logged models that are registered."""
        texts = (f"{version.source} {version.model_id}" for version in self._versions)
        found = {model for text in texts for model in _MODEL_ID.findall(text)}
        # A server may hide a version from this user, but the model says that it has one.
        marked = {key for key, model in self.models.items() if "mlflow.modelVersions" in model.tags}
        return found if self.store.embedded else found | marked

    @cached_property
    def needed_runs(self) -> set[str]:
        """The live runs, those of registered models, and all that these were fused or fine-tuned from."""
        pending = [run.id for run in self.runs.values() if not run.is_deleted or self.is_active(run)]
        pending += [run for v in self._versions for run in _RUN_ID.findall(f"{v.run_id} {v.source}")]
        pending += [self._maker_of(model) for model in self.registered]
        needed = set()
        while pending:
            if (run := self.runs.get(pending.pop())) and run.id not in needed:
                needed.add(run.id)
                sources = " ".join(run.params.get(key, "") for key in ("fusion.members", "model.weights"))
                pending += _RUN_ID.findall(sources) + list(map(self._maker_of, _MODEL_ID.findall(sources)))
        return needed

    @cached_property
    def needed_models(self) -> set[str]:
        """The registered models, and those of the needed runs. Runs with equal models share one."""
        return self.registered.union(*(self.models_of(self.runs[run]) for run in self.needed_runs))

    def models_of(self, run: RunRecord) -> set[str]:
        """Returns the ids of every model that a run has logged, and of their exported forms."""
        return self._models_by_run.get(run.id, set()) | set(_MODEL_ID.findall(run.tags.get(MODEL_ID, "")))

    def is_active(self, run: RunRecord) -> bool:
        """Returns whether a process works on the run, or some of its results are not in the store."""
        return run.is_busy or UNDELIVERED in run.tags or run.id in self._with_outbox

    def needs_checkpoint(self, run: RunRecord) -> bool:
        """Returns whether the run or its parent is unfinished, or the checkpoint is its only weights."""
        if NO_MODEL in run.tags or run.tags.get(MODEL_ID) not in self.models:
            return True
        return run.id in self._started_from or not all(map(self.is_settled, self.lineage(run)))

    def is_settled(self, run: RunRecord) -> bool:
        """Returns whether the run has finished, and the store has all of it."""
        return run.status == "FINISHED" and not self.is_active(run)

    def lineage(self, run: RunRecord) -> list[RunRecord]:
        """Returns the run, and the live runs that it is filed under."""
        found = [run]
        while (
            (parent := self.runs.get(found[-1].parent or ""))
            and not parent.is_deleted
            and parent not in found
        ):
            found.append(parent)
        return found

    def _maker_of(self, model_id: str) -> str:
        return self._runs_by_model.get(model_id, "")

    @cached_property
    def _models_by_run(self) -> dict[str, set[str]]:
        found: dict[str, set[str]] = {}
        for model in self.models.values():
            if "digest" in model.tags:  # others were logged by the user's own code
                found.setdefault(model.source_run_id, set()).add(model.model_id)
        # A search doesn't find the models of a deleted experiment.
        for run in (run for run in self.runs.values() if run.is_deleted and MODEL_ID in run.tags):
            if run.tags[MODEL_ID] not in self.models:
                outputs = self.store.client.get_run(run.id).outputs.model_outputs
                found.setdefault(run.id, set()).update(output.model_id for output in outputs)
        return found

    @cached_property
    def _runs_by_model(self) -> dict[str, str]:
        return {model: run.id for run in self.runs.values() for model in self.models_of(run)}

    @cached_property
    def _with_outbox(self) -> set[str]:
        """Other users' work folders are closed to us, but their runs are left alone by default."""
        return {folder.name.partition(".")[0] for folder in self.store.work_folder.parent.glob("work*/*/")}

    @cached_property
    def _started_from(self) -> set[str]:
        """The runs in whose files an unfinished run has its starting weights."""
        unfinished = (run for run in self.runs.values() if not run.is_deleted and run.status != "FINISHED")
        return {found for run in unfinished for found in _RUN_ID.findall(run.params.get("model.weights", ""))}
