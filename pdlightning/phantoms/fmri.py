"""Resting-state fMRI phantoms: Siemens mosaic series in a PPMI tree, with a label sheet.

Each slice has a fine grain, whose strength is the person's own and the same at every visit. The disease
strengthens it in four known slices: in two from the prodromal stage on, and in two only in PD.
"""

from itertools import chain
from pathlib import Path

import numpy as np

from pdlightning.parallel import map_in_threads
from pdlightning.phantoms.dicom import as_mosaic
from pdlightning.phantoms.writing import Person, Series, make_people, write_collection_sheet

Shape = tuple[int, int, int, int]  # t, z, y, x

SMALL: Shape = (6, 20, 22, 24)
FULL_SIZE: Shape = (210, 40, 66, 68)

_SHARES = {"Control": 0.1, "Prodromal": 0.22, "PD": 0.68}  # the stages in order, unequal as in PPMI
_MIN_PER_STAGE = 4  # enough for a split; only the others go by the shares
_DEFAULT_SUBJECTS = 60
_VISITS = (1, 2, 1, 1, 3, 1, 1)
_PLANTED = {0.25: 1, 0.45: 2, 0.6: 1, 0.8: 2}  # height in the volume: the first stage that shows there
_GRAIN = 5.0
# Of the grain's logarithm:
_BY_STAGE, _BY_PERSON, _BY_VISIT = 0.5, 0.12, 0.04


def write_fmri(out: Path, subjects: int | None, seed: int, effect: float, full_size: bool = False) -> None:
    """Writes a series for each person and visit, and the label sheet. `full_size` gives PPMI's shape."""

    def write(person: Person) -> list[Series]:
        written = []
        for visit in range(_VISITS[person.number % len(_VISITS)]):
            series = Series(person, visit, 700001 + 4 * person.number + visit, "fMRI", "ep2d_RESTING_STATE")
            volumes = phantom_series(FULL_SIZE if full_size else SMALL, person, visit, effect)
            for instance, volume in enumerate(volumes, 1):
                as_mosaic(series, volume, instance).save_as(
                    series.path(out, instance, "br_raw"), enforce_file_format=True
                )
            written.append(series)
        return written

    count = subjects or _DEFAULT_SUBJECTS
    fewest = min(_MIN_PER_STAGE, count / len(_SHARES))
    shares = {stage: fewest + share * (count - fewest * len(_SHARES)) for stage, share in _SHARES.items()}
    everybody = make_people(count, shares, seed)
    write_collection_sheet(out, chain.from_iterable(map_in_threads(write, everybody, "Writing phantoms")))


def planted_slices(shape: Shape = SMALL) -> dict[int, int]:
    """Maps each slice that carries the disease, counted from 1, to the first stage that shows in it."""
    return {round(height * shape[1]): stage for height, stage in _PLANTED.items()}


def phantom_series(shape: Shape, person: Person, visit: int = 0, effect: float = 1.0) -> np.ndarray:
    """Simulates one visit's time series, as uint16 [t, z, y, x]."""
    own, today, stage = person.random(0), person.random(1, visit), list(_SHARES).index(person.group)
    grid = shape[1:]
    strength = own.normal(0, _BY_PERSON, grid[0]) + today.normal(0, _BY_VISIT, grid[0])
    for number, first_stage in planted_slices(shape).items():
        strength[number - 1] += effect * _BY_STAGE * (stage >= first_stage)
    anatomy, inside = _head(grid, own)
    grain = _GRAIN * np.exp(strength)[:, None, None] * inside
    still = anatomy + grain * own.standard_normal(grid)
    flicker = np.maximum(grain / 2, 2)  # the air has noise too
    series = np.empty(shape, np.uint16)
    for frame in series:
        frame[:] = np.abs(still + flicker * today.standard_normal(grid)).round().clip(max=4095)
    return series


def _head(grid: tuple[int, ...], own: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Returns a brain with a bright cortex and ventricles, and its mask. The outermost slices are air."""
    z, y, x = np.meshgrid(*(np.linspace(-1, 1, size) for size in grid), indexing="ij", sparse=True)
    size = own.normal(1, 0.01)
    radius = np.sqrt((x / 0.8) ** 2 + (y / 0.92) ** 2 + (z / 0.97) ** 6) / size
    radius[[0, -1]] = np.inf
    ventricles = ((abs(x) - 0.12) / 0.1) ** 2 + ((y + 0.05) / 0.3) ** 2 + (z / 0.25) ** 2 < 1
    inside = radius < 1
    return own.normal(1, 0.03) * inside * (620 + 60 * (radius > 0.85) + 250 * ventricles), inside
