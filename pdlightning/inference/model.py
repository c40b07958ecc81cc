"""What is registered: a Predictor with its calibration, giving one table row per input."""

import json
import os
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from .cores import count_cores
from .errors import InputError, UserError
from .io import Source
from .predictor import ModelOutput, Predictor, load_predictor, save_predictor

_BATCH = 32

OnInput = Callable[[int, Any], None]


@dataclass(frozen=True)
class Calibration:
    """The temperature and the decision threshold that were fitted on validation predictions."""

    temperature: float | None = None
    threshold: float | None = None  # on the positive class's raw probability

    def columns(self, output: ModelOutput, classes: Sequence[str]) -> dict[str, np.ndarray]:
        """Returns `prediction` and, if there are probabilities, `p_<class>` and `calibrated_<class>`."""
        raw, predicted = output.probabilities, output.predicted
        if raw is not None and self.threshold is not None:
            predicted = (raw[:, 1] >= self.threshold).astype(int)
        columns = {"prediction": np.array(classes, dtype=object)[predicted]}
        if raw is not None:
            columns |= {f"p_{name}": column for name, column in zip(classes, raw.T, strict=True)}
        if raw is not None and self.temperature is not None:
            logits = np.log(raw.clip(min=1e-300)) / self.temperature
            scaled = np.exp(logits - logits.max(axis=1, keepdims=True))
            scaled /= scaled.sum(axis=1, keepdims=True)
            columns |= {f"calibrated_{name}": column for name, column in zip(classes, scaled.T, strict=True)}
        return columns


@dataclass
class Model:
    """A predictor with its calibration and its name, as `load_model` returns it."""

    predictor: Predictor
    calibration: Calibration
    name: str  # fills the column `model`
    has_probabilities: bool

    @property
    def classes(self) -> list[str]:
        """The class names. Of two, the second is the positive one."""
        return self.predictor.classes

    @property
    def columns(self) -> list[str]:
        """The columns of the table that `predict` returns."""
        nothing = np.empty((0, len(self.classes))) if self.has_probabilities else None
        output_columns = self.calibration.columns(ModelOutput(np.empty(0, int), nothing), self.classes)
        return ["path", *output_columns, "model", "error"]

    def predict(self, files: Any, on_input: OnInput | None = None) -> pd.DataFrame:
        """Returns one row per input, in order. A bad input gets its cause in `error`, and no prediction.

        `files` is a DataFrame with a column `file`, a list of paths or of files' bytes, or one of those.
        `on_input(index, preprocessed)` is called for each input, with None for a bad one.
        """
        sources = _as_list(files)
        rows: list[dict[str, Any]] = [{"path": path_text(source), "error": ""} for source in sources]
        with ThreadPoolExecutor(min(8, count_cores(whole_machine=True))) as pool:
            for start in range(0, len(sources), _BATCH):
                batch = dict(enumerate(pool.map(self._preprocess, sources[start : start + _BATCH]), start))
                good = {index: item for index, item in batch.items() if not isinstance(item, InputError)}
                if good:
                    columns = self.calibration.columns(
                        self.predictor.predict(list(good.values())), self.classes
                    )
                    for position, index in enumerate(good):
                        rows[index] |= {name: column[position] for name, column in columns.items()}
                for index, item in batch.items():
                    if index not in good:
                        rows[index] |= {"prediction": "", "error": str(item)}
                    if on_input:
                        on_input(index, good.get(index))
        return pd.DataFrame(rows, columns=self.columns).assign(model=self.name)

    def _preprocess(self, source: object) -> Any:
        try:
            return self.predictor.preprocess(_as_source(source))
        except InputError as error:
            return error

    def save(self, folder: Path) -> None:
        """Writes the predictor and model.json into a folder."""
        save_predictor(self.predictor, folder)
        record = {"name": self.name, "has_probabilities": self.has_probabilities, **vars(self.calibration)}
        (folder / "model.json").write_text(json.dumps(record, indent=1), encoding="utf-8")

    @classmethod
    def load(cls, folder: Path) -> Self:
        """Reads the model from a folder that `save` wrote."""
        predictor = load_predictor(folder)
        record = json.loads((folder / "model.json").read_bytes())
        calibration = Calibration(record["temperature"], record["threshold"])
        return cls(predictor, calibration, record["name"], record["has_probabilities"])


def _as_list(files: Any) -> list[object]:
    if isinstance(files, pd.DataFrame | dict):
        if "file" not in files:
            raise UserError(f"The input needs a column `file`; it has {list(files)}.")
        files = files["file"]
    several = isinstance(files, Iterable) and not isinstance(files, str | bytes | bytearray)
    return list(files) if several else [files]


def path_text(value: object) -> str:
    """Returns a path as text that a table can hold: names from old archives may not be UTF-8."""
    return (
        os.fsencode(value).decode(errors="backslashreplace") if isinstance(value, str | os.PathLike) else ""
    )


def _as_source(value: object) -> Source:
    if isinstance(value, InputError):
        raise value
    if isinstance(value, bytes | bytearray | memoryview):
        return bytes(value)
    if isinstance(value, str | os.PathLike) and str(value):
        return Path(value).expanduser()
    raise InputError("`file` holds neither a path nor a file's bytes")
