"""Builds the network that a run starts from, with its pretrained weights."""

import torch

from pdlightning.config.experiment import Experiment
from pdlightning.data.datamodule import ImageDataModule
from pdlightning.inference.cnn.networks import Architecture, Network
from pdlightning.inference.errors import UserError


def build_network(experiment: Experiment, data: ImageDataModule, download: bool) -> Network:
    """Returns the network that the config describes. Without `download`, its weights are random."""
    model, pretrained, spec = experiment.model, experiment.protocol.pretrained, data.preprocessing
    architecture = Architecture(
        model.backbone,
        len(data.classes),
        spec.size,
        spec.channels,
        pretrained,
        model.head,
        model.convolutions,
        model.attention,
    )
    try:
        network = Network(architecture, pretrained and download, model.weights).eval()
        with torch.no_grad():
            network(torch.zeros(1, spec.channels, spec.size, spec.size))
    except (RuntimeError, AssertionError) as error:
        raise UserError(
            f"{model.backbone} can't take {spec.size}×{spec.size} images with model.head={model.head} "
            f"({error}). Raise model.size, or choose another backbone."
        ) from None
    return network
