"""Finds the head in a scan, and then the striatum in the head."""

from dataclasses import dataclass, replace
from itertools import product

import numpy as np
from scipy.spatial.transform import Rotation

from ..errors import InputError
from ..io import Scan
from .registration import Match, Pose, Volume, register
from .template import BRAIN_CENTRE, head_pattern, striatum_pattern

_HALF_A_BRAIN_ML = 700
_USUAL_SCALE = np.full(3, 0.96)
# How far a pose may be from what is expected (σ): its shift in mm, its turn in radians, its log scales.
_HEAD_SPREAD = np.repeat([100, 1, 0.04], 3)
_STRIATUM_SPREAD = np.array([2.5, 2, 1.5, 0.02, 0.02, 0.03, 0.01, 0.015, 0.025])
_PITCHES = (0, -20, 20)
_SHIFTS = np.array([(up, back, 0) for up, back in product(range(-12, 13, 6), repeat=2)], float)


@dataclass(frozen=True, eq=False)
class Head:
    """The part of a scan around the head, scaled so that the brain is near 1."""

    level: float  # what was scaled to 1
    middle: np.ndarray  # in mm
    detail: Volume  # at about 4 mm
    outline: Volume  # at about 8 mm, without hot spots


@dataclass(frozen=True, eq=False)
class Finding:
    """The template's head and striatum, as they were fitted to a scan."""

    head: Match
    striatum: Match


def find_head(scan: Scan) -> Head:
    """Cuts out the head, whatever the field of view and the counts."""
    volume = _without_blank_margins(Volume(scan.voxels, np.array(scan.spacing, float), np.zeros(3)).binned(4))
    coarse = volume.binned(8)
    # A volume, where a percentile would follow the field of view.
    count = int(1000 * _HALF_A_BRAIN_ML / coarse.spacing.prod())
    if coarse.voxels.size < 1.5 * count or not count:
        size = "×".join(f"{mm:.0f}" for mm in volume.spacing * volume.voxels.shape)
        raise InputError(f"it shows no whole head: its content measures {size} mm. Check its voxel size")
    level = float(np.partition(coarse.voxels, -count, axis=None)[-count])
    if np.percentile(coarse.voxels, 5) < -3 * abs(level):
        raise InputError("it looks like a CT, not a DaT-SPECT scan: its air is far below zero")
    if level <= 0:
        raise InputError("it shows no head: too little of it is above zero. Give the whole reconstruction")

    body = replace(coarse, voxels=(coarse.voxels / level).clip(0, 1) ** 2).binned(16)
    deep = body.smoothed(30, mode="constant").voxels
    middle = body.origin + body.spacing * np.argwhere(deep > 0.9 * deep.max()).mean(axis=0)
    near = volume.cropped(middle - 150, middle + 150)
    detail = replace(near, voxels=near.voxels / np.float32(level)).smoothed(2.5)
    outline = replace(detail, voxels=detail.voxels.clip(0, 1.4)).binned(8).smoothed(4.5)
    return Head(level, middle, detail, outline)


def find_striatum(head: Head, axes: np.ndarray) -> Finding:
    """Fits the template's head, starting with its axes along these, and then its striatum."""
    turned = axes @ Rotation.from_euler("z", np.array(_PITCHES)[:, None], degrees=True).as_matrix()
    poses = (Pose(each, head.middle - each @ BRAIN_CENTRE, _USUAL_SCALE) for each in turned)
    outline = min(
        (register(head.outline, head_pattern(), pose, pose, _HEAD_SPREAD, 0.25) for pose in poses), key=_cost
    )
    starts = outline.pose, _best_shift(head.detail, outline.pose)
    striata = (
        register(head.detail, striatum_pattern(), start, outline.pose, _STRIATUM_SPREAD, 10)
        for start in starts
    )
    striatum = min(striata, key=_cost)
    return Finding(outline, striatum)


def _cost(match: Match) -> float:
    return match.cost


def _best_shift(volume: Volume, pose: Pose) -> Pose:
    """Returns the pose, among some around this one, in which the striatum's place is brightest."""
    pattern = striatum_pattern()
    shape = pattern.components[pattern.signed + 1 :, ::3].sum(axis=0)
    points = pattern.points[:, None, ::3] + _SHIFTS.T[:, :, None]
    values = volume.at(pose.place(points.reshape(3, -1))).reshape(len(_SHIFTS), -1)
    scores = np.nan_to_num(values, nan=1) @ (shape - shape.mean())
    return replace(pose, centre=pose.place(_SHIFTS[[scores.argmax()]].T)[:, 0])


def _without_blank_margins(volume: Volume) -> Volume:
    """Crops planes of one value from the edges. They are padding, and say nothing of where the head ends."""
    filled = [np.flatnonzero(np.ptp(volume.voxels, axis=others)) for others in ((1, 2), (0, 2), (0, 1))]
    if not all(map(len, filled)):
        return volume
    low, high = (volume.origin + volume.spacing * [planes[end] for planes in filled] for end in (0, -1))
    return volume.cropped(low, high)
