"""Preprocesses each sample once, into a file that every run and process maps into memory."""

import json
import sys
from collections import Counter
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from pdlightning.cache import Cache
from pdlightning.config.experiment import Experiment
from pdlightning.data.samples import Sample, samples_of
from pdlightning.inference import preprocess as preprocessing
from pdlightning.inference.errors import InputError, UserError
from pdlightning.inference.forms import InputForm
from pdlightning.inference.preprocess import Preprocessing, background_of, preprocess
from pdlightning.parallel import map_in_threads
from pdlightning.storage import digest

if TYPE_CHECKING:
    from pdlightning.data.cohort import Cohort

_PAPER_SIZES = {"vgg16": 224, "resnet50": 224, "inception_v3": 299, "legacy_xception": 299}
_PAPER_SLICES = {"small": (41,), "large": (42, 43, 44)}


def preprocessing_for(experiment: Experiment, cohort: "Cohort", size: int | None = None) -> Preprocessing:
    """Returns the preprocessing that an experiment applies to a cohort. `size` overrides the model's."""
    data = experiment.data
    grids = {tuple(map(int, shape)) for shape in cohort.table["shape"] if cohort.form is InputForm.VOLUME}
    return Preprocessing(
        geometry=experiment.protocol.geometry,
        size=size or experiment.model.size or _own_size(experiment.model.backbone),
        slices=data.slices or _PAPER_SLICES[data.rendering],
        large=data.rendering == "large",
        stack=data.stack,
        grids=tuple(sorted(grids)) if data.slices else (),
    )


def load_images(table: pd.DataFrame, spec: Preprocessing) -> np.ndarray:
    """Returns uint8 [rows, channels, size, size] in the table's order, mapped from the cache."""
    return _load(table, spec)[0]


def common_background(table: pd.DataFrame, spec: Preprocessing) -> str | None:
    """Returns `dark` or `light`, if most of the raw images have that background and none has the other."""
    found = Counter(_load(table, spec)[1])
    return found.most_common(1)[0][0] if not (found["dark"] and found["light"]) else None


def _load(table: pd.DataFrame, spec: Preprocessing) -> tuple[np.ndarray, list[str | None]]:
    cache = Cache("images", asdict(spec), code=[preprocessing, sys.modules[__name__]])
    samples = samples_of(table)
    return cache.load(digest([sample.key for sample in samples]), partial(_write, samples, spec), _read)


def _read(file: Path) -> tuple[np.ndarray, list[str | None]]:
    images = np.load(file, mmap_mode="r")
    with file.open("rb") as stream:
        stream.seek(images.offset + images.nbytes)
        return images, json.loads(stream.readline())


def _write(samples: list[Sample], spec: Preprocessing, file: Path) -> None:
    """Writes the images as an NPY file, and after them each raw image's background as JSON."""

    def load(sample: Sample) -> tuple[np.ndarray, str | None]:
        content = sample.read()
        try:
            return preprocess(content, spec), background_of(content)
        except InputError as error:
            raise UserError(f"{sample.path}: {error}.") from None

    shape, backgrounds = (len(samples), spec.channels, spec.size, spec.size), []
    # Written as a stream: a full disk is then an error, where a memory map would crash.
    with file.open("wb") as out:
        np.lib.format.write_array_header_1_0(out, {"descr": "|u1", "fortran_order": False, "shape": shape})
        for image, background in map_in_threads(load, samples, "Preprocessing"):
            out.write(image.tobytes())
            backgrounds.append(background)
        out.write(json.dumps(backgrounds).encode() + b"\n")


def _own_size(backbone: str) -> int:
    if backbone in _PAPER_SIZES:
        return _PAPER_SIZES[backbone]
    from pdlightning.inference.cnn.pretrained import backbone_config  # imports torch

    return int(backbone_config(backbone).input_size[-1])
