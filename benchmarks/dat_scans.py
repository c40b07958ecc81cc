"""Simulates hospitals' DaT-SPECT scans from real anatomy. It shares no code with the aligner.

Arrays are [z, y, x] with z toward the head, y toward the back and x toward the patient's left.
"""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

import nibabel
import numpy as np
from scipy import fft, ndimage
from scipy.spatial.transform import Rotation

MM = 2.0
PAD = ((24, 0), (8, 4), (4, 4))  # room for the face, the neck and the scalp
MIDDLE = np.s_[44:82, 32:78, 24:75]  # holds the striatum


@dataclass(frozen=True)
class Site:
    shape: tuple
    spacing: tuple
    fwhm: float  # of the camera, before the filter
    noise: float  # σ in the brain, as a share of its level
    attenuation: float = 0.0  # per mm of depth; 0 where it is corrected
    scatter: float = 0.0
    scalp: float = 0.35
    streaks: float = 0.0
    filter_fwhm: float = 7.0
    grey_levels: tuple = (200, 4000)
    head: str = "head"  # or "ball": a round one, without a face or a neck


SITES = {
    "corrected": Site((64, 96, 96), (3.9, 3.9, 3.9), 7, 0.10),
    "short": Site((36, 128, 128), (3.9, 3.9, 3.9), 9, 0.15, 0.006, 0.2, 0.6),
    "streaks": Site((38, 128, 128), (4.42, 2, 2), 7, 0.25, 0.005, 0.2, 0.9, 0.25, 8, (50, 90)),
    "coarse": Site((49, 64, 64), (4.4, 4.4, 4.4), 11, 0.15, 0.008, 0.3, 0.5, grey_levels=(3, 21)),
    "tight": Site((100, 128, 128), (1.6, 1.4, 1.4), 6, 0.2, 0, 0.1, 0.2, filter_fwhm=4),
    "fine": Site((128, 128, 128), (2.3, 2.3, 2.3), 8, 0.12, 0.003, 0.1, 0.45),
    "round": Site((72, 104, 104), (2.46, 2.46, 2.46), 8, 0.12, scalp=0.65, head="ball"),
    "wide": Site((256, 256, 256), (2.46, 2.46, 2.46), 8, 0.15, 0, 0.15, 0.5),
}


@dataclass(frozen=True)
class Simulated:
    voxels: np.ndarray
    spacing: tuple
    rotation: np.ndarray  # its columns are the anatomy's axes
    centre: np.ndarray  # the striatum's centre of mass, in mm from the first voxel
    binding: dict  # the true mean of each region, over the brain's level, minus 1


@cache
def anatomy(folder):
    maps = {}
    for name in ("grey", "white", "putamen", "caudate"):
        image = nibabel.as_closest_canonical(nibabel.load(Path(folder) / f"{name}.nii.gz"))
        maps[name] = np.pad(np.asarray(image.dataobj, np.float32).T[:, ::-1, ::-1] / 255, PAD)
    z, y, x = np.ogrid[tuple(map(slice, maps["grey"].shape))]
    # MNI coordinates, but for x, which leads left.
    z, y, x = MM * (z - PAD[0][0]) - 72, 90 - MM * (y - PAD[1][0]), MM * (x - PAD[2][0]) - 90
    brain = ndimage.binary_fill_holes(ndimage.gaussian_filter(maps["grey"] + maps["white"], 2) > 0.4)
    outside = ndimage.distance_transform_edt(~brain, MM)
    face = (np.abs(x / 62) ** 2.5 + np.abs((y - 22) / 62) ** 2.5 + np.abs((z + 55) / 58) ** 2.5) < 1
    neck = ((x / 56) ** 2 + ((y + 38) / 58) ** 2 < 1) & (z < -30)
    head = (outside < 15) | face | neck
    centre = MM * np.array(ndimage.center_of_mass(maps["putamen"] + maps["caudate"]))
    depth = ndimage.distance_transform_edt(head, MM).astype(np.float32)
    ball = (outside < 10) | ((x / 72) ** 2 + ((y + 10) / 95) ** 2 + ((z + 15) / 88) ** 2 < 1)
    shapes = {"outside": outside, "head": head, "ball": ball, "depth": depth}
    return maps | shapes | {"axes": (z, y, x), "centre": centre}


def activity(folder, site, rng, stage, moved):
    """Returns one person's picture before noise, and their true binding. `stage` is from 0 to 1."""
    maps = anatomy(folder)
    z, y, x = maps["axes"]
    brain = maps["grey"] + rng.uniform(0.65, 1) * maps["white"]
    soft = maps[site.head] * np.where(maps["outside"] > 7, site.scalp * rng.uniform(0.7, 1.3), 0.15)
    picture = (brain + soft * (1 - maps["grey"] - maps["white"]).clip(0)).astype(np.float32)

    healthy, worse, binding = rng.uniform(5, 9), rng.choice([-1, 1]), {}
    shifted = {name: np.zeros_like(picture) for name in ("putamen", "caudate")}
    for name, region in shifted.items():
        region[MIDDLE] = ndimage.shift(maps[name][MIDDLE], moved / MM, order=1)
    for side, sign in (("left", 1), ("right", -1)):
        loss = stage ** (1 if sign == worse else rng.uniform(1, 2))
        kept = {
            "putamen": (1 - loss * np.interp(y, [-15, 15], [1.4, 0.97])).clip(0.02),
            "caudate": (1 - loss * np.interp(y, [-10, 12], [1.1, 0.8])).clip(0.02),
        }
        for name, share in kept.items():
            region = shifted[name] * (sign * x > 0)
            specific = region * (healthy * rng.uniform(0.92, 1.08) * share).astype(np.float32)
            binding[f"{name}_{side}"] = float(specific.sum() / region.sum())
            picture += specific
    hottest = rng.uniform(1, 10)
    for at, width, level in (
        ((-45, -18, 58), 9, hottest),
        ((-88, 15, 30), 8, hottest),
        ((-42, 55, 5), 10, 0.6),
    ):
        at = rng.normal(at, 3)
        along = [np.exp(-0.5 * ((a - b) / width) ** 2) for a, b in zip((z, y, abs(x)), at, strict=True)]
        picture += level * rng.uniform(0.5, 1) * along[0] * along[1] * along[2]

    picture *= np.exp(-site.attenuation * maps["depth"])
    picture = ndimage.gaussian_filter(picture, site.fwhm / 2.355 / MM, truncate=3)
    if site.scatter:
        halo = ndimage.gaussian_filter(picture[::2, ::2, ::2], 20 / (2 * MM), mode="constant")
        halo = halo.repeat(2, 0).repeat(2, 1).repeat(2, 2)[tuple(map(slice, picture.shape))]
        picture += site.scatter * (halo - picture)
    return picture / np.median(picture[maps["white"] > 0.5]), binding


def simulate(folder, site, seed, stage=None, pose_seed=0):
    """Returns a scan of a random person. Another `pose_seed` gives the same person in another pose."""
    rng, posing = np.random.default_rng(seed), np.random.default_rng([seed, pose_seed, 1])
    # A third are healthy, and a sixth so advanced that only the heads of the caudate show.
    drawn = rng.choice([0, rng.uniform(0.3, 0.85), rng.uniform(0.9, 1)], p=[1 / 3, 1 / 2, 1 / 6])
    moved = rng.normal(0, (0.8, 0.8, 0.4))  # no two people have the striatum at the same place in the brain
    picture, binding = activity(folder, site, rng, drawn if stage is None else stage, moved)
    size = rng.uniform(0.88, 1.02) * rng.normal(1, 0.03, 3)  # the atlas is larger than most heads

    angles = [posing.normal(0, 7), posing.normal(0, 6), posing.uniform(-30, 30)]  # yaw, roll, pitch
    rotation = Rotation.from_euler("xyz", angles, degrees=True).as_matrix()
    spacing = np.array(site.spacing)
    extent = spacing * (np.array(site.shape) - 1)
    room = ((extent - (170, 210, 170)) / 2).clip((18, 8, 12), 90)
    centre = extent / 2 + posing.uniform(-room, room) + rotation @ (0, -22, 0)

    # Only the box around the head is computed.
    low = ((centre - 170) / spacing).clip(0).astype(int)
    high = np.minimum((centre + 170) / spacing, site.shape).astype(int)
    inverse = np.linalg.inv(rotation * size) / MM
    offset = inverse @ (low * spacing - centre) + (anatomy(folder)["centre"] + moved) / MM
    box = ndimage.affine_transform(picture, inverse * spacing, offset, tuple(high - low), order=1)
    box = with_noise(box, site, posing)
    levels = np.exp(rng.uniform(*np.log(site.grey_levels)))
    voxels = np.zeros(site.shape, np.int16)
    # Few grey levels come from few counts, so the brain keeps about one.
    voxels[tuple(map(slice, low, high))] = np.rint(box.clip(0) * max(levels / box.max(), 0.7))
    return Simulated(voxels, site.spacing, rotation, centre, binding)


def with_noise(picture, site, rng):
    """Adds the counts' noise and the streaks of filtered back-projection, under the site's filter."""
    width = site.filter_fwhm / 2.355 / np.array(site.spacing)
    noise = rng.standard_normal(picture.shape, np.float32) * np.sqrt(picture.clip(0))
    gain = np.sqrt(np.prod(2 * np.sqrt(np.pi) * width))  # restores what the filter takes
    picture = picture + site.noise * rng.uniform(0.6, 1.3) * gain * noise
    if site.streaks:
        down, across = fft.fftfreq(picture.shape[1])[:, None], fft.rfftfreq(picture.shape[2])
        spokes = np.cos(60 * np.arctan2(down, across)) > 0.9
        white = rng.standard_normal(picture.shape, np.float32)
        lines = fft.irfft2(fft.rfft2(white) * spokes, picture.shape[1:])
        picture = picture + site.streaks * gain * lines / lines.std()
    return ndimage.gaussian_filter(picture, width, truncate=3)


def impostors(folder, seed):
    """Yields the name, voxels and spacing of volumes that are no DaT-SPECT scans."""
    rng, maps = np.random.default_rng(seed), anatomy(folder)
    site = SITES[rng.choice(["corrected", "short", "streaks"])]
    z, y, x = np.ix_(*(mm * (np.arange(n) - n / 2) for n, mm in zip(site.shape, site.spacing, strict=True)))
    yield "white noise", rng.poisson(20, (91, 109, 91)), (2, 2, 2)
    yield "smooth noise", with_noise(np.ones(site.shape, np.float32), site, rng), site.spacing
    across = np.hypot(y, x) / rng.uniform(65, 105)
    shapes = {
        "cylinder": (across < 1) & (abs(z) < rng.uniform(60, 100)),
        "egg": (z / 68) ** 2 + (y / 86) ** 2 + (x / 70) ** 2 < 1,
    }
    for name, shape in shapes.items():
        picture = ndimage.gaussian_filter(shape.astype(np.float32), 3.5 / np.array(site.spacing))
        yield name, with_noise(picture, site, rng).clip(0), site.spacing

    grey, white, outside = maps["grey"], maps["white"], maps["outside"]
    perfusion = ndimage.gaussian_filter(grey + 0.3 * white, 2)[::2, ::2, ::2]
    yield "perfusion", with_noise(perfusion, SITES["corrected"], rng).clip(0), (4, 4, 4)
    fluid, bone = (outside < 2) * (1 - grey - white).clip(0), (outside >= 2) & (outside < 9)
    tissues = np.stack([grey, white, fluid, bone, maps["head"] & (outside >= 9)])
    contrasts = {
        "T1": (60, 85, 15, 10, 90),
        "T2": (55, 40, 140, 5, 40),
        "FLAIR": (75, 55, 10, 5, 50),
        "proton density": (90, 70, 85, 10, 70),
        "CT above zero": (1040, 1028, 1008, 2200, 1030),
    }
    for name, values in contrasts.items():
        picture = np.tensordot(values, tissues, 1)
        picture = np.abs(picture + rng.normal(0, rng.uniform(0, 4), picture.shape))
        yield name, picture[20:, 8:-4, 4:-4], (2, 2, 2)
    yield "CT", picture - 1000, (2, 2, 2)


def save_nifti(voxels, spacing, file):
    affine = np.diag([-spacing[2], -spacing[1], spacing[0], 1])
    nibabel.save(nibabel.Nifti1Image(voxels.T, affine), file)
    return file
