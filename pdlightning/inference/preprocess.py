"""From a decoded file to what a network sees. Training and prediction both call `preprocess`."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from PIL import Image

from .dat.align import AlignedScan, align
from .dat.flat import check_image
from .dat.refusals import check_kind
from .dat.slab import render_slab
from .dat.template import TEMPLATE_GRID, VOXEL_MM
from .errors import InputError
from .io import Scan, Source, decode

LARGE_SIZE = (612, 733)  # width, height
_SHORTER_SIDE = 440
_BLACK = 12  # of 255: above JPEG's ripples in a black border
LOOKS = {"dark": "a scan on a black background", "light": "a drawing on light paper"}

Box = tuple[float, float, float, float]  # left, top, right and bottom, in pixels


class Grid(NamedTuple):
    """A volume's shape and voxel size."""

    shape: tuple[int, ...]
    spacing: tuple[float, ...]  # empty if any will do

    def __str__(self) -> str:
        size = f" of {'×'.join(f'{mm:.3g}' for mm in self.spacing)} mm" if self.spacing else ""
        return f"{'×'.join(map(str, self.shape))} voxels{size}"

    def fits(self, scan: Scan) -> bool:
        """Returns whether a scan has this shape, and to within 5% this voxel size."""
        return scan.voxels.shape == self.shape and np.allclose(
            scan.spacing, self.spacing or scan.spacing, 0.05
        )


_TEMPLATE = Grid(TEMPLATE_GRID, (VOXEL_MM,) * 3)


@dataclass(frozen=True)
class Preprocessing:
    """The settings that turn an image or a volume into a model's input."""

    geometry: str
    size: int
    slices: tuple[int, ...] = (42, 43, 44)  # counted from 1, from the feet
    large: bool = True
    stack: bool = False
    align: bool = False  # then a volume may have any grid, and `slices` are the template's
    grids: tuple[Grid, ...] = ()  # else those that it may have, if not the template's
    limits: dict[str, float] | None = None  # on a flat image's traits, in a model of scans

    @property
    def channels(self) -> int:
        """The number of channels: one, unless slices are stacked."""
        return len(self.slices) if self.stack else 1

    def describe_volume(self) -> str:
        """Says which volumes it takes, and what of them."""
        slices = f"axial slices {list(self.slices)}, {'stacked' if self.stack else 'averaged'}"
        if self.geometry == "slab":
            return "DaT-SPECT volume in DICOM or NIfTI, of any grid and pose (a slab through the striatum)"
        if self.align:
            return f"DaT-SPECT volume in DICOM or NIfTI, of any grid and pose (the template's {slices})"
        grids = " or ".join(map(str, self.grids or [_TEMPLATE]))
        return f"DaT-SPECT volume of {grids} in DICOM or NIfTI ({slices})"

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Self:
        """Rebuilds the settings from JSON, in which tuples became lists."""
        # Version 0.1.0 stored a grid's shape alone.
        stored = [grid if "align" in fields else (grid, ()) for grid in fields["grids"]]
        grids = tuple(Grid(tuple(shape), tuple(spacing)) for shape, spacing in stored)
        return replace(cls(**fields), slices=tuple(fields["slices"]), grids=grids)


def preprocess_file(source: Source, spec: Preprocessing, background: str | None = None) -> np.ndarray:
    """Reads and preprocesses a model's input. Refuses an image unlike those that it was trained on."""
    content, image = decode(source)
    found = background_of(content)
    if background and found and found != background:
        raise InputError(f"it looks like {LOOKS[found]}, and this model reads {LOOKS[background]}")
    if spec.limits and isinstance(content, np.ndarray):
        check_image(content, image, spec.limits)
    return preprocess(content, spec)


def preprocess(content: Scan | AlignedScan | np.ndarray, spec: Preprocessing) -> np.ndarray:
    """Aligns, renders, crops and resizes an image or a volume to uint8 [channels, size, size]."""
    if isinstance(content, Scan) and spec.align:
        content = align(content)
    if spec.geometry == "slab":
        if not isinstance(content, AlignedScan):
            raise InputError("it is no aligned DaT-SPECT volume, which the clinical protocol's slab needs")
        return render_slab(content, spec.size)
    if isinstance(content, AlignedScan):
        planes = _render_aligned(content, spec)
    elif isinstance(content, Scan):
        _check_grid(content, spec)
        planes = render(content, spec.slices, spec.large, spec.stack)
    elif spec.channels > 1:
        raise InputError("it is a flat image, and stacking slices (data.stack) needs a volume")
    else:
        planes = content[None]
    if spec.geometry == "otsu":
        planes = (planes > otsu_threshold(planes)) * np.uint8(255)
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


def background_of(content: Scan | AlignedScan | np.ndarray) -> str | None:
    """Returns `dark` for scans, `light` for drawings, and None where the image doesn't say."""
    if not isinstance(content, np.ndarray):
        return "dark"
    border = np.median(np.concatenate([content[0], content[-1], content[:, 0], content[:, -1]]))
    whole = np.median(content[::4, ::4])
    # Both must agree: a scan may have a white margin, and a photo of paper a dark desk around it.
    return "light" if min(border, whole) > 140 else "dark" if border < 40 and whole < 128 else None


def otsu_threshold(grey: np.ndarray) -> int:
    """Returns the level that best separates a uint8 image into `<= level` and `> level`."""
    counts = np.array(Image.fromarray(grey.reshape(-1, grey.shape[-1])).histogram(), np.float64)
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


def _render_aligned(aligned: AlignedScan, spec: Preprocessing) -> np.ndarray:
    """Renders the template's slices. A scan that came on the template is left exactly as it is."""
    scan = aligned.scan
    if not aligned.was_on_template:
        voxels = np.zeros(TEMPLATE_GRID, np.float32)
        for plane in (number - 1 for number in spec.slices if number <= len(voxels)):
            voxels[plane] = aligned.slice(plane)
        scan = Scan(voxels, (VOXEL_MM,) * 3)
    return render(scan, spec.slices, spec.large, spec.stack)


def _check_grid(scan: Scan, spec: Preprocessing) -> None:
    check_kind(scan)
    own, wanted = Grid(scan.voxels.shape, scan.spacing), spec.grids or [_TEMPLATE]
    if not any(grid.fits(scan) for grid in wanted):
        raise InputError(
            f"its grid is {own}, not {' or '.join(map(str, wanted))}, so the slices would show other "
            "anatomy. A model trained without data.slices and data.align=false aligns any grid"
        )
