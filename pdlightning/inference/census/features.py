"""Eight statistics of each window's codes: the 56 features of a slice."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from ..cores import count_cores
from .compiling import compiled
from .head import brightness
from .transform import WINDOWS, Frames

STATISTICS = ("mean", "median", "variance", "first_quartile", "third_quartile", "minimum", "maximum", "mode")
_USUAL_BRIGHTNESS = 500  # of EPI in a Siemens scanner's units, for which the paper's tolerance is given


@dataclass(frozen=True)
class FeatureExtractor:
    """Computes a series' features, with one choice of transform and frames."""

    transform: str = "modified"
    frames: str | int = "pooled"  # or "mean", or a frame's number from 1
    first_frames: int | None = None
    tolerance: str = "absolute"  # in the scanner's units, as in the paper; or "relative"

    def unit_of(self, voxels: np.ndarray) -> float | None:
        """Returns the unit of a relative tolerance: what 1 would be in a series of the usual brightness."""
        is_relative = (self.transform, self.tolerance) == ("modified", "relative")
        return brightness(voxels[: self.first_frames]) / _USUAL_BRIGHTNESS if is_relative else None

    def frames_of(self, voxels: np.ndarray, index: int) -> np.ndarray:
        """Returns the images of slice `index` whose codes are pooled, [t, y, x]."""
        frames = voxels[: self.first_frames, index]
        if self.frames == "mean":
            return frames.mean(axis=0, keepdims=True, dtype=np.float64)
        return frames[self.frames - 1 : self.frames] if isinstance(self.frames, int) else frames

    def extract(self, voxels: np.ndarray, slices: Sequence[int], threads: int | None = None) -> np.ndarray:
        """Returns [slices, 56] from [t, z, y, x]. A thread holds the codes of one window at a time."""
        unit = self.unit_of(voxels)

        def of_slice(index: int) -> np.ndarray:
            frames = Frames(self.frames_of(voxels, index), unit)
            return np.concatenate([_describe(frames.codes(window, self.transform)) for window in WINDOWS])

        with ThreadPoolExecutor(threads or count_cores()) as pool:
            return np.stack(list(pool.map(of_slice, slices)))


def _describe(codes: np.ndarray) -> list[float]:
    """One sort, in place, gives all the order statistics."""
    ordered = codes.ravel()
    ordered.sort()
    mean = ordered.mean()
    variance, mode = _variance_and_mode(ordered, mean)
    first, median, third = (_quantile(ordered, share) for share in (0.25, 0.5, 0.75))
    return [mean, median, variance, first, third, ordered[0], ordered[-1], mode]


def _quantile(ordered: np.ndarray, share: float) -> float:
    """NumPy's linear quantile, without its partial sort."""
    index, fraction = divmod(share * (len(ordered) - 1), 1)
    low, high = ordered[int(index)], ordered[min(int(index) + 1, len(ordered) - 1)]
    return low + (high - low) * fraction if fraction < 0.5 else high - (high - low) * (1 - fraction)


@compiled
def _variance_and_mode(ordered: np.ndarray, mean: float) -> tuple[float, float]:
    squares, mode, longest = 0.0, ordered[0], 1
    for i in range(len(ordered)):
        squares += (ordered[i] - mean) ** 2
        if i >= longest and ordered[i] == ordered[i - longest]:  # only a longer run replaces a smaller value
            mode, longest = ordered[i], longest + 1
    return squares / len(ordered), mode
