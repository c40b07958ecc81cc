"""Preprocesses each sample once, into a file that every run and process maps into memory."""

import json
import shutil
from collections import Counter
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from filelock import FileLock

from pdlightning.config.experiment import Experiment
from pdlightning.inference import preprocess as preprocessing
from pdlightning.inference.errors import InputError, UserError
from pdlightning.inference.io import read
from pdlightning.inference.preprocess import Preprocessing, background_of, preprocess
from pdlightning.parallel import map_in_threads
from pdlightning.storage import atomic_write, cache_folder, digest

if TYPE_CHECKING:
    from pdlightning.data.cohort import Cohort

_PAPER_SIZES = {"vgg16": 224, "resnet50": 224, "inception_v3": 299, "legacy_xception": 299}
_PAPER_SLICES = {"small": (41,), "large": (42, 43, 44)}


def preprocessing_for(experiment: Experiment, cohort: "Cohort", size: int | None = None) -> Preprocessing:
    data = experiment.data
    grids = {tuple(map(int, shape)) for shape in cohort.table["shape"] if len(shape) == 3}
    return Preprocessing(
        geometry=experiment.protocol.geometry,
        size=size or experiment.model.size or _own_size(experiment.model.backbone),
        slices=data.slices or _PAPER_SLICES[data.rendering],
        large=data.rendering == "large",
        stack=data.stack,
        grids=tuple(sorted(grids)) if data.slices else (),
    )


def preprocessing_key(spec: Preprocessing) -> str:
    """Changes with the settings and with the code, so that a cache never outlives either."""
    return digest(asdict(spec), Path(preprocessing.__file__).read_text(encoding="utf-8"))


def load_images(table: pd.DataFrame, spec: Preprocessing) -> np.ndarray:
    """uint8 [rows, channels, size, size], in the table's order."""
    return np.load(_cached(table, spec) / "images.npy", mmap_mode="r")


def common_background(table: pd.DataFrame, spec: Preprocessing) -> str | None:
    """`dark` or `light`, if most of the raw images have that background and none has the other."""
    found = Counter(json.loads((_cached(table, spec) / "backgrounds.json").read_bytes()))
    return found.most_common(1)[0][0] if not (found["dark"] and found["light"]) else None


def _cached(table: pd.DataFrame, spec: Preprocessing) -> Path:
    folder = cache_folder("images") / digest(preprocessing_key(spec), list(table["sample"]))
    with FileLock(folder.with_suffix(".lock")):
        if not (folder / "images.npy").exists():
            shutil.rmtree(folder, ignore_errors=True)  # what a killed process may have left
            with atomic_write(folder / "images.npy") as partial:
                backgrounds = _write(partial, list(table["path"]), spec)
                with atomic_write(folder / "backgrounds.json") as record:
                    record.write_text(json.dumps(backgrounds))
    return folder


def _write(file: Path, paths: list[str], spec: Preprocessing) -> list[str | None]:
    def prepare(path: str) -> tuple[np.ndarray, str | None]:
        try:
            content = read(Path(path))
            return preprocess(content, spec), background_of(content)
        except InputError as error:
            raise UserError(f"{path}: {error}.") from None

    shape, backgrounds = (len(paths), spec.channels, spec.size, spec.size), []
    # Written as a stream: a full disk is then an error, where a memory map would crash.
    with file.open("wb") as out:
        np.lib.format.write_array_header_1_0(out, {"descr": "|u1", "fortran_order": False, "shape": shape})
        for image, background in map_in_threads(prepare, paths, "Preprocessing"):
            out.write(image.tobytes())
            backgrounds.append(background)
    return backgrounds


def _own_size(backbone: str) -> int:
    if backbone in _PAPER_SIZES:
        return _PAPER_SIZES[backbone]
    from pdlightning.inference.cnn.networks import backbone_config  # imports torch

    return int(backbone_config(backbone).input_size[-1])
