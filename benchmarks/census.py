"""Census features of one series of PPMI's size, against vectorised NumPy on one core.

python benchmarks/census.py [SLICES]

SLICES times both on fewer than the 40.
"""

import resource
import sys
import time
from collections.abc import Callable

import numpy as np

from pdlightning.inference.census.features import FeatureExtractor
from pdlightning.inference.census.transform import WINDOWS
from pdlightning.phantoms.fmri import FULL_SIZE, phantom_series
from pdlightning.phantoms.writing import Person


def numpy_codes(frames: np.ndarray, rows: int, columns: int) -> np.ndarray:
    """A pass over all frames for each neighbour, in the narrowest types that keep the code exact."""
    _, height, width = frames.shape
    padded = np.pad(frames, [(0, 0), (rows // 2,) * 2, (columns // 2,) * 2], mode="edge")
    upper, lower = frames + (rows + columns), frames - (rows + columns)
    halves = np.zeros((2, *frames.shape))
    for k, (row, column) in enumerate(np.ndindex(rows, columns)):
        neighbours = padded[:, row : row + height, column : column + width]
        digits = (neighbours > upper).view(np.int8) - (neighbours < lower).view(np.int8)
        halves[int(k > rows * columns // 2)] += digits * 2.0 ** (rows * columns // 2 - k)
    return halves.sum(axis=0).ravel()


def numpy_features(voxels: np.ndarray, slices: range) -> np.ndarray:
    features = []
    for index in slices:
        for window in WINDOWS:
            codes = numpy_codes(voxels[:, index].astype(np.int32), *window)
            first, median, third = np.quantile(codes, [0.25, 0.5, 0.75])
            values, counts = np.unique(codes, return_counts=True)
            extremes = [values[0], values[-1], values[counts.argmax()]]
            features.append([codes.mean(), median, codes.var(), first, third, *extremes])
    return np.reshape(features, (len(slices), -1))


def timed(work: Callable[[], np.ndarray]) -> tuple[float, np.ndarray]:
    start = time.perf_counter()
    result = work()
    return time.perf_counter() - start, result


def main() -> None:
    voxels = phantom_series(FULL_SIZE, Person(0, "PD", seed=0))
    count = int(sys.argv[1]) if len(sys.argv) > 1 else voxels.shape[1]
    slices = range((voxels.shape[1] - count) // 2, (voxels.shape[1] + count) // 2)
    FeatureExtractor().extract(voxels[:1], [0])  # loads the compiled kernel
    one, ours = timed(lambda: FeatureExtractor().extract(voxels, slices, threads=1))
    two, _ = timed(lambda: FeatureExtractor().extract(voxels, slices, threads=2))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    baseline, theirs = timed(lambda: numpy_features(voxels, slices))
    np.testing.assert_allclose(ours, theirs, rtol=1e-6)

    size = voxels[:, 0].size * count
    print(f"68×66×{count}×210 voxels, seven windows, eight statistics")
    for name, seconds in (("NumPy, one core", baseline), ("Ours, one core", one), ("Ours, two cores", two)):
        print(
            f"{name:16} {seconds:6.2f} s  {seconds / size * 1e9:5.0f} ns a voxel  {baseline / seconds:5.1f}×"
        )
    print(f"Peak memory of this process, before NumPy's turn: {peak:.0f} MB")


if __name__ == "__main__":
    main()
