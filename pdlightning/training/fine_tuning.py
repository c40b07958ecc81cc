"""Settles what a run that fine-tunes a stored model starts from."""

from pdlightning.config.experiment import Experiment, ModelConfig
from pdlightning.config.loading import load_experiment
from pdlightning.console import notice
from pdlightning.inference.errors import UserError
from pdlightning.models.starting_model import find_starting_model
from pdlightning.tracking.store import RunRecord, Store

_FROM_THE_MODEL = ("backbone", "size", "head", "convolutions", "attention")


def pin_starting_model(store: Store, experiment: Experiment, earlier: RunRecord | None) -> Experiment:
    """Adds the model's id to `model.weights`, and takes the model's value for each key left at its default.

    A run that is continued keeps its own model, wherever the alias points now.
    """
    if not (reference := experiment.starting_model):
        return experiment
    stored = store.config(earlier.id).get("model", {}).get("weights") if earlier else None
    model = find_starting_model(stored if stored and stored.startswith(f"{reference}#") else reference)

    given, defaults, own = experiment.model, ModelConfig(), model.architecture
    if given.backbone not in (defaults.backbone, own["backbone"]):
        raise UserError(
            f"model.backbone is {given.backbone}, but {reference} is a {own['backbone']}. "
            f"Set model.backbone={own['backbone']}, or name another model."
        )
    taken = {
        f"model.{key}": own[key]
        for key in _FROM_THE_MODEL
        if getattr(given, key) == getattr(defaults, key) != own[key]
    }
    part = "the first fold's network of " * model.is_first_fold
    settings = "".join(f", {key}={value}" for key, value in taken.items())
    notice(f"Fine-tuning {part}{reference.partition('#')[0]}, from run {model.run_id}{settings}")
    return load_experiment(
        experiment, taken | {"model.weights": model.reference, "protocol.pretrained": True}
    )
