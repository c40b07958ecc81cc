"""Preprocesses each sample once, into a file that every run and process maps into memory."""

import json
import sys
from collections import Counter
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from pdlightning.cache import Cache
from pdlightning.config.experiment import Experiment
from pdlightning.data.aligned import grids_of, read_for
from pdlightning.data.samples import Sample, samples_of
from pdlightning.inference import dat
from pdlightning.inference import preprocess as preprocessing
from pdlightning.inference.dat.flat import limits_for, traits_of
from pdlightning.inference.errors import InputError, UserError
from pdlightning.inference.forms import InputForm
from pdlightning.inference.preprocess import Preprocessing, background_of, preprocess
from pdlightning.parallel import map_in_threads
from pdlightning.storage import digest

if TYPE_CHECKING:
    from pdlightning.data.cohort import Cohort

_PAPER_SIZES = {"vgg16": 224, "resnet50": 224, "inception_v3": 299, "legacy_xception": 299}
_PAPER_SLICES = {"small": (41,), "large": (42, 43, 44)}

_Looks = tuple[str | None, dict[str, float]]  # a raw image's background, and a flat one's traits


def preprocessing_for(experiment: Experiment, cohort: "Cohort", size: int | None = None) -> Preprocessing:
    """Returns the preprocessing that an experiment applies to a cohort. `size` overrides the model's."""
    data = experiment.data
    if experiment.protocol.geometry == "slab" and (data.slices or data.stack):
        raise UserError("protocol.geometry=slab has its own slices. Leave out data.slices and data.stack.")
    # A model of flat images takes volumes too.
    align = cohort.aligned or (cohort.form is InputForm.IMAGE and data.align is not False)
    return Preprocessing(
        geometry=experiment.protocol.geometry,
        size=size or experiment.model.size or _own_size(experiment.model.backbone),
        slices=data.slices or _PAPER_SLICES[data.rendering],
        large=data.rendering == "large",
        stack=data.stack,
        align=align,
        grids=grids_of(cohort) if data.slices and not align else (),
    )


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


def _load(table: pd.DataFrame, spec: Preprocessing) -> tuple[np.ndarray, list[_Looks]]:
    cache = Cache("images", asdict(spec), code=[preprocessing, dat, sys.modules[__name__]])
    samples = samples_of(table)
    return cache.load(digest([sample.key for sample in samples]), partial(_write, samples, spec), _read)


def _read(file: Path) -> tuple[np.ndarray, list[_Looks]]:
    images = np.load(file, mmap_mode="r")
    with file.open("rb") as stream:
        stream.seek(images.offset + images.nbytes)
        return images, json.loads(stream.readline())


def _write(samples: list[Sample], spec: Preprocessing, file: Path) -> None:
    """Writes the images as an NPY file, and after them each raw image's looks as JSON."""

    def load(sample: Sample) -> tuple[np.ndarray, _Looks]:
        content = read_for(sample, spec)
        traits = traits_of(Path(sample.path), content) if isinstance(content, np.ndarray) else {}
        try:
            return preprocess(content, spec), (background_of(content), traits)
        except InputError as error:
            raise UserError(f"{sample.path}: {error}.") from None

    shape, all_looks = (len(samples), spec.channels, spec.size, spec.size), []
    # Written as a stream: a full disk is then an error, where a memory map would crash.
    with file.open("wb") as out:
        np.lib.format.write_array_header_1_0(out, {"descr": "|u1", "fortran_order": False, "shape": shape})
        for image, looks in map_in_threads(load, samples, "Preprocessing"):
            out.write(image.tobytes())
            all_looks.append(looks)
        out.write(json.dumps(all_looks).encode() + b"\n")


def _own_size(backbone: str) -> int:
    if backbone in _PAPER_SIZES:
        return _PAPER_SIZES[backbone]
    from pdlightning.inference.cnn.pretrained import backbone_config  # imports torch

    return int(backbone_config(backbone).input_size[-1])
