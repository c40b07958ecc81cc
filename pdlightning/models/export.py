"""Gives a predictor's networks their ONNX form, and checks that each answers as before."""

import copy
from dataclasses import replace

import numpy as np
import torch

from pdlightning.console import progress
from pdlightning.inference.cnn.exported import NETWORK_FILE, OnnxPredictor
from pdlightning.inference.cnn.gradcam import grad_cam, map_to_explain
from pdlightning.inference.cnn.predictor import NetworkPredictor
from pdlightning.inference.fusion import FusionPredictor
from pdlightning.inference.ink.encoders import Encoder
from pdlightning.inference.ink.exported import OnnxEncoder
from pdlightning.inference.ink.person import PersonPredictor
from pdlightning.inference.ink.predictor import BASELINE_SIZE, InkPredictor
from pdlightning.inference.predictor import ModelOutput, Predictor
from pdlightning.models.onnx_gradients import record
from pdlightning.models.onnx_graphs import ExportError, export_errors, sharing_weights, trace

_TOLERANCE = 1e-3  # of log probabilities, and of features
_HEAT_TOLERANCE = 0.02  # of a map whose maximum is 1


def export_predictor(predictor: Predictor) -> Predictor:
    """Returns a predictor that answers alike and needs no torch, or raises ExportError."""
    if "torch" not in predictor.requirements():
        return predictor
    match predictor:
        case NetworkPredictor():
            return _export_network(predictor)
        case InkPredictor(encoder=Encoder() as encoder):
            return replace(predictor, encoder=_export_encoder(encoder))
        case FusionPredictor():
            members = [export_predictor(member) for member in progress(predictor.members, "Exporting")]
            return FusionPredictor(members, predictor.rule, predictor.top_k)
        case PersonPredictor():
            by_kind = {kind: export_predictor(member) for kind, member in predictor.members.items()}
            return PersonPredictor(by_kind, predictor.rule)
    raise ExportError("a part of it is in an earlier format, and runs only through the code that it carries")


def _export_network(source: NetworkPredictor) -> OnnxPredictor:
    spec = source.preprocessing
    shape = 3, spec.channels, spec.size, spec.size
    pixels = list(np.random.default_rng(0).integers(0, 256, shape, np.uint8))
    images = source.as_images(pixels)
    network = copy.deepcopy(source.network).to(memory_format=torch.contiguous_format).requires_grad_(False)
    for layer in network.modules():
        if isinstance(layer, torch.nn.AdaptiveAvgPool2d):  # on another layout it sets strides in place
            layer.register_forward_pre_hook(lambda layer, inputs: inputs[0].contiguous())
    with export_errors():
        logits, index = trace(network, images[:2], "logits"), map_to_explain(network, images[:1])
        recorded = record(lambda image: grad_cam(network, image, index), images[:1])
        heat = sharing_weights(trace(recorded, images[:1], "heat", any_batch=False), logits, NETWORK_FILE)
        exported = OnnxPredictor(logits, spec, source.classes, source.background, heat)
        # On another batch size and another image than were traced.
        if not agree(exported.predict(pixels), source.predict(pixels)):
            raise ExportError("its ONNX form gives other answers")
        expected = grad_cam(network, images[2:], index)
        if not np.allclose(heat(images[2:].numpy()), expected, atol=_HEAT_TOLERANCE):
            raise ExportError("its ONNX form gives another Grad-CAM")
    return exported


def _export_encoder(source: Encoder) -> OnnxEncoder:
    picture = np.random.default_rng(0).random(BASELINE_SIZE)
    with export_errors():
        exported = OnnxEncoder(trace(source.network, torch.zeros(1, 1, *BASELINE_SIZE), "features"))
        if not np.allclose(exported(picture), source(picture), rtol=_TOLERANCE, atol=_TOLERANCE):
            raise ExportError("its ONNX form gives other features")
    return exported


def agree(given: ModelOutput, expected: ModelOutput) -> bool:
    """Returns whether two outputs have the same probabilities, the very small ones too."""
    first, second = (np.log(np.maximum(np.asarray(o.probabilities), 1e-300)) for o in (given, expected))
    return np.allclose(first, second, rtol=_TOLERANCE, atol=_TOLERANCE)
