"""A file's picture, and where the model that answered for it looked."""

import base64
import io
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache, lru_cache, partial
from pathlib import Path
from threading import Lock
from typing import NamedTuple

import numpy as np
import pandas as pd
from PIL import Image, ImageOps

from pdlightning.config.methods import known_methods
from pdlightning.inference.cnn.overlay import SIZE
from pdlightning.inference.dat.align import align
from pdlightning.inference.dat.slab import render_slab
from pdlightning.inference.errors import InputError
from pdlightning.inference.forms import InputForm
from pdlightning.inference.io import Scan, read
from pdlightning.inference.predictor import Predictor
from pdlightning.methods.base import Method
from pdlightning.models.catalog import EVALUATED_MODEL
from pdlightning.models.loading import load_model
from pdlightning.models.mistakes.table import members_of
from pdlightning.parallel import map_in_threads
from pdlightning.tracking.stored_run import StoredRun

_MODELS_IN_MEMORY = 8
_one_explanation = Lock()  # Grad-CAM hooks into its network, so only `preprocess` is safe in threads


class Picture(NamedTuple):
    """A picture for a page."""

    caption: str
    uri: str


class Illustrator:
    """Draws the pictures of a run's answers."""

    def __init__(self, run: StoredRun) -> None:
        self._run = run
        self._members, self._folds = cache(members_of), cache(_folds_of)
        self._predictor = lru_cache(_MODELS_IN_MEMORY)(_load_predictor)

    def pictures(self, rows: pd.DataFrame) -> dict[str, list[Picture]]:
        """Returns, by sample, the file's picture and then each model's explanation."""
        files_by_models: dict[tuple[tuple[str, str], ...], dict[str, Path]] = defaultdict(dict)
        for row in rows.sort_values(["repeat", "fold"]).to_dict("records"):
            models = tuple(self.models_of(row["sample"], row["repeat"], row["fold"]))
            files_by_models[models][row["sample"]] = Path(row["path"])
        pictures: dict[str, list[Picture]] = {}
        for models, files in files_by_models.items():
            predictors = [(self._predictor(model), caption) for model, caption in models]
            drawn = map_in_threads(partial(_pictures_of, predictors), list(files.values()), "Drawing")
            pictures |= zip(files, drawn, strict=True)
        return pictures

    def models_of(
        self, sample: str, repeat: int, fold: int, run: StoredRun | None = None
    ) -> Iterator[tuple[str, str]]:
        """Yields each model that gave an answer and can explain it, with a caption.

        That is the sample's own fold's model: the other folds' were trained on the sample.
        """
        run = run or self._run
        tags = run.record.tags
        if run.type == "fusion":
            for member in self._members(run):
                if member.split is not None and (member.split["sample"] == sample).any():
                    models = self.models_of(sample, repeat, fold, member)
                    yield from ((model, f"{caption}: {member.record.name}") for model, caption in models)
            return
        if not (caption := known_methods().get(tags.get("method", ""), Method).explanation):
            return
        if run.type == "evaluation":
            yield tags.get(EVALUATED_MODEL, tags["model"]), caption
        elif (own := self._folds(run).get((repeat, fold)) if run.type == "folds" else run) and own.has_model:
            yield own.record.id, caption


def _folds_of(run: StoredRun) -> dict[tuple[int, int], StoredRun]:
    return {
        (child.val["repeat"].iloc[0], child.val["fold"].iloc[0]): child
        for child in run.children
        if child.val is not None
    }


def _load_predictor(model: str) -> Predictor:
    return load_model(model).predictor


def _pictures_of(predictors: Sequence[tuple[Predictor, str]], path: Path) -> list[Picture]:
    pictures = []
    with suppress(InputError):  # the file has gone since it was found
        pictures.append(_picture_of_file(path))
    for predictor, caption in predictors:
        with suppress(InputError):
            preprocessed = predictor.preprocess(path)
            with _one_explanation:
                overlay = predictor.explain(preprocessed)
            if overlay is not None:
                pictures.append(Picture(caption, _as_uri(Image.fromarray(overlay))))
    return pictures


def _picture_of_file(path: Path) -> Picture:
    caption, content = "The picture", read(path)
    if isinstance(content, Scan):
        caption, plane = _plane_of(content)
        content = (255 * (plane.clip(0) / (plane.max() or 1))).astype(np.uint8)
    return Picture(caption, _as_uri(ImageOps.contain(Image.fromarray(content), (2 * SIZE, 2 * SIZE))))


def _plane_of(scan: Scan) -> tuple[str, np.ndarray]:
    if scan.form is InputForm.TIME_SERIES:
        return "Middle slice, mean over time", scan.voxels[:, scan.voxels.shape[1] // 2].mean(axis=0)
    try:
        return "Slab through the striatum", render_slab(align(scan), SIZE)[0]
    except InputError:  # a run with data.align=false takes what the aligner refuses
        return "Axial maximum", scan.voxels.max(axis=0)


def _as_uri(picture: Image.Image) -> str:
    file = io.BytesIO()
    picture.save(file, "JPEG", quality=88)
    return "data:image/jpeg;base64," + base64.b64encode(file.getvalue()).decode()
