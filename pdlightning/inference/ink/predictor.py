"""The ink method's model: a linear score for each view of a drawing, averaged."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from PIL import Image
from safetensors.numpy import load_file, save_file
from scipy.special import expit

from ..fusion import vote_by_group
from ..io import Source, find_inputs
from ..predictor import ModelOutput, Predictor
from .drawing import KINDS, Drawing, of_kinds
from .measures import measure
from .people import people_in_zip, preprocess_each, zip_files_in
from .sheet import find_drawings, read_picture

if TYPE_CHECKING:
    from .encoders import Encoder

_BASELINE_SIZE = (224, 224)
_LINE = (213, 94, 0)

Coefficients = dict[str, np.ndarray]  # by view: [kind of drawing, weights and then intercept]


@dataclass(frozen=True)
class DrawingImage:
    """A drawing, with a small copy of the picture that it was found in."""

    drawing: Drawing
    picture: np.ndarray  # the whole picture, paper and all; only the baseline reads it

    @classmethod
    def all_in(cls, page: Image.Image, kinds: Collection[str] = KINDS) -> list[Self]:
        """Finds a picture's drawings of these kinds, or raises InputError."""
        small = np.asarray(page.convert("L").resize(_BASELINE_SIZE, Image.Resampling.BILINEAR)) / 255
        return [cls(drawing, small) for drawing in of_kinds(find_drawings(page), kinds)]

    def features(self, view: str, encoders: Mapping[str, "Encoder"]) -> np.ndarray:
        """Returns the feature vector of one view."""
        if view == "measures":
            return measure(self.drawing)
        return encoders[view](self.picture if view == "baseline" else _redrawn(self.drawing)).astype(
            np.float64
        )


def _redrawn(drawing: Drawing) -> np.ndarray:
    """Draws the centre line with a standard pen."""
    from scipy import ndimage

    points = np.concatenate(drawing.line)
    points = 4 * (points - points.min(axis=0) + 14)
    ink = np.zeros(np.ceil(points.max(axis=0) / 4 + 14).astype(int) * 4, np.float32)
    ink[*points.round().astype(int).T] = 1
    return ndimage.gaussian_filter(ink, 4)[::4, ::4] * 40


def positive_probabilities(
    coefficients: Coefficients, features: Mapping[str, np.ndarray], kinds: np.ndarray
) -> np.ndarray:
    """Returns each drawing's probability of the positive class, from the mean logit of its views."""
    logits = [
        (weights[kinds, :-1] * features[view]).sum(axis=1) + weights[kinds, -1]
        for view, weights in coefficients.items()
    ]
    return expit(np.mean(logits, axis=0))


def binary_output(positive: np.ndarray) -> ModelOutput:
    """Returns the output of two classes from the probabilities of the positive one."""
    return ModelOutput.from_probabilities(np.stack([1 - positive, positive], axis=1))


@dataclass
class InkPredictor(Predictor):
    """Predicts for one drawing, or for a person's drawings, by a linear model for each view."""

    stored_as = "ink"
    format = 2
    reads_scans = False

    classes: list[str]
    kinds: list[str]  # those that it was trained on
    coefficients: Coefficients
    encoders: Mapping[str, "Encoder"]

    def preprocess(self, source: Source) -> list[DrawingImage]:
        """Finds each drawing of a kind that the model was trained on."""
        return preprocess_each(source, lambda file: DrawingImage.all_in(read_picture(file), self.kinds))

    def inputs_in(self, folder: Path) -> list[Path]:
        """Returns each picture, trace and zip file below a folder."""
        return sorted([*find_inputs(folder), *zip_files_in(folder)])

    def people_in(self, source: Source) -> dict[str, Source]:
        """Splits a zip file that holds several people."""
        return people_in_zip(source)

    def predict(self, inputs: Sequence[list[DrawingImage]]) -> ModelOutput:
        """Returns the mean probabilities of each input's drawings."""
        images = [image for person in inputs for image in person]
        features = {
            view: np.stack([image.features(view, self.encoders) for image in images])
            for view in self.coefficients
        }
        kinds = np.array([KINDS.index(image.drawing.kind) for image in images])
        each = binary_output(positive_probabilities(self.coefficients, features, kinds))
        return vote_by_group("soft", each, np.repeat(range(len(inputs)), list(map(len, inputs))))

    @property
    def _networks(self) -> list[str]:
        return [view for view in self.coefficients if view != "measures"]

    def describe_input(self) -> str:
        """Names the kinds of drawing that the model was trained on."""
        return (
            f"A scan or photo of a {' or '.join(self.kinds)}, freehand or in colour over a printed guide, "
            "a tablet trace, or a zip file of these. A sheet, or a person's files, get one answer."
        )

    def write(self, folder: Path) -> dict[str, Any]:
        """Writes the coefficients and each view's network as safetensors."""
        save_file(self.coefficients, folder / "lines.safetensors")
        for view in self._networks:
            self.encoders[view].save(folder / f"{view}.safetensors")
        return {"kinds": self.kinds, "views": list(self.coefficients)}

    @classmethod
    def read(cls, folder: Path, classes: list[str], settings: dict[str, Any]) -> Self:
        """Loads the coefficients and the networks. A model of measures alone doesn't import torch."""
        coefficients, encoders = load_file(folder / "lines.safetensors"), {}
        for view in settings["views"]:
            if view != "measures":
                from .encoders import Encoder

                encoders[view] = Encoder.load(view, folder / f"{view}.safetensors")
        return cls(
            classes, settings["kinds"], {view: coefficients[view] for view in settings["views"]}, encoders
        )

    def requirements(self) -> set[str]:
        """Names SciPy and safetensors, and torch and timm only if a view uses a network."""
        return {"scipy", "safetensors"} | ({"torch", "timm"} if self._networks else set())

    def explain(self, preprocessed: list[DrawingImage]) -> np.ndarray:
        """Shows each drawing's ink in grey, with its traced centre line in orange."""
        height, pictures = max(len(image.drawing.ink) for image in preprocessed), []
        for drawing in (image.drawing for image in preprocessed):
            ink = np.pad(drawing.ink, ((0, height + 1 - len(drawing.ink)), (0, 1)))
            pictures.append(np.repeat((255 - 120 * ink).astype(np.uint8)[..., None], 3, axis=2))
            pictures[-1][*np.clip(drawing.points.round(), 0, np.subtract(ink.shape, 1)).astype(int).T] = _LINE
        return np.hstack(pictures)
