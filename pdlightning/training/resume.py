"""What a resume may change, and the checks that it continues the same experiment on the same data."""

from collections.abc import Mapping
from typing import Any

from pdlightning.config.experiment import Experiment
from pdlightning.config.loading import Overrides, flatten, load_experiment, parse_overrides
from pdlightning.config.tags import refuse_cell_tags
from pdlightning.console import notice
from pdlightning.inference.errors import UserError
from pdlightning.storage import digest
from pdlightning.tracking.logger import has_checkpoint
from pdlightning.tracking.store import CHECKPOINT_FREED, MODEL_ID, RunRecord, Store

IDENTITY = "pdlightning.identity"
_MAY_CHANGE = ("data.root", "data.labels", "protocol.epochs", "trainer.", "tracking.", "outputs.")
_MAY_NOT = ("trainer.precision", "tracking.experiment", "outputs.target_sensitivity")
# What version 0.1.0 did where a key that it lacked, left unset, now does something else.
_FIRST_VALUES = {"census.tolerance": "absolute"}
_SHAPES_THE_STEP = ("trainer.accumulate_", "trainer.gradient_")
_FIRST_KEYS = {"format", "seed", "control", *_MAY_NOT} | {
    f"{section}.{name}"
    for section, names in {
        "data": "task kind subject_pattern rendering slices stack",
        "split": "seed test val folds repeats only as_published",
        "model": "method backbone size weights frozen head convolutions attention",
        "protocol": "base batch_size lr weight_decay schedule restart_epochs min_lr pretrained select_by "
        "patience geometry flip rotation brightness zoom shift shear fill copies",
        "census": "transform frames first_frames slices keep counts subsets schemes presets classifier "
        "inner_folds",
        "compression": "encoder classifier latent geometry size epochs inner_folds",
        "ink": "candidates inner_folds resnet_weights dino_weights",
    }.items()
    for name in names.split()
}


def config_identity(experiment: Experiment) -> str:
    """Hashes the settings that a resume can't change.

    Stored studies and resume keys are found by it, so a key that version 0.1.0 lacked counts only where
    it differs from its default.
    """
    settings = flatten(experiment.settings())
    defaults = flatten(
        load_experiment({"data.root": ".", "model.method": experiment.model.method}).settings()
    )
    changed = {key for key, value in settings.items() if value != defaults.get(key)}
    counted = {key for key in changed | _FIRST_KEYS if _is_fixed(key)}
    return digest({key: value for key, value in settings.items() if key in counted})


def apply_resume_overrides(stored: Mapping[str, Any], overrides: Overrides | None) -> Experiment:
    """Returns a stored experiment with overrides. A label sheet inside the data moves with `data.root`."""
    refuse_cell_tags(flatten(parse_overrides(overrides)))
    before, after = load_experiment(stored), load_experiment(stored, overrides)
    sheet = before.data.labels
    if sheet and sheet.is_relative_to(before.data.root) and "data.labels" not in parse_overrides(overrides):
        return load_experiment(after, {"data.labels": after.data.root / sheet.relative_to(before.data.root)})
    return after


def with_first_values(
    store: Store, experiment: Experiment, earlier: RunRecord | None, parent: str | None
) -> Experiment:
    """Sets the keys that a run, or its study or sweep, began without to what version 0.1.0 did."""
    settings = flatten(experiment.settings())
    unset = {key: value for key, value in _FIRST_VALUES.items() if settings.get(key, value) is None}
    began: Mapping[str, Any] = {}
    if unset and earlier:
        began = flatten(store.config(earlier.id))
    elif unset and parent and (run := store.run(parent)).tags.get("kind") in ("study", "sweep"):
        began = run.params
    sections = {key.partition(".")[0] for key in began}
    kept = {
        key: value
        for key, value in unset.items()
        if key.partition(".")[0] in sections and began.get(key, value) == value
    }
    for key, value in kept.items():
        notice(f"Keeping {key}={value}, which was the default when this run, study or sweep began.")
    return load_experiment(experiment, kept) if kept else experiment


def allowed_changes(store: Store, run: RunRecord, experiment: Experiment) -> dict[str, Any]:
    """Returns the settings that differ from the run's own. Raises UserError if one may not change."""
    stored = store.config(run.id)
    if not stored:  # it was killed before its config reached the store
        if run.tags.get(IDENTITY) != config_identity(experiment):
            raise UserError(
                f"Run {run.id} already has that resume key, and is another experiment. Choose another key."
            )
        return {}
    before = load_experiment(stored)
    old, new = flatten(before.stored_settings()), flatten(experiment.stored_settings())
    old |= {key: value for key, value in _FIRST_VALUES.items() if key not in flatten(stored)}
    changes = {key: value for key, value in new.items() if old.get(key) != value}
    if refused := [f"{key} from {old.get(key)} to {changes[key]}" for key in changes if _is_fixed(key)]:
        raise UserError(
            f"Changing {', '.join(refused[:3])} would make run {run.id} another experiment. Train a new run "
            "for that. A resume can change data.root, protocol.epochs and the devices."
        )
    if "protocol.epochs" in changes and experiment.protocol.epochs < before.protocol.epochs:
        raise UserError(
            f"Run {run.id} has protocol.epochs={before.protocol.epochs}. "
            "A resume can add epochs, not take any away."
        )
    return changes


def is_complete(run: RunRecord, changes: Mapping[str, Any]) -> bool:
    """Whether the run has finished, and the changes ask for neither more epochs nor more outputs."""
    more_outputs = any(value for key, value in changes.items() if key.startswith("outputs."))
    return run.is_up_to_date and "protocol.epochs" not in changes and not more_outputs


def check_checkpoint_is_kept(store: Store, run: RunRecord) -> None:
    """Raises UserError for a run that has its model, and no checkpoint to train on from."""
    folds = store.children(run.id) if run.tags.get("kind") == "folds" else []
    if any(CHECKPOINT_FREED in each.tags for each in [run, *folds]):
        raise UserError(
            f"`pdlightning clean` freed the checkpoint of run {run.id}, so it can't get more epochs. "
            "Its model and results are kept. Train a new run."
        )
    if any(MODEL_ID in each.tags and not has_checkpoint(store, each) for each in folds or [run]):
        raise UserError(
            f"Run {run.id} kept only its best weights, so it can't get more epochs. "
            "Train a new run, with tracking.keep_checkpoint=true."
        )


def _is_fixed(key: str) -> bool:
    return key in _MAY_NOT or key.startswith(_SHAPES_THE_STEP) or not key.startswith(_MAY_CHANGE)
