"""The features of every drawing, computed once for all folds, controls and processes."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from PIL import Image

from pdlightning.cache import Cache
from pdlightning.console import counted, notice, printable
from pdlightning.data.samples import Sample, samples_of
from pdlightning.inference import ink
from pdlightning.inference import io as readers
from pdlightning.inference.errors import InputError, UserError
from pdlightning.inference.ink.drawing import KINDS
from pdlightning.inference.ink.measures import MEASURES
from pdlightning.inference.ink.predictor import DrawingImage, positive_probabilities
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


def load_features(
    table: pd.DataFrame, config: InkConfig, encoder: "Encoder | None" = None
) -> DrawingFeatures:
    """Returns a cohort's features. A few pictures without a drawing are left out, with a notice."""
    views, file = config.views, config.resnet_weights if encoder else None
    weights = (file, file.stat().st_size, file.stat().st_mtime_ns) if file and file.is_file() else file
    cache = Cache("ink", views, weights, code=[ink, readers, sys.modules[__name__]])
    entries = {sample.key: partial(_features_of, sample, views, encoder) for sample in samples_of(table)}
    records = list(cache.all_arrays(entries, "Reading the ink"))
    causes = [str(record.get("error", "")) for record in records]
    _report_unreadable(
        {path: why for path, why in zip(table["path"], causes, strict=True) if why}, len(table)
    )
    drawings = [0 if cause else len(record["kinds"]) for record, cause in zip(records, causes, strict=True)]
    records = [record for record in records if "error" not in record]
    return DrawingFeatures(
        table.iloc[np.repeat(range(len(table)), drawings)],
        np.concatenate([record["kinds"] for record in records]),
        {view: np.concatenate([record[view] for record in records]) for view in views},
    )


def _features_of(sample: Sample, views: Sequence[str], encoder: "Encoder | None") -> dict[str, Any]:
    pixels = sample.read(colour=True)
    assert isinstance(pixels, np.ndarray)
    try:
        images = DrawingImage.all_in(Image.fromarray(pixels))
    except InputError as error:
        return {"error": str(error)}
    features = {v: [image.features(encoder if v == "baseline" else None) for image in images] for v in views}
    return {"kinds": [KINDS.index(image.drawing.kind) for image in images], **features}


def _report_unreadable(causes: dict[str, str], total: int) -> None:
    if not causes:
        return
    listed = "".join(f"\n  {printable(path)}: {cause}" for path, cause in list(causes.items())[:5])
    if len(causes) > _MAX_UNREADABLE_SHARE * total:
        raise UserError(
            f"model.method=ink finds no spiral or wave in {len(causes)} of the {total} files. "
            f"Check data.root, or choose another method.{listed}"
        )
    notice(f"Left out {counted(len(causes), 'picture')} without a drawing, from scores too:{listed}")
