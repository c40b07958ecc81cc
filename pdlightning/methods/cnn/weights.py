"""Builds the network that a run starts from, with its pretrained weights."""

from pathlib import Path

import torch

from pdlightning.config.experiment import Experiment
from pdlightning.data.datamodule import ImageDataModule
from pdlightning.distributed import RankInfo
from pdlightning.inference.cnn.networks import Architecture, Network
from pdlightning.inference.cnn.pretrained import classifier_parameters, read_weights
from pdlightning.inference.errors import UserError
from pdlightning.inference.preprocess import Preprocessing
from pdlightning.methods.cnn.devices import device_for
from pdlightning.methods.cnn.dry_run import dry_run

# torch.use_deterministic_algorithms refuses the gradients of these on CUDA.
_NOT_DETERMINISTIC = {
    "AdaptiveAvgPool2D",
    "AdaptiveMaxPool2D",
    "GridSampler2D",
    "ReflectionPad2D",
    "UpsampleBicubic2D",
    "UpsampleBicubic2DAa",
    "UpsampleBilinear2DAa",
}


def build_network(experiment: Experiment, data: ImageDataModule, download: bool) -> Network:
    """Returns the network that the config describes. Without `download`, its weights are random."""
    architecture = _checked_architecture(experiment, data.preprocessing, data.classes)
    if download and experiment.model.weights:
        return _with_given_weights(architecture, experiment.model.weights, data.classes).eval()
    return Network(architecture, experiment.protocol.pretrained and download).eval()


def check_network(experiment: Experiment, spec: Preprocessing, classes: list[str]) -> None:
    """Raises UserError if the network can't do all that a run asks of it, or `model.weights` doesn't fit."""
    architecture = _checked_architecture(experiment, spec, classes)
    if experiment.model.weights:
        with torch.random.fork_rng(devices=[]):
            _with_given_weights(architecture, experiment.model.weights, classes)


def _checked_architecture(experiment: Experiment, spec: Preprocessing, classes: list[str]) -> Architecture:
    model = experiment.model
    architecture = Architecture(
        model.backbone,
        len(classes),
        spec.size,
        spec.channels,
        experiment.protocol.pretrained,
        model.head,
        model.convolutions,
        model.attention,
    )
    refused = _NOT_DETERMINISTIC.intersection(dry_run(architecture, model.frozen))
    if refused and experiment.trainer.deterministic and device_for(experiment, RankInfo()).type == "cuda":
        raise UserError(
            f"{model.backbone} at {spec.size} pixels needs {min(refused)}, which has no deterministic "
            "gradient on a GPU. Set trainer.deterministic=false, or choose another backbone."
        )
    return architecture


def _with_given_weights(architecture: Architecture, source: Path | str, classes: list[str]) -> Network:
    """Loads the backbone. Weights of our own also give their normalisation, and their head where it fits."""
    if isinstance(source, Path):
        file, has_other_classes = source, False
    else:
        # Imported only here, since a Classifier under the user's own Trainer needs no MLflow.
        from pdlightning.models.starting_model import find_starting_model

        model = find_starting_model(source)
        file, has_other_classes = model.weights, model.classes != classes
    network = Network(architecture, pretrained=True, weights=file)
    if file.suffix == ".npz":
        return network
    stored = {name.removeprefix("network."): value for name, value in read_weights(file).items()}
    if {"mean", "std"} <= stored.keys():
        network.set_normalisation(stored["mean"], stored["std"])
        final = network.head.decide.parameters() if network.head else classifier_parameters(network.backbone)
        new = set(final) if has_other_classes else set()
        own = network.state_dict(keep_vars=True)
        shapes = {name: value.shape for name, value in own.items() if value not in new}
        fitting = {name: value for name, value in stored.items() if value.shape == shapes.get(name)}
        network.load_state_dict(fitting, strict=False)
    return network
