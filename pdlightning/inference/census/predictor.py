"""Census features of a series' chosen slices, and the classifier that was fitted to them."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from threading import Lock
from typing import Any, Self

import numpy as np

from ..classical import REQUIREMENTS, read_fitted, write_fitted
from ..io import Source
from ..predictor import ModelOutput, Predictor
from .features import Recipe
from .geometry import Geometry, read_series
from .hierarchy import Hierarchy

# One series already uses all the cores, so more at once would only take memory.
_one_series = Lock()


@dataclass
class CensusPredictor(Predictor):
    stored_as = "census"
    recipe: Recipe
    geometry: Geometry
    slices: Sequence[int]  # indices, from 0
    hierarchy: Hierarchy  # of one model
    classes: list[str]

    def preprocess(self, source: Source) -> np.ndarray:
        with _one_series:
            scan = read_series(source)
            found = Geometry.of(scan.voxels.shape, scan.spacing, self.recipe.first_frames)
            self.geometry.check(found, "the model's series")
            return self.recipe.features(scan.voxels, self.slices).ravel()

    def predict(self, inputs: Sequence[np.ndarray]) -> ModelOutput:
        return ModelOutput(self.hierarchy.predict(np.stack(inputs))[0].astype(np.int64))

    def describe_input(self) -> str:
        frames = f"{'at least ' if self.recipe.first_frames else ''}{self.geometry.frames} frames"
        return (
            f"A resting-state fMRI series of {frames}, each {self.geometry.describe_grid()}: a folder or zip "
            f"of DICOM files, or a 4D NIfTI file. It reads slices {[index + 1 for index in self.slices]}."
        )

    def requirements(self) -> set[str]:
        return {*REQUIREMENTS, "numba"}

    def write(self, folder: Path) -> dict[str, Any]:
        write_fitted(self.hierarchy.to_plain(), folder)
        return {"recipe": asdict(self.recipe), "geometry": asdict(self.geometry), "slices": list(self.slices)}

    @classmethod
    def read(cls, folder: Path, classes: list[str], settings: dict[str, Any]) -> Self:
        stored = settings["geometry"]
        geometry = Geometry(stored["frames"], tuple(stored["grid"]), tuple(stored["spacing"]))
        hierarchy = Hierarchy.from_plain(read_fitted(folder))
        return cls(Recipe(**settings["recipe"]), geometry, settings["slices"], hierarchy, classes)
