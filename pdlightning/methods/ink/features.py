"""The features of every drawing, computed once for all folds, controls and processes."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from pdlightning.cache import Arrays, Cache
from pdlightning.console import counted, notice, printable, progress
from pdlightning.data.sample_cache import SampleArrays
from pdlightning.data.samples import Sample, samples_of
from pdlightning.inference import ink
from pdlightning.inference import io as readers
from pdlightning.inference.errors import InputError, UserError
from pdlightning.inference.ink.drawing import KINDS
from pdlightning.inference.ink.measures import MEASURES, measure
from pdlightning.inference.ink.predictor import baseline_features, baseline_picture, positive_probabilities
from pdlightning.inference.ink.sheet import find_drawings, picture_in
from pdlightning.methods.ink.config import InkConfig

if TYPE_CHECKING:
    from pdlightning.inference.ink.encoders import Encoder

_MAX_UNREADABLE_SHARE = 0.2


@dataclass(frozen=True)
class DrawingFeatures:
    """The features of a cohort's drawings. No label has gone into them, so folds share them."""

    rows: pd.DataFrame  # a sample's row, once for each drawing on its sheet
    kinds: np.ndarray  # indices into KINDS, by the ink and not by the folder
    features: dict[str, np.ndarray]  # by view: `measures` or `baseline`

    def where(self, chosen: np.ndarray) -> "DrawingFeatures":
        """Returns the drawings that a mask selects."""
        features = {view: values[chosen] for view, values in self.features.items()}
        return DrawingFeatures(self.rows[chosen], self.kinds[chosen], features)

    def among(self, rows: pd.DataFrame) -> "DrawingFeatures":
        """Returns the drawings of these rows, in the cohort's order."""
        return self.where(self.rows["sample"].isin(rows["sample"]).to_numpy())

    def of_kinds(self, kinds: Sequence[str]) -> "DrawingFeatures":
        """Returns the drawings of these kinds."""
        return self.where(np.isin(np.array(KINDS)[self.kinds], kinds))

    @property
    def samples(self) -> pd.DataFrame:
        """The rows, each once."""
        return self.rows.drop_duplicates("sample")

    def per_sample(self, probabilities: np.ndarray) -> np.ndarray:
        """Averages the probabilities of each sheet's drawings."""
        sheets = pd.factorize(self.rows["sample"])[0]
        return np.bincount(sheets, probabilities) / np.bincount(sheets)

    def probabilities(self, view: str, coefficients: np.ndarray) -> np.ndarray:
        """Returns each drawing's probability of the positive class under a fitted model."""
        return positive_probabilities(coefficients, self.features[view], self.kinds)

    def median_measures(self) -> pd.DataFrame:
        """Returns each clinical measure's median, by kind and class."""
        table = pd.DataFrame(np.exp(self.features["measures"]), columns=MEASURES)
        table = table.assign(kind=np.array(KINDS)[self.kinds], label=self.rows["label"].to_numpy())
        return table.groupby(["kind", "label"], as_index=False).median()


def sample_caches(config: InkConfig) -> list[SampleArrays]:
    """Returns the caches that read a file: of its measures, and if the baseline needs it, of its picture."""
    return [_measures_cache(), _pictures_cache()] if "baseline" in config.views else [_measures_cache()]


def load_features(
    table: pd.DataFrame, config: InkConfig, encoder: "Encoder | None" = None
) -> DrawingFeatures:
    """Returns a cohort's features. A few pictures without a drawing are left out, with a notice."""
    records = list(_measures_cache().of_all(table, "Reading the ink"))
    causes = {
        path: str(one["error"]) for path, one in zip(table["path"], records, strict=True) if "error" in one
    }
    _report_unreadable(causes, len(table))
    rows = table.iloc[np.repeat(range(len(table)), [len(one.get("kinds", ())) for one in records])]
    kinds, measures = (
        np.concatenate([one[name] for one in records if name in one]) for name in ("kinds", "measures")
    )
    features = {"measures": measures}
    if encoder and "baseline" in config.views:
        features["baseline"] = _baseline_features(rows, encoder, config.resnet_weights)
    return DrawingFeatures(rows, kinds, features)


def _cache(*settings: object) -> Cache:
    return Cache("ink", *settings, code=[ink, readers, sys.modules[__name__]])


def _measures_cache() -> SampleArrays:
    return SampleArrays(_cache("measures"), _measures_of)


def _pictures_cache() -> SampleArrays:
    return SampleArrays(_cache("pictures"), _picture_of)


def _measures_of(sample: Sample) -> Arrays:
    try:
        drawings = find_drawings(picture_in(sample.decode()))
    except InputError as error:
        return {"error": str(error)}
    return {"kinds": [KINDS.index(one.kind) for one in drawings], "measures": list(map(measure, drawings))}


def _picture_of(sample: Sample) -> Arrays:
    return {"picture": baseline_picture(picture_in(sample.decode()))}


def _baseline_features(rows: pd.DataFrame, encoder: "Encoder", file: Path | None) -> np.ndarray:
    """Returns a vector for each row. `file` has the encoder's weights, unless the hub gave them."""
    weights = (file, file.stat().st_size, file.stat().st_mtime_ns) if file and file.is_file() else file
    cache, pictures = _cache("baseline", weights), _pictures_cache().of_all(rows, "Resizing")

    def encode(record: Arrays) -> Arrays:
        return {"features": baseline_features(encoder, record["picture"])}

    pairs = progress(zip(samples_of(rows), pictures, strict=True), "Baseline features", len(rows))
    return np.stack(
        [cache.arrays(sample.key, partial(encode, record))["features"] for sample, record in pairs]
    )


def _report_unreadable(causes: dict[str, str], total: int) -> None:
    if not causes:
        return
    listed = "".join(f"\n  {printable(path)}: {cause}" for path, cause in list(causes.items())[:5])
    if len(causes) > _MAX_UNREADABLE_SHARE * total:
        raise UserError(
            f"model.method=ink finds no spiral or wave in {len(causes)} of the {total} files. "
            f"Check data.root, or choose another method.{listed}"
        )
    pictures = counted(len(causes), "picture")
    notice(f"Left {pictures} out of training and scoring, because no drawing could be measured:{listed}")
