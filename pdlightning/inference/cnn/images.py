"""What every network's Predictor does with its input, whichever library runs the network."""

import numpy as np

from ..errors import InputError
from ..io import Source, read
from ..predictor import Predictor
from ..preprocess import Preprocessing, background_of, preprocess

_LOOKS = {"dark": "a scan on a black background", "light": "a drawing on light paper"}


class ImagePredictor(Predictor):
    """A Predictor whose input is one square image, uint8 [channels, size, size]."""

    preprocessing: Preprocessing
    background: str | None  # what all its training images had, if they agreed

    def preprocess(self, source: Source) -> np.ndarray:
        """Returns the network's input. Refuses a background unlike that of the training images."""
        content = read(source)
        found = background_of(content)
        if self.background and found and found != self.background:
            raise InputError(f"it looks like {_LOOKS[found]}, and this model reads {_LOOKS[self.background]}")
        return preprocess(content, self.preprocessing)

    def describe_input(self) -> str:
        """Describes the drawing or the volume that the network takes, and its size."""
        spec = self.preprocessing
        seen = f"The network sees {spec.size}×{spec.size} grey pixels ({spec.geometry})."
        if self.background == "light":
            return f"An image of {_LOOKS['light']}. {seen}"
        grids = " or ".join("×".join(map(str, grid)) for grid in spec.grids) or "91×109×91"
        slices = f"axial slices {list(spec.slices)}, {'stacked' if spec.stack else 'averaged'}"
        images = "" if spec.channels > 1 else ", or an image rendered like the training images"
        return f"A DaT-SPECT volume of {grids} voxels in DICOM or NIfTI ({slices}){images}. {seen}"
