"""Finds the head in a scan, and then the striatum in the head."""

from dataclasses import dataclass, replace
from itertools import product
from operator import attrgetter

import numpy as np

from ..errors import InputError
from ..io import Scan
from .registration import Match, Pose, Volume, angle_of, register, rotation_by
from .template import BRAIN_CENTRE, head_pattern, rough_head_pattern, striatum_pattern, whole_striatum

_HALF_A_BRAIN_ML = 700
_USUAL_SCALE = np.full(3, 0.96)
# How far a pose may be from the expected: the covariance of its shift (mm), turn (radians) and log scales.
_HEAD_SPREAD = np.diag(np.repeat([100, 1, 0.04], 3) ** 2)
_STRIATUM_SPREAD = np.diag(np.square([1.3, 1.1, 0.7, 0.006, 0.006, 0.02, 0.01, 0.015, 0.025]))  # in its head
# Heads differ from the template by more than their noise, so a head's fit counts for this share only.
_TRUST_IN_HEAD = 1 / 3
_SHIFTS = np.array([(up, back, 0) for up, back in product(range(-12, 13, 6), repeat=2)], float)
_GLAND = 0.25  # a residual beyond this share of the brain's level is taken for a hot spot
# The turns that a fit starts from: upright, upside down or back to front, and on a side or an end.
_PITCHES = [rotation_by(np.radians([0, 0, degrees])) for degrees in (-18, 18)]
_UPSIDE_DOWN = rotation_by(np.radians([0, 180, 0]))
_WAYS_UP = [
    [np.eye(3), *_PITCHES],
    *([rotation_by(np.pi * axis) @ pitch for pitch in _PITCHES] for axis in np.eye(3)),
    *([rotation_by(np.pi / 2 * axis)] for axis in (*np.eye(3), *-np.eye(3))),
]
# In units of cost: how close two heads must be for their striata to count, and a wrong way up's handicap.
_STRIATUM_MAY_DECIDE, _BENEFIT_OF_DOUBT = 50, 10
_CLEARLY_WORSE = 15

_cost = attrgetter("cost")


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
    has_brain_shape: bool = False  # the head fits clearly worse any other way up, which an egg doesn't

    @property
    def cost(self) -> float:
        """The lower, the better the two fit."""
        return _TRUST_IN_HEAD * self.head.cost + self.striatum.cost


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
    if np.percentile(coarse.voxels, 5) < -abs(level):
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


def find_striatum(head: Head) -> Finding:
    """Fits the template to a head. It tries every way up, so that a wrong one shows as such."""
    uprights, *turned = ([_sketch(head, start) for start in starts] for starts in _WAYS_UP)
    sketches = [min(each, key=_cost) for each in (uprights, *turned)]
    least = min(map(_cost, sketches))
    findings = [_finish(head, sketch) for sketch in _distinct(uprights)]
    # A face that takes up much can draw the egg, and the brain with it, away from the true brain.
    plain = min((_sketch(head, start, egg=False) for start in _WAYS_UP[0]), key=_cost)
    upright = min([*findings, _finish(head, plain, egg=False)], key=_cost)
    rivals = [_finish(head, sketch) for sketch in sketches[1:] if sketch.cost < least + _STRIATUM_MAY_DECIDE]
    best = min(rivals, key=_cost, default=upright)
    if best.cost > upright.cost - _BENEFIT_OF_DOUBT:
        best = upright
    axes = best.head.pose.rotation
    others = [sketch.cost for sketch in sketches if angle_of(axes.T @ sketch.pose.rotation) > 60]
    return replace(best, has_brain_shape=least < min(others, default=np.inf) - _CLEARLY_WORSE)


def fit_unturned(head: Head) -> Finding:
    """Fits the template as it stands or upside down. That takes a fraction of `find_striatum`'s time."""
    sketches = [_sketch(head, turn) for turn in (np.eye(3), _UPSIDE_DOWN)]
    least = min(map(_cost, sketches))
    return min((_finish(head, one) for one in sketches if one.cost < least + _CLEARLY_WORSE), key=_cost)


def _distinct(sketches: list[Match]) -> list[Match]:
    """Returns the sketches that could still win, without those that a better one repeats."""
    best, *others = sorted(sketches, key=_cost)
    kept = [best]
    for sketch in others:
        is_new = all(angle_of(one.pose.rotation.T @ sketch.pose.rotation) > 8 for one in kept)
        if is_new and sketch.cost < best.cost + _STRIATUM_MAY_DECIDE:
            kept.append(sketch)
    return kept


def _sketch(head: Head, turn: np.ndarray, egg: bool = True) -> Match:
    """Fits the template's head roughly, starting from a turn."""
    start = Pose(turn, head.middle - turn @ BRAIN_CENTRE, _USUAL_SCALE)
    return register(head.outline, rough_head_pattern(egg=egg), start, start, _HEAD_SPREAD, _GLAND, steps=8)


def _finish(head: Head, sketch: Match, egg: bool = True) -> Finding:
    """Fits the template's head closely, and then its striatum, which may lie a little off its usual place."""
    usual = replace(sketch.pose, scale=_USUAL_SCALE)
    outline = register(head.outline, head_pattern(egg=egg), sketch.pose, usual, _HEAD_SPREAD, _GLAND)
    covariance = outline.covariance / _TRUST_IN_HEAD + _STRIATUM_SPREAD
    striata = [
        register(head.detail, striatum_pattern(), start, outline.pose, covariance)
        for start in _starts(head.detail, outline.pose)
    ]
    return Finding(outline, min(striata, key=_cost))


def _starts(volume: Volume, pose: Pose) -> list[Pose]:
    """Returns the pose, and a shifted one if the striatum's place is brighter there."""
    shape = whole_striatum()[::3]
    points = striatum_pattern().points[:, None, ::3] + _SHIFTS.T[:, :, None]
    values = volume.at(pose.place(points.reshape(3, -1))).reshape(len(_SHIFTS), -1)
    scores = np.nan_to_num(values, nan=1) @ (shape - shape.mean())
    best = _SHIFTS[scores.argmax()]
    return [pose, replace(pose, centre=pose.place(best[:, None])[:, 0])] if best.any() else [pose]


def _without_blank_margins(volume: Volume) -> Volume:
    """Crops planes of one value from the edges. They are padding, and say nothing of where the head ends."""
    filled = [np.flatnonzero(np.ptp(volume.voxels, axis=others)) for others in ((1, 2), (0, 2), (0, 1))]
    if not all(map(len, filled)):
        return volume
    low, high = (volume.origin + volume.spacing * [planes[end] for planes in filled] for end in (0, -1))
    return volume.cropped(low, high)
