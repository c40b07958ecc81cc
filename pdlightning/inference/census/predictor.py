"""Census features of a series' chosen slices, and the classifier that was fitted to them."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from threading import Lock
from typing import Any, Self

import numpy as np

from ..classical import REQUIREMENTS, read_fitted, write_fitted
from ..errors import InputError
from ..io import Source
from ..io.reading import print_notes
from ..predictor import ModelOutput, Predictor
from .features import FeatureExtractor
from .geometry import Geometry, read_series
from .head import why_no_head
from .stages import StagedClassifiers

# One series already uses all the cores, so more at once would only take memory.
_one_series = Lock()


@dataclass
class CensusPredictor(Predictor):
    """Classifies an fMRI series by the census features of some of its slices."""

    stored_as = "census"
    format = 2  # 1 held the attributes of other estimators
    extractor: FeatureExtractor
    geometry: Geometry
    slices: Sequence[int]  # indices, from 0
    classifier: StagedClassifiers  # of one model
    classes: list[str]
    wants_heads: bool = False  # its own series passed for heads, so others must too

    def preprocess(self, source: Source) -> np.ndarray:
        """Returns a series' features, or raises InputError if it is unlike the model's series."""
        with _one_series:
            scan = read_series(source)
            print_notes(scan, source)
            found = Geometry.of(scan.voxels.shape, scan.spacing, self.extractor.first_frames)
            self.geometry.check(found, "the model's series")
            if self.wants_heads and (cause := why_no_head(scan.voxels)):
                raise InputError(cause)
            return self.extractor.extract(scan.voxels, self.slices).ravel()

    def predict(self, inputs: Sequence[np.ndarray]) -> ModelOutput:
        """Returns a class for each series, without probabilities."""
        return ModelOutput(self.classifier.predict(np.stack(inputs))[0].astype(np.int64))

    def describe_input(self) -> str:
        """Says which series the model takes, and which slices it reads."""
        frames = f"{'at least ' if self.extractor.first_frames else ''}{self.geometry.frames} frames"
        return (
            f"A resting-state fMRI series of {frames}, each {self.geometry.describe_grid()}: a folder or zip "
            f"of DICOM files, or a 4D NIfTI file. It reads slices {[index + 1 for index in self.slices]}."
        )

    def requirements(self) -> set[str]:
        """Returns the distributions for the classifier and the transform."""
        return {*REQUIREMENTS, "numba"}

    def write(self, folder: Path) -> dict[str, Any]:
        """Writes the classifier as a skops file, and returns the other settings."""
        write_fitted(self.classifier.to_plain(), folder)
        return {
            "extractor": asdict(self.extractor),
            "geometry": asdict(self.geometry),
            "slices": list(self.slices),
            "wants_heads": self.wants_heads,
        }

    @classmethod
    def read(cls, folder: Path, classes: list[str], settings: dict[str, Any]) -> Self:
        """Loads what `write` wrote."""
        stored = settings["geometry"]
        geometry = Geometry(stored["frames"], tuple(stored["grid"]), tuple(stored["spacing"]))
        classifier = StagedClassifiers.from_plain(read_fitted(folder))
        extractor, wants_heads = FeatureExtractor(**settings["extractor"]), settings.get("wants_heads", False)
        return cls(extractor, geometry, settings["slices"], classifier, classes, wants_heads)
