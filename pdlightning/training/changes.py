"""What may change when a run is resumed. Anything else would make it another experiment."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pdlightning.config.experiment import Experiment
from pdlightning.config.loading import Overrides, flatten, load_experiment, parse_overrides
from pdlightning.inference.errors import UserError
from pdlightning.storage import digest

IDENTITY = "pdlightning.identity"
_MAY_CHANGE = ("data.root", "data.labels", "protocol.epochs", "trainer.", "tracking.", "outputs.")
_MAY_NOT = ("trainer.precision", "tracking.experiment", "outputs.target_sensitivity")


def identity(experiment: Experiment) -> str:
    return digest({key: value for key, value in flatten(experiment.settings()).items() if _is_fixed(key)})


def overridden(stored: Mapping[str, Any], overrides: Overrides | None) -> Experiment:
    """A stored experiment with a resume's overrides. A label sheet inside the data moves with it."""
    before, after = load_experiment(stored), load_experiment(stored, overrides)
    sheet: Path | None = before.data.labels
    if sheet and sheet.is_relative_to(before.data.root) and "data.labels" not in parse_overrides(overrides):
        return load_experiment(after, {"data.labels": after.data.root / sheet.relative_to(before.data.root)})
    return after


def allowed_changes(before: Experiment, after: Experiment, run_id: str) -> dict[str, Any]:
    old, new = flatten(before.settings()), flatten(after.settings())
    changes = {key: value for key, value in new.items() if old.get(key) != value}
    if refused := [f"{key} from {old.get(key)} to {changes[key]}" for key in changes if _is_fixed(key)]:
        raise UserError(
            f"Changing {', '.join(refused[:3])} would make run {run_id} another experiment. Train a new run "
            "for that. A resume can change data.root, protocol.epochs and the devices."
        )
    if after.model.method == "cnn" and after.protocol.epochs < before.protocol.epochs:
        raise UserError(
            f"Run {run_id} has protocol.epochs={before.protocol.epochs}. "
            "A resume can add epochs, not take any away."
        )
    return changes


def asks_for_more(changes: Mapping[str, Any]) -> bool:
    """Whether a finished run has work to do."""
    return "protocol.epochs" in changes or any(
        value for key, value in changes.items() if key.startswith("outputs.")
    )


def _is_fixed(key: str) -> bool:
    return key in _MAY_NOT or not key.startswith(_MAY_CHANGE)
