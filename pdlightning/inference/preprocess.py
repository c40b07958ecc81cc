"""From a decoded file to what a network sees. Training and prediction both call `preprocess`."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from PIL import Image

from .errors import InputError
from .forms import InputForm
from .io import Scan
from .io.scan import DAT_MODALITIES

TEMPLATE_GRID = (91, 109, 91)
LARGE_SIZE = (612, 733)  # width, height
_SHORTER_SIDE = 440
_BLACK = 12  # of 255: above JPEG's ripples in a black border

Box = tuple[float, float, float, float]  # left, top, right and bottom, in pixels


@dataclass(frozen=True)
class Preprocessing:
    """The settings that turn an image or a volume into a model's input."""

    geometry: str
    size: int
    slices: tuple[int, ...] = (42, 43, 44)  # counted from 1, from the feet
    large: bool = True
    stack: bool = False
    grids: tuple[tuple[int, ...], ...] = ()  # other grids than the template's, where the user named slices

    @property
    def channels(self) -> int:
        """The number of channels: one, unless slices are stacked."""
        return len(self.slices) if self.stack else 1

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Self:
        """Rebuilds the settings from JSON, in which tuples became lists."""
        slices, grids = tuple(fields["slices"]), tuple(map(tuple, fields["grids"]))
        return replace(cls(**fields), slices=slices, grids=grids)


def preprocess(content: Scan | np.ndarray, spec: Preprocessing) -> np.ndarray:
    """Renders, crops and resizes an image or a volume to uint8 [channels, size, size]."""
    if isinstance(content, Scan):
        _check_volume(content, spec)
        planes = render(content, spec.slices, spec.large, spec.stack)
    elif spec.channels > 1:
        raise InputError("it is a flat image, and stacking slices (data.stack) needs a volume")
    else:
        planes = content[None]
    if spec.geometry == "otsu":
        planes = np.where(planes > otsu_threshold(planes), np.uint8(255), np.uint8(0))
    result = _resized(planes, (spec.size, spec.size), _field_of_view(planes, spec))
    if result.min() == result.max():
        raise InputError("the part of it that the network sees is blank")
    return result


def render(scan: Scan, slices: tuple[int, ...], large: bool, stack: bool = False) -> np.ndarray:
    """Renders axial slices as the paper's ready images show them: uint8 [channels, h, w], anterior up."""
    if max(slices) > len(scan.voxels):
        raise InputError(f"it has {len(scan.voxels)} slices, so there is no slice {max(slices)}")
    planes = scan.voxels[[number - 1 for number in slices]].astype(np.float64)
    planes = (planes if stack else planes.mean(axis=0, keepdims=True)).clip(min=0)
    if not planes.max() > 0:
        raise InputError(f"slices {list(slices)} are blank")
    # By these slices alone: the volume's maximum is often a salivary gland.
    scaled = (planes * (255 / planes.max())).astype(np.float32)
    return (_resized(scaled, LARGE_SIZE) if large else scaled).round().astype(np.uint8)


def background_of(content: Scan | np.ndarray) -> str | None:
    """Returns `dark` for scans, `light` for drawings, and None where the image doesn't say."""
    if isinstance(content, Scan):
        return "dark"
    border = np.median(np.concatenate([content[0], content[-1], content[:, 0], content[:, -1]]))
    whole = np.median(content[::4, ::4])
    # Both must agree: a scan may have a white margin, and a photo of paper a dark desk around it.
    return "light" if min(border, whole) > 140 else "dark" if border < 40 and whole < 128 else None


def otsu_threshold(grey: np.ndarray) -> int:
    """Returns the level that best separates a uint8 image into `<= level` and `> level`."""
    counts = np.bincount(grey.ravel(), minlength=256).astype(np.float64)
    below, mass = counts.cumsum(), (counts * np.arange(256)).cumsum()
    above = below[-1] - below
    between = (mass[-1] * below - mass * below[-1]) ** 2 / np.maximum(below * above, 1)
    return int(between.argmax())


def _resized(planes: np.ndarray, size: tuple[int, int], box: Box | None = None) -> np.ndarray:
    images = (Image.fromarray(plane).resize(size, Image.Resampling.BILINEAR, box) for plane in planes)
    return np.stack([np.asarray(image) for image in images])


def _field_of_view(planes: np.ndarray, spec: Preprocessing) -> Box:
    height, width = planes.shape[1:]
    if spec.geometry == "center-crop":
        # The paper crops 224 or 299 pixels out of 440. Other sizes see what 224 sees.
        side = (299 if spec.size == 299 else 224) * min(height, width) / _SHORTER_SIDE
        return (width - side) / 2, (height - side) / 2, (width + side) / 2, (height + side) / 2
    if spec.geometry == "crop-border":
        lit = planes.max(axis=0) > _BLACK
        rows, columns = np.flatnonzero(lit.any(axis=1)), np.flatnonzero(lit.any(axis=0))
        if len(rows):
            return int(columns[0]), int(rows[0]), int(columns[-1]) + 1, int(rows[-1]) + 1
    return 0, 0, width, height


def _check_volume(scan: Scan, spec: Preprocessing) -> None:
    shape = scan.voxels.shape
    if scan.form is not InputForm.VOLUME:
        raise InputError("it is a time series, not a DaT-SPECT volume (fMRI needs model.method=census)")
    if scan.modality not in DAT_MODALITIES:
        raise InputError(f"its modality is {scan.modality}, not DaT-SPECT")
    on_template = shape == TEMPLATE_GRID and np.allclose(scan.spacing, 2, atol=0.1)
    if not (shape in spec.grids if spec.grids else on_template):
        found = "×".join(map(str, shape)) + " voxels of " + "×".join(f"{mm:.3g}" for mm in scan.spacing)
        wanted = " or ".join("×".join(map(str, grid)) for grid in spec.grids) or "91×109×91 at 2 mm"
        raise InputError(
            f"its grid is {found} mm, not {wanted}, so the slices would show other anatomy. "
            "Register it to that grid, or train with data.slices set for its own"
        )
