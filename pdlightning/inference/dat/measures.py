"""Binding ratios and other measures of an aligned scan's striatum."""

from functools import cache

import numpy as np
from scipy.ndimage import gaussian_filter

from .align import AlignedScan
from .template import SIDES, grid_between, uptake

_STEP = 2
_ML_PER_VOXEL = _STEP**3 / 1000
# The box around both striata. Its last axis is symmetric about the midline.
GRID = grid_between((-24, -32, -48), (28, 40, 48), _STEP)
_UP, _BACK, _LEFT = np.broadcast_arrays(*GRID)
_PUTAMEN_MIDDLE_MM = 3  # its back half starts this far behind the striatum's centre
_CAUDATE_MIDDLE_MM = -8
_SMOOTHING_MM = 2.5  # σ; it keeps noise from deciding which voxels are hottest

_PAIRED = ("putamen", "caudate", "posterior_putamen", "posterior_caudate", "putamen_to_caudate")
RATIOS = [*(f"{name}_{side}" for name in _PAIRED for side in SIDES), "putamen_asymmetry", "caudate_asymmetry"]


@cache
def regions() -> dict[str, np.ndarray]:
    """Returns the masks on `GRID` of each side's caudate and putamen, and of their back halves."""
    masks = {}
    for side in SIDES:
        caudate = uptake(GRID, "caudate", side, blur=2)
        putamen = sum(uptake(GRID, f"{half}_putamen", side, blur=2) for half in ("anterior", "posterior"))
        masks[f"putamen_{side}"] = (putamen > 0.35) & (putamen > caudate)
        masks[f"caudate_{side}"] = (caudate > 0.35) & (caudate >= putamen)
    for name, middle in (("putamen", _PUTAMEN_MIDDLE_MM), ("caudate", _CAUDATE_MIDDLE_MM)):
        masks |= {f"posterior_{name}_{side}": masks[f"{name}_{side}"] & (middle < _BACK) for side in SIDES}
    return masks


def binding_map(aligned: AlignedScan, *, fitted: bool = True) -> np.ndarray:
    """Returns the binding ratio on `GRID`. If `fitted`, it is stretched so that `regions` fit the scan."""
    size = aligned.size if fitted else np.ones(3)
    return aligned.at(np.stack([_UP, _BACK, _LEFT]) * size[:, None, None, None]) / aligned.reference - 1


def binding_ratios(aligned: AlignedScan) -> dict[str, float]:
    """Returns each region's specific binding ratio, each side's putamen-to-caudate ratio, and asymmetries.

    The last two compare uptake, not specific binding, which is near or below zero in advanced disease.
    """
    binding = binding_map(aligned)
    ratios = {name: float(binding[mask].mean()) for name, mask in regions().items()}
    for side in SIDES:
        ratios[f"putamen_to_caudate_{side}"] = _over(ratios[f"putamen_{side}"], ratios[f"caudate_{side}"])
    for name in ("putamen", "caudate"):
        ratios[f"{name}_asymmetry"] = _asymmetry(ratios[f"{name}_left"], ratios[f"{name}_right"])
    return ratios


def striatal_features(aligned: AlignedScan) -> dict[str, float]:
    """Returns measures for a classifier. The worse side is the one whose putamen binds less.

    Shapes, and contrasts within the striatum, depend less on the scanner than binding ratios do.
    """
    fitted = binding_map(aligned)
    rigid = gaussian_filter(binding_map(aligned, fitted=False), _SMOOTHING_MM / _STEP, mode="nearest")
    sides = [_side_features(fitted, rigid, side) for side in SIDES]
    worse, better = sorted(sides, key=lambda measures: measures["putamen"])
    features = {f"{name}_worse": value for name, value in worse.items()}
    features |= {f"{name}_better": value for name, value in better.items()}
    for name in ("putamen", "posterior_putamen", "caudate", "peak"):
        features[f"{name}_asymmetry"] = _asymmetry(better[name], worse[name])
    return features


def _side_features(fitted: np.ndarray, rigid: np.ndarray, side: str) -> dict[str, float]:
    masks = {name: regions()[f"{name}_{side}"] for name in ("putamen", "posterior_putamen", "caudate")}
    masks["anterior_putamen"] = masks["putamen"] & ~masks["posterior_putamen"]
    means = {name: float(fitted[mask].mean()) for name, mask in masks.items()}

    inside, around = _surroundings(side)
    values, floor = rigid[inside], float(np.median(rigid[around]))
    hottest = np.sort(values)[::-1]
    peak = float(hottest[: round(1 / _ML_PER_VOXEL)].mean())
    # Between the surroundings and the peak, so that neither attenuation nor the reference level matters.
    height = max(peak - floor, 0.05)
    shares = {f"{name}_share": (means[name] - floor) / height for name in masks if "putamen" in name}
    bright = (values - floor) / height
    weights = (bright - 0.4).clip(1e-6)
    places = np.stack([_UP[inside], _BACK[inside], np.abs(_LEFT[inside])])
    centre = np.average(places, axis=1, weights=weights)
    width, length = 4 * np.sqrt(np.linalg.eigvalsh(np.cov(places[1:], aweights=weights)))
    return {
        **means,
        "peak": peak,
        "hottest_10_ml": float(hottest[: round(10 / _ML_PER_VOXEL)].mean()),
        "putamen_to_caudate": _over(means["putamen"], means["caudate"]),
        "posterior_to_anterior": _over(means["posterior_putamen"], means["anterior_putamen"]),
        "posterior_to_caudate": _over(means["posterior_putamen"], means["caudate"]),
        **shares,
        "volume_ml": float((bright > 0.5).sum() * _ML_PER_VOXEL),
        "length_mm": float(length),
        "elongation": float(length / width),
        "centre_back_mm": float(centre[1]),
        "centre_side_mm": float(centre[2]),
    }


@cache
def _surroundings(side: str) -> tuple[np.ndarray, np.ndarray]:
    """Returns a generous mask around one side's striatum, and a shell around that."""
    near = sum(
        uptake(GRID, part, side, blur=7) for part in ("caudate", "anterior_putamen", "posterior_putamen")
    )
    own = SIDES[side] * _LEFT > 0
    return own & (near > 0.4), own & (near > 0.03) & (near < 0.15)


def _over(first: float, second: float) -> float:
    """Returns the ratio of two regions' uptake, from their binding ratios."""
    return (first + 1) / max(second + 1, 1e-6)


def _asymmetry(first: float, second: float) -> float:
    """Returns the difference of two regions' uptake over its mean, from their binding ratios."""
    return (first - second) / max((first + second) / 2 + 1, 1e-6)
