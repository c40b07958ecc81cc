"""Builds the network that a run starts from, with its pretrained weights."""

from pathlib import Path

import torch

from pdlightning.config.experiment import Experiment
from pdlightning.data.datamodule import ImageDataModule
from pdlightning.distributed import RankInfo
from pdlightning.inference.cnn.networks import Architecture, Network
from pdlightning.inference.cnn.pretrained import read_weights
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
        return _from_file(architecture, experiment.model.weights).eval()
    return Network(architecture, experiment.protocol.pretrained and download).eval()


def check_network(experiment: Experiment, spec: Preprocessing, classes: list[str]) -> None:
    """Raises UserError if the network can't do all that a run asks of it, or `model.weights` doesn't fit."""
    architecture = _checked_architecture(experiment, spec, classes)
    if experiment.model.weights:
        with torch.random.fork_rng(devices=[]):
            _from_file(architecture, experiment.model.weights)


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


def _from_file(architecture: Architecture, file: Path) -> Network:
    """Loads the backbone. A file of our own also gives its normalisation, and its head where that fits."""
    network = Network(architecture, pretrained=True, weights=file)
    if file.suffix == ".npz":
        return network
    stored = {name.removeprefix("network."): value for name, value in read_weights(file).items()}
    if {"mean", "std"} <= stored.keys():
        network.set_normalisation(stored["mean"], stored["std"])
        own = network.state_dict()
        fitting = {
            name: value for name, value in stored.items() if name in own and value.shape == own[name].shape
        }
        network.load_state_dict(fitting, strict=False)
    return network
