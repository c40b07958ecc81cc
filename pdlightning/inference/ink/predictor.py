"""The ink method's model: a linear score of a drawing's measures, or of the baseline's features."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from PIL import Image
from safetensors.numpy import load_file, save_file
from scipy.special import expit

from ..fusion import vote_by_group
from ..graph import Graph
from ..io import Source, find_inputs
from ..predictor import ModelOutput, Predictor
from .drawing import KINDS, Drawing, of_kinds
from .exported import ENCODER_FILE, OnnxEncoder
from .measures import measure
from .people import people_in_zip, preprocess_each, zip_files_in
from .sheet import find_drawings, read_picture

if TYPE_CHECKING:
    from .encoders import Encoder

BASELINE_SIZE = (224, 224)
_LINE = (213, 94, 0)


@dataclass(frozen=True)
class DrawingImage:
    """A drawing, and for the baseline a small copy of the picture that it was found in."""

    drawing: Drawing
    picture: np.ndarray | None


def baseline_picture(page: Image.Image) -> np.ndarray:
    """Returns what the baseline reads: the whole picture, paper and all, as grey uint8."""
    return np.asarray(page.convert("L").resize(BASELINE_SIZE, Image.Resampling.BILINEAR))


def baseline_features(encoder: "Encoder | OnnxEncoder", picture: np.ndarray) -> np.ndarray:
    """Returns the baseline's features of a `baseline_picture`."""
    return encoder(picture / 255).astype(np.float64)


def positive_probabilities(coefficients: np.ndarray, features: np.ndarray, kinds: np.ndarray) -> np.ndarray:
    """Returns each drawing's probability of the positive class, by the coefficients of its kind."""
    return expit((coefficients[kinds, :-1] * features).sum(axis=1) + coefficients[kinds, -1])


def binary_output(positive: np.ndarray) -> ModelOutput:
    """Returns the output of two classes from the probabilities of the positive one."""
    return ModelOutput.from_probabilities(np.stack([1 - positive, positive], axis=1))


@dataclass
class InkPredictor(Predictor):
    """Predicts for one drawing, or for a person's drawings, by a linear model for each kind."""

    stored_as = "ink"
    format = 2
    reads_scans = False

    classes: list[str]
    kinds: list[str]  # those that it was trained on
    coefficients: np.ndarray  # [kind of drawing, weights and then intercept]
    encoder: "Encoder | OnnxEncoder | None" = None  # the baseline's network

    def preprocess(self, source: Source) -> list[DrawingImage]:
        """Finds each drawing of a kind that the model was trained on."""
        return preprocess_each(source, self._preprocess_sheet)

    def _preprocess_sheet(self, file: Source) -> list[DrawingImage]:
        page = read_picture(file)
        picture = baseline_picture(page) if self.encoder else None
        return [DrawingImage(drawing, picture) for drawing in of_kinds(find_drawings(page), self.kinds)]

    def _features(self, image: DrawingImage) -> np.ndarray:
        if self.encoder and image.picture is not None:
            return baseline_features(self.encoder, image.picture)
        return measure(image.drawing)

    def inputs_in(self, folder: Path) -> list[Path]:
        """Returns each picture, trace and zip file below a folder."""
        return sorted([*find_inputs(folder), *zip_files_in(folder)])

    def people_in(self, source: Source) -> dict[str, Source]:
        """Splits a zip file that holds several people."""
        return people_in_zip(source)

    def predict(self, inputs: Sequence[list[DrawingImage]]) -> ModelOutput:
        """Returns the mean probabilities of each input's drawings."""
        images = [image for person in inputs for image in person]
        features = np.stack(list(map(self._features, images)))
        kinds = np.array([KINDS.index(image.drawing.kind) for image in images])
        each = binary_output(positive_probabilities(self.coefficients, features, kinds))
        return vote_by_group("soft", each, np.repeat(range(len(inputs)), list(map(len, inputs))))

    def describe_input(self) -> str:
        """Names the kinds of drawing that the model was trained on."""
        return (
            f"A scan or photo of a {' or '.join(self.kinds)}, freehand or in colour over a printed guide, "
            "a tablet trace, or a zip file of these. A sheet, or a person's files, get one answer."
        )

    def write(self, folder: Path) -> dict[str, Any]:
        """Writes the coefficients, and the baseline's network."""
        save_file({"coefficients": self.coefficients}, folder / "lines.safetensors")
        if isinstance(self.encoder, OnnxEncoder):
            (folder / ENCODER_FILE).write_bytes(self.encoder.graph.content)
        elif self.encoder:
            self.encoder.save(folder / "baseline.safetensors")
        return {"kinds": self.kinds, "baseline": bool(self.encoder)}

    @classmethod
    def read(cls, folder: Path, classes: list[str], settings: dict[str, Any]) -> Self:
        """Loads what `write` wrote. Only a baseline that is not in ONNX form imports torch."""
        predictor = cls(classes, settings["kinds"], load_file(folder / "lines.safetensors")["coefficients"])
        if (folder / ENCODER_FILE).exists():
            predictor.encoder = OnnxEncoder(Graph((folder / ENCODER_FILE).read_bytes()))
        elif settings["baseline"]:
            from .encoders import Encoder

            predictor.encoder = Encoder.load(folder / "baseline.safetensors")
        return predictor

    def requirements(self) -> set[str]:
        """Names safetensors, and what runs the baseline's network."""
        runtime = {"onnxruntime"} if isinstance(self.encoder, OnnxEncoder) else {"torch", "timm"}
        return {"safetensors"} | (runtime if self.encoder else set())

    def explain(self, preprocessed: list[DrawingImage]) -> np.ndarray:
        """Shows each drawing's ink in grey, with its traced centre line in orange."""
        height, pictures = max(len(image.drawing.ink) for image in preprocessed), []
        for drawing in (image.drawing for image in preprocessed):
            ink = np.pad(drawing.ink, ((0, height + 1 - len(drawing.ink)), (0, 1)))
            pictures.append(np.repeat((255 - 120 * ink).astype(np.uint8)[..., None], 3, axis=2))
            pictures[-1][*np.clip(drawing.points.round(), 0, np.subtract(ink.shape, 1)).astype(int).T] = _LINE
        return np.hstack(pictures)
