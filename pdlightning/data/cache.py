"""Preprocesses each sample once, into a file that every run and process maps into memory."""

import json
import sys
from collections import Counter
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np
import pandas as pd

from pdlightning.cache import Cache
from pdlightning.config.experiment import Experiment
from pdlightning.console import printable
from pdlightning.data.aligned import grids_of, read_aligned
from pdlightning.data.samples import Sample, samples_of
from pdlightning.inference import dat
from pdlightning.inference import preprocess as preprocessing
from pdlightning.inference.dat.align import AlignedScan
from pdlightning.inference.dat.flat import limits_for, traits_of
from pdlightning.inference.errors import InputError, UserError
from pdlightning.inference.forms import InputForm
from pdlightning.inference.io import Scan
from pdlightning.inference.preprocess import Grid, Preprocessing, background_of, preprocess
from pdlightning.parallel import map_on_cores
from pdlightning.storage import digest

if TYPE_CHECKING:
    from pdlightning.data.cohort import Cohort

_PAPER_SIZES = {"vgg16": 224, "resnet50": 224, "inception_v3": 299, "legacy_xception": 299}
_PAPER_SLICES = {"small": (41,), "large": (42, 43, 44)}

_Looks = tuple[str | None, dict[str, float]]  # a raw image's background, and a flat one's traits


@dataclass(frozen=True)
class ImageCache:
    """The SampleCache of one preprocessing. It holds each image until that goes into a cohort's file."""

    cache: Cache
    spec: Preprocessing
    fills_volumes: bool = True

    @classmethod
    def of(cls, spec: Preprocessing) -> Self:
        """Returns the cache of this preprocessing."""
        return cls(Cache("images", asdict(spec), code=[preprocessing, dat, sys.modules[__name__]]), spec)

    @classmethod
    def expected(cls, experiment: Experiment, size: int | None = None) -> Self:
        """Returns the cache that the experiment will use, before its cohort is known."""
        data = experiment.data
        spec = _preprocessing(experiment, size, align=data.align is not False)
        # Otherwise the volumes' preprocessing depends on the grids of all of them.
        return replace(cls.of(spec), fills_volumes=bool(data.align or not data.slices))

    def fill(self, sample: Sample) -> None:
        """Preprocesses a sample, for `take`."""
        if self.fills_volumes or not sample.is_scan:
            self.cache.put(f"{sample.key}.image", _preprocessed(sample, self.spec))

    def take(self, sample: Sample) -> bytes:
        """Returns a sample's looks as a line of JSON, and after it the image."""
        return self.cache.take(f"{sample.key}.image") or _preprocessed(sample, self.spec)


def preprocessing_for(experiment: Experiment, cohort: "Cohort", size: int | None = None) -> Preprocessing:
    """Returns the preprocessing that an experiment applies to a cohort. `size` overrides the model's."""
    data = experiment.data
    # A model of flat images takes volumes too.
    align = cohort.aligned or (cohort.form is InputForm.IMAGE and data.align is not False)
    return _preprocessing(experiment, size, align, grids_of(cohort) if data.slices and not align else ())


def read_for(sample: Sample, spec: Preprocessing) -> Scan | AlignedScan | np.ndarray:
    """Reads a sample for `preprocess`, which then need not align it again."""
    return read_aligned(sample) if spec.align and sample.is_scan else sample.read()


def load_images(table: pd.DataFrame, spec: Preprocessing) -> np.ndarray:
    """Returns uint8 [rows, channels, size, size] in the table's order, mapped from the cache."""
    return _load(table, spec)[0]


def common_background(table: pd.DataFrame, spec: Preprocessing) -> str | None:
    """Returns `dark` or `light`, if most of the raw images have that background and none has the other."""
    found = Counter(background for background, _ in _load(table, spec)[1])
    return found.most_common(1)[0][0] if not (found["dark"] and found["light"]) else None


def with_limits(table: pd.DataFrame, spec: Preprocessing) -> Preprocessing:
    """Returns the preprocessing for a model. One of scans refuses flat images unlike the table's."""
    is_of_scans = common_background(table, spec) == "dark" and not spec.grids
    traits = (traits for _, traits in _load(table, spec)[1] if traits)
    return replace(spec, limits=limits_for(traits)) if is_of_scans else spec


def _preprocessing(
    experiment: Experiment, size: int | None, align: bool, grids: tuple[Grid, ...] = ()
) -> Preprocessing:
    data = experiment.data
    if experiment.protocol.geometry == "slab" and (data.slices or data.stack):
        raise UserError("protocol.geometry=slab has its own slices. Leave out data.slices and data.stack.")
    return Preprocessing(
        geometry=experiment.protocol.geometry,
        size=size or experiment.model.size or _own_size(experiment.model.backbone),
        slices=data.slices or _PAPER_SLICES[data.rendering],
        large=data.rendering == "large",
        stack=data.stack,
        align=align,
        grids=grids,
    )


def _load(table: pd.DataFrame, spec: Preprocessing) -> tuple[np.ndarray, list[_Looks]]:
    images, samples = ImageCache.of(spec), samples_of(table)
    name = digest([sample.key for sample in samples])
    return images.cache.load(name, partial(_write, samples, images), _read)


def _read(file: Path) -> tuple[np.ndarray, list[_Looks]]:
    images = np.load(file, mmap_mode="r")
    with file.open("rb") as stream:
        stream.seek(images.offset + images.nbytes)
        return images, json.loads(stream.readline())


def _write(samples: list[Sample], images: ImageCache, file: Path) -> None:
    """Writes the images as an NPY file, and after them each raw image's looks as JSON."""
    spec = images.spec
    shape, all_looks = (len(samples), spec.channels, spec.size, spec.size), []
    # Written as a stream: a full disk is then an error, where a memory map would crash.
    with file.open("wb") as out:
        np.lib.format.write_array_header_1_0(out, {"descr": "|u1", "fortran_order": False, "shape": shape})
        for record in map_on_cores(images.take, samples, "Preprocessing"):
            looks, image = record.split(b"\n", 1)
            out.write(image)
            all_looks.append(looks)
        out.write(b"[" + b",".join(all_looks) + b"]\n")


def _preprocessed(sample: Sample, spec: Preprocessing) -> bytes:
    decoded = sample.decode()
    content = read_for(replace(sample, decoded=decoded), spec)
    background, traits = background_of(content), {}
    if isinstance(content, np.ndarray) and background != "light":  # only a model of scans has limits
        traits = traits_of(content, decoded.image)
    try:
        return json.dumps([background, traits]).encode() + b"\n" + preprocess(content, spec).tobytes()
    except InputError as error:
        raise UserError(f"{printable(sample.path)}: {error}.") from None


def _own_size(backbone: str) -> int:
    if backbone in _PAPER_SIZES:
        return _PAPER_SIZES[backbone]
    from pdlightning.inference.cnn.pretrained import backbone_config  # imports torch

    return int(backbone_config(backbone).input_size[-1])
