"""Tells a usable DaT-SPECT scan from what only comes in the same kind of file."""

import numpy as np
from scipy.ndimage import gaussian_filter1d, map_coordinates

from ..errors import InputError
from ..forms import InputForm
from ..io import Scan
from ..io.scan import DAT_MODALITIES
from .registration import Match, Pose, angle_of
from .search import Finding
from .template import BRAIN_CENTRE, PARTS, landmarks, striatum_pattern, whole_striatum

_MOST_TILT, _MOST_TILT_IF_FAINT = 50, 42  # degrees; half a head can pass for a whole one that is turned
_MOST_STRETCH = 1.25  # of one of the head's axes against another
# From the template's brain centre, the ways (up, back, left) in which the head's edge is looked at.
_OUTWARD = np.array([(0, 0, 1), (0, 0, -1), (0, 1, 0), (0, -1, 0), (1, 0, 0)], float)
_NO_DAT = "so it is no usable DaT-SPECT scan"
_HEADER = "Its header gives the wrong orientation: export or convert it again"


def check_kind(scan: Scan) -> None:
    """Refuses a time series, and a volume whose header names another modality."""
    if scan.form is not InputForm.VOLUME:
        raise InputError("it is a time series, not a DaT-SPECT volume (fMRI needs model.method=census)")
    if scan.modality not in DAT_MODALITIES:
        raise InputError(f"its modality is {scan.modality}, not DaT-SPECT")


def check_finding(scan: Scan, found: Finding, brain: np.ndarray) -> None:
    """Refuses a volume without a whole, upright striatum in a head. `brain` is its reference region."""
    if found.head.explained < 0.4 or not (brain > 0).mean() > 0.2:
        raise InputError(f"it shows no head, {_NO_DAT}")
    level, noise = float(np.nanmean(brain)), float(np.nanstd(brain))
    match = found.striatum
    _check_whole(match, level)
    misfit = float(np.nanstd(match.residuals))
    contrast = _contrast(match)
    clarity = _clarity(match, level)
    # A clear striatum speaks for itself. A faint one may be advanced disease, if all else is right.
    is_faint = not is_clear(match, level)
    if is_faint:
        if _edge_sharpness(scan, found.head.pose) > 1.6 + 0.25 * max(clarity, 1):
            raise InputError("it looks like an MRI or a CT: it has sharp edges, and no bright striatum")
        if found.head.pose.scale.max() > _MOST_STRETCH * found.head.pose.scale.min():
            raise InputError(f"it has neither a head's shape nor a bright striatum, {_NO_DAT}")
        # Noise makes blobs in any shape, so one that isn't clearly a brain must show more.
        shows_more = clarity > 1.8 and contrast > 0.3 * level and match.explained > 0.2
        if not (clarity > 1.4 if found.has_brain_shape else shows_more and found.head.explained > 0.82):
            raise InputError(f"no striatum stands out in it, {_NO_DAT}")
        if _shows_all_grey_matter(scan, match.pose):
            raise InputError(f"all its grey matter is bright, as in a perfusion or FDG scan, {_NO_DAT}")
    _check_upright(match.pose.rotation, _MOST_TILT_IF_FAINT if is_faint else _MOST_TILT)
    if match.explained < 0.55 and misfit > 2 * noise + 0.05 * level:
        raise InputError(f"what is bright in it has not the striatum's place and shape, {_NO_DAT}")


def is_clear(match: Match, level: float) -> bool:
    """Returns whether a fitted striatum stands well out of a brain with this level."""
    return match.explained > 0.7 and _clarity(match, level) > 4


def _clarity(match: Match, level: float) -> float:
    return _contrast(match) / max(float(np.nanstd(match.residuals)), 0.05 * level)


def _check_whole(match: Match, level: float) -> None:
    """Refuses a striatum that reaches beyond the volume, or into its empty padding."""
    values = match.values[whole_striatum() > 0.4]
    if (~(values > 0.1 * level)).mean() > 0.02:
        raise InputError("its field of view cuts off the striatum. Give the whole reconstruction")


def _check_upright(rotation: np.ndarray, most_tilt: float) -> None:
    axes = {"upside down": rotation[0, 0], "back to front": rotation[1, 1]}
    if wrong := [name for name, cosine in axes.items() if cosine < -0.5]:
        raise InputError(f"the head in it is {' and '.join(wrong)}. {_HEADER}")
    if (tilt := angle_of(rotation)) > most_tilt:
        raise InputError(f"the head in it is turned by {tilt:.0f}°, more than a patient's can be. {_HEADER}")


def _contrast(match: Match) -> float:
    """Returns how much brighter the brightest part of the fitted striatum is than its surroundings."""
    fitted = match.amounts[PARTS] @ striatum_pattern().components[PARTS]
    seen = np.isfinite(match.values)
    brightest, around = seen & (fitted > 0.8 * fitted.max()), seen & (whole_striatum() < 0.1)
    return float(match.values[brightest].mean() - np.median(match.values[around])) if brightest.any() else 0


def _shows_all_grey_matter(scan: Scan, pose: Pose) -> bool:
    """Returns whether the thalamus is about as bright as the caudate, and far above the white matter."""
    caudate, thalamus, white = (
        map_coordinates(scan.voxels, pose.place(points) / np.c_[list(scan.spacing)], float, order=1).mean()
        for points in landmarks()
    )
    return bool(caudate < 1.25 * thalamus and thalamus > 1.5 * white)


def _edge_sharpness(scan: Scan, pose: Pose) -> float:
    """Returns how many times less steep a blur of 4 mm makes the head's edge. SPECT is blurred already."""
    along = np.arange(40, 115, 1.0)
    # Each profile is the mean of a bundle of lines, which takes out the noise.
    bundle = np.mgrid[-9:10:3, -9:10:3].reshape(2, -1)
    ratios = []
    for way in _OUTWARD:
        across = np.eye(3)[:, way == 0] @ bundle
        points = BRAIN_CENTRE[:, None, None] + across[:, :, None] + way[:, None, None] * along
        indices = pose.place(points.reshape(3, -1)) / np.array(scan.spacing)[:, None]
        lines = map_coordinates(scan.voxels, indices, np.float64, order=1, mode="nearest")
        # Rounding to few grey levels makes steps, which are no edges.
        if len(np.unique(map_coordinates(scan.voxels, indices, order=0))) < 12:
            ratios.append(1.0)
            continue
        slope = np.diff(lines.reshape(-1, len(along)).mean(axis=0))
        ratios.append(np.abs(slope).max() / (np.abs(gaussian_filter1d(slope, 4)).max() + 1e-12))
    return float(np.median(ratios))
