"""The stored network that `model.weights` names, for a run to fine-tune."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pdlightning.inference.errors import UserError
from pdlightning.inference.integrity import CONTENT
from pdlightning.models.registry import download_model, find_model
from pdlightning.tracking.connection import suppress_codes
from pdlightning.tracking.store import Store, open_store


@dataclass(frozen=True)
class StartingModel:
    """A stored network's weights on this machine, and what it was built and trained as."""

    reference: str  # NAME#MODEL_ID, which means this model even after an alias has moved
    run_id: str
    weights: Path
    classes: list[str]
    architecture: dict[str, Any]
    is_first_fold: bool


def find_starting_model(reference: str) -> StartingModel:
    """Finds the network that a model reference names. Of a vote over folds, that is the first fold's."""
    store = open_store(create=False)
    name, _, model_id = reference.partition("#")
    if model_id:
        source_run_id(store, reference)  # says so if the model is not in this store
    stored = find_model(model_id or name)
    if stored.run_id is None:
        raise UserError(f"model.weights: {name} is not in the store, so what it was trained on is unknown.")
    # A registered version is in ONNX form, and the weights are with its run's own model.
    folder = download_model(store, str(stored.model_id), name).folder / CONTENT
    record = json.loads((folder / "predictor.json").read_bytes())
    is_vote = record["kind"] == "fusion" and store.run(stored.run_id).tags.get("kind") == "folds"
    if is_vote:
        folder /= "member-0"
        record = json.loads((folder / "predictor.json").read_bytes())
    if record["kind"] != "network":
        remedy = "the run of one of its members" if record["kind"] == "fusion" else "a model of a backbone"
        raise UserError(
            f"model.weights: {name} is no timm network but a model of the kind {record['kind']}, so it can't "
            f"be fine-tuned. Name {remedy}."
        )
    return StartingModel(
        f"{name}#{stored.model_id}",
        stored.run_id,
        folder / "weights.safetensors",
        record["classes"],
        record["settings"]["architecture"],
        is_vote,
    )


def source_run_id(store: Store, reference: str) -> str:
    """Returns the run that made the model in a `StartingModel.reference`, without downloading it."""
    with suppress_codes("RESOURCE_DOES_NOT_EXIST"):
        return store.client.get_logged_model(reference.partition("#")[2]).source_run_id
    raise UserError(
        f"The model {reference} is not in {store.label}, so its weights and its subjects are unknown. "
        "Use the store that holds it."
    )
