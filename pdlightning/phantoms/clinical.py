"""DaT-SPECT phantoms as hospitals have them: unregistered, from sites with different scanners."""

import csv
import gzip
from dataclasses import dataclass, replace
from pathlib import Path

import nibabel
import numpy as np
from scipy.ndimage import gaussian_filter
from scipy.spatial.transform import Rotation

from pdlightning.parallel import map_in_threads
from pdlightning.phantoms import WATERMARK
from pdlightning.phantoms.dicom import as_nm
from pdlightning.phantoms.striatum import (
    anatomy_of,
    blob_activity,
    gland_blobs,
    head_activity,
    striatal_blobs,
)
from pdlightning.phantoms.writing import Person, Series, age_of, make_people, sex_of

_DEFAULT_SUBJECTS = 160
_HEAD_CENTRE = np.array([0, -17, 0])  # in MNI mm: x, y, z
_LOSS_PER_DECADE = 0.055
_FWHM_PER_SIGMA = 2.355


@dataclass(frozen=True)
class Site:
    """A hospital's scanner, reconstruction and patients."""

    name: str
    scanner: str
    grid: tuple[int, int, int]  # z, y, x
    spacing: tuple[float, float, float]  # mm
    resolution: float  # the FWHM in mm
    counts: float  # in a millilitre of brain
    level: float  # the brain's grey level
    attenuation: float  # per mm of depth; 0 where it is corrected
    pd_share: float
    suffix: str


SITES = (
    Site("North", "Phantom camera A", (44, 128, 128), (3.9, 3.9, 3.9), 11, 50, 40, 0.0, 0.35, ".dcm"),
    Site("East", "Phantom camera B", (38, 128, 128), (4.42, 2, 2), 9, 30, 15, 0.005, 0.65, ".dcm"),
    Site("South", "Phantom camera C", (72, 96, 96), (2.46, 2.46, 2.46), 8, 120, 900, 0.0, 0.55, ".nii.gz"),
    Site("West", "Phantom camera D", (56, 80, 80), (3.3, 3.3, 3.3), 13, 25, 6, 0.007, 0.45, ".nii.gz"),
)


def write_clinical(out: Path, subjects: int | None, seed: int, effect: float) -> None:
    """Writes one scan a person into a folder for each site, and the sheet labels.csv."""
    count, people = subjects or _DEFAULT_SUBJECTS, []
    for index, site in enumerate(SITES):
        numbers = range(index * count // len(SITES), (index + 1) * count // len(SITES))
        shares = {"PD": site.pd_share, "Control": 1 - site.pd_share}
        groups = make_people(len(numbers), shares, seed * len(SITES) + index)
        people += [(replace(one, number=n, seed=seed), site) for n, one in zip(numbers, groups, strict=True)]

    def write(person_at_site: tuple[Person, Site]) -> list[object]:
        person, site = person_at_site
        path = f"{site.name}/{person.id}{site.suffix}"
        _save(out / path, person, site, clinical_scan(person, site, effect))
        return [path, person.id, person.group, site.name, site.scanner, sex_of(person), age_of(person)]

    rows = list(map_in_threads(write, people, "Writing phantoms"))
    with (out / "labels.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([["path", "subject", "label", "site", "scanner", "sex", "age"], *rows])


def clinical_scan(person: Person, site: Site, effect: float, take: int = 0) -> np.ndarray:
    """Simulates a scan as int16, indexed like `Scan.voxels`. Each `take` has its own pose, gain and noise."""
    anatomy, rng = anatomy_of(person, effect), person.random(2, take)
    pitch_roll_yaw = rng.normal(0, [11, 4, 5]).clip(-28, 28)
    rotation = Rotation.from_euler("xyz", pitch_roll_yaw, degrees=True).as_matrix()
    shift = rng.uniform(-1, 1, 3) * [15, 15, 10] - rotation @ _HEAD_CENTRE
    z, y, x = (
        (np.arange(size, dtype=np.float32) - (size - 1) / 2) * np.float32(step)
        for size, step in zip(site.grid, site.spacing, strict=True)
    )
    y = -y  # voxels run to the back, and MNI's y to the front

    striatum = striatal_blobs(anatomy, visit=0)
    striatum[:, 4] *= (1 - _LOSS_PER_DECADE) ** ((age_of(person) - 60) / 10)
    blobs = np.concatenate([striatum, gland_blobs(anatomy)])
    blobs[:, :3] = blobs[:, :3] @ rotation.T + shift

    offsets = (x - shift[0], y[:, None] - shift[1], z[:, None, None] - shift[2])
    in_head = [sum(np.float32(rotation[i, j]) * offsets[i].astype("f") for i in range(3)) for j in range(3)]
    head, radius = head_activity(anatomy.head, *in_head)
    activity = (head + 2 * blob_activity(blobs, z, y, x)).astype(np.float32)
    activity *= np.exp(-site.attenuation * 75 * (1.1 - radius).clip(0), dtype=np.float32)
    activity += 0.03  # scatter and the reconstruction's streaks fill the air

    # The camera blurs before it counts, and the reconstruction's filter afterwards, which clumps the noise.
    sigma = site.resolution / _FWHM_PER_SIGMA / np.array(site.spacing)
    dose = site.counts * np.prod(site.spacing) / 1000 * rng.uniform(0.7, 1.3)
    counts = rng.poisson(gaussian_filter(activity, 0.4 * sigma) * dose).astype(np.float32)
    gain = site.level * rng.lognormal(0, 0.25) / dose
    return (gaussian_filter(counts, 0.8 * sigma) * gain).round().clip(max=2**15 - 1).astype(np.int16)


def _save(file: Path, person: Person, site: Site, voxels: np.ndarray) -> None:
    file.parent.mkdir(exist_ok=True)
    if site.suffix == ".dcm":
        series = Series(person, 0, 700001 + person.number, "SPECT", "DaT reconstruction")
        dataset = as_nm(series, voxels, site.spacing)
        dataset.ManufacturerModelName = site.scanner
        dataset.save_as(file, enforce_file_format=True)
        return
    z, y, x = site.spacing
    image = nibabel.Nifti1Image(voxels.T, np.diag([-x, -y, z, 1]))
    image.header["descrip"] = WATERMARK
    # The name in gzip's own header keeps the watermark readable while the file is packed.
    with file.open("wb") as raw, gzip.GzipFile(WATERMARK, "wb", 1, raw, mtime=0) as packed:
        packed.write(image.to_bytes())
