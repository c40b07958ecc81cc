"""What every network's Predictor does with its input, whichever library runs the network."""

import numpy as np

from ..io import Source
from ..predictor import Predictor
from ..preprocess import LOOKS, Preprocessing, preprocess_file


class ImagePredictor(Predictor):
    """A Predictor whose input is one square image, uint8 [channels, size, size]."""

    preprocessing: Preprocessing
    background: str | None  # what all its training images had, if they agreed

    @property
    def reads_scans(self) -> bool:
        """False for a network that was trained on drawings, which refuses scans."""
        return self.background != "light"

    def preprocesses_like(self, other: Predictor) -> bool:
        """Returns whether the other is a network with the same preprocessing and refusals."""
        own = self.preprocessing, self.background
        return isinstance(other, ImagePredictor) and (other.preprocessing, other.background) == own

    def preprocess(self, source: Source) -> np.ndarray:
        """Returns the network's input. Refuses what is unlike its training data."""
        return preprocess_file(source, self.preprocessing, self.background)

    def describe_input(self) -> str:
        """Describes the drawing or the volume that the network takes, and its size."""
        spec = self.preprocessing
        seen = f"The network sees {spec.size}×{spec.size} grey pixels ({spec.geometry})."
        if self.background == "light":
            return f"An image of {LOOKS['light']}. {seen}"
        needs_volume = spec.channels > 1 or spec.geometry == "slab"
        images = "" if needs_volume else ", or an image rendered like the training images"
        return f"A {spec.describe_volume()}{images}. {seen}"
