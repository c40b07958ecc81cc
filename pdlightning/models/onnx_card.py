"""The part of a model card that says how to use the model's ONNX files in another system."""

from collections import defaultdict
from collections.abc import Iterator

from pdlightning.inference.cnn.exported import NETWORK_FILE, OnnxPredictor
from pdlightning.inference.fusion import RULES, FusionPredictor
from pdlightning.inference.graph import INPUT, OPSET
from pdlightning.inference.ink.exported import ENCODER_FILE, OnnxEncoder
from pdlightning.inference.integrity import CONTENT
from pdlightning.inference.model import Model
from pdlightning.inference.predictor import Predictor
from pdlightning.inference.preprocess import Preprocessing
from pdlightning.tracking.markdown import as_markdown

_MOST_NAMED = 5  # files; MLflow limits the length of a description
_ENCODER_INPUT = (
    f"`{INPUT}`, float32 (batch, 1, 224, 224): the whole picture, resized bilinearly, as 8-bit grey levels "
    "divided by 255."
)
_ENCODER_OUTPUT = (
    "`features`, float32 (batch, 512). `lines.safetensors` beside it has a row for spirals and one for "
    "waves, each of 512 weights and an intercept. The score's logistic is p of the second class."
)


def onnx_section(model: Model) -> str:
    """Returns the section as Markdown, or "" for a model without a network in ONNX form."""
    files = defaultdict(list)
    for folder, part in _parts(model.predictor, CONTENT):
        if isinstance(part, OnnxPredictor):
            files[_describe_input(part), _describe_logits(model)].append(f"`{folder}/{NETWORK_FILE}`")
        elif isinstance(getattr(part, "encoder", None), OnnxEncoder):
            files[_ENCODER_INPUT, _ENCODER_OUTPUT].append(f"`{folder}/{ENCODER_FILE}`")
    if not files:
        return ""
    lines = []
    for (takes, gives), paths in files.items():
        named = paths if len(paths) <= _MOST_NAMED else [paths[0], f"and {len(paths) - 1} more like it"]
        lines += [
            f"**ONNX (opset {OPSET}):** {', '.join(named)}",
            f"**Input:** {takes}",
            f"**Output:** {gives}",
        ]
    if isinstance(model.predictor, FusionPredictor):
        lines.append(
            f"**Vote:** The model's answer is the {RULES[model.predictor.rule]} of its "
            f"{len(model.predictor.members)} members. `predictor.json` in each one's folder says what it is."
        )
    lines.append(
        "The graph takes any pixels. Only the whole model reads raw files and refuses those it can't judge."
    )
    return "### In another system\n\n" + "".join(f"- {line}\n" for line in lines)


def _parts(predictor: Predictor, folder: str) -> Iterator[tuple[str, Predictor]]:
    """Yields a predictor and its members at any depth, each with the folder that it is saved in."""
    yield folder, predictor
    members = getattr(predictor, "members", [])
    for index, member in enumerate(members.values() if isinstance(members, dict) else members):
        yield from _parts(member, f"{folder}/member-{index}")


def _describe_logits(model: Model) -> str:
    classes = as_markdown(", ".join(model.classes))
    return (
        f"`logits`, float32 (batch, {len(model.classes)}), for the classes {classes}, "
        "in that order. Their softmax gives the raw probabilities."
    )


def _describe_input(network: OnnxPredictor) -> str:
    spec, batch = network.preprocessing, network.network.fixed_batch or "batch"
    return (
        f"`{INPUT}`, float32 ({batch}, {spec.channels}, {spec.size}, {spec.size}): 8-bit grey levels divided "
        f"by 255. Any further normalising is in the graph. {_describe_pixels(spec, network.reads_scans)}"
    )


def _describe_pixels(spec: Preprocessing, reads_scans: bool) -> str:
    if spec.geometry == "slab":
        return (
            "They show an axial slab of the aligned scan through the striatum: 12 mm thick, 128 mm wide, "
            "anterior up, and white at 8 times the reference level."
        )
    part = {
        "center-crop": f"a central square, {299 if spec.size == 299 else 224}/440 of the shorter side,",
        "crop-border": "what lies within its black border",
        "otsu": "all of it, in black and white by Otsu's threshold,",
    }.get(spec.geometry, "all of it")
    whose, joined = "the template's" if spec.align else "its", "a channel each" if spec.stack else "averaged"
    volume = (
        f" A volume's picture shows {whose} axial slices {', '.join(map(str, spec.slices))} (from 1, at the "
        f"feet), {joined}, anterior up, with their maximum as 255{', enlarged to 612×733' * spec.large}."
    )
    return f"Of a grey picture, {part} is resized bilinearly.{volume * reads_scans}"
