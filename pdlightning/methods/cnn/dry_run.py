"""Tries all that a run will do with a network on two made-up images, before there is a run."""

import sys
from dataclasses import asdict
from functools import partial

import numpy as np
import timm
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from pdlightning.cache import Cache
from pdlightning.inference import cnn
from pdlightning.inference.cnn.networks import Architecture, Network
from pdlightning.inference.cnn.predictor import NetworkPredictor
from pdlightning.inference.errors import UserError
from pdlightning.inference.preprocess import Preprocessing


def dry_run(architecture: Architecture, frozen: bool) -> list[str]:
    """Returns the operations in a training step's backward pass, or raises UserError if anything fails.

    It runs on the CPU, once for each architecture: a success is cached.
    """
    versions = timm.__version__, torch.__version__
    cache = Cache("dry-runs", asdict(architecture), frozen, versions, code=[cnn, sys.modules[__name__]])
    with torch.random.fork_rng(devices=[]), torch.enable_grad():
        return cache.arrays("passed", partial(_try_everything, architecture, frozen))["operations"].tolist()


def _try_everything(architecture: Architecture, frozen: bool) -> dict[str, list[str]]:
    size = architecture.size
    pixels = np.random.default_rng(0).integers(0, 256, (2, architecture.channels, size, size), np.uint8)
    step = "building it"
    try:
        network = Network(architecture).to(memory_format=torch.channels_last)
        step = "a training step"
        if frozen:
            network.freeze_backbone()
            network.backbone.eval()
        loss = cross_entropy(network(torch.from_numpy(pixels) / 255), torch.tensor([0, 1]))
        operations = _backward_operations(loss)
        loss.backward()
        network.zero_grad()
        step = "scoring"
        predictor = NetworkPredictor(network, Preprocessing("resize", size), classes=[])
        predictor.predict_and_embed([pixels[0]])
        step = "Grad-CAM"
        predictor.explain(pixels[0])
    except UserError:
        raise
    except Exception as error:  # a timm model may raise anything
        cause = f"{type(error).__name__}: {' '.join(str(error).split())[:200]}"
        head = ", use model.head=backbone" * (architecture.head != "backbone")
        raise UserError(
            f"{architecture.backbone} can't take {size}×{size} images with model.head={architecture.head}: "
            f"{step} fails ({cause}). Change model.size{head}, or choose another backbone."
        ) from None
    return {"operations": operations}


def _backward_operations(loss: Tensor) -> list[str]:
    seen, pending = set(), [loss.grad_fn]
    while pending:
        if (node := pending.pop()) is not None and node not in seen:
            seen.add(node)
            pending += [earlier for earlier, _ in node.next_functions]
    return sorted({node.name().partition("Backward")[0] for node in seen})
