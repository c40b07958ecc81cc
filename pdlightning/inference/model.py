"""What is registered: a Predictor with its calibration, giving one table row per input."""

import json
import os
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from .blas import one_blas_thread
from .cores import count_cores
from .errors import InputError, UserError
from .io import Source
from .predictor import ModelOutput, Predictor, load_predictor, save_predictor

ID_COLUMNS = ("id", "subject", "patient", "patient_id")  # go from the caller's table into the answers
_BATCH = 32

OnInput = Callable[[int, Any], None]


class Input(NamedTuple):
    """What gets one row of answers."""

    path: str  # fills the column `path`
    source: Source | InputError
    person: str = ""  # their name, in a file or folder that holds several people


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

    def predict(self, files: Any) -> pd.DataFrame:
        """Returns a row for each input, in order. A bad one gets its cause in `error`, and no prediction.

        `files` is a DataFrame with a column `file`, a list of paths or of files' bytes, or one of those.
        A folder gives a row for each input in it. A DataFrame's index and ID_COLUMNS go into its rows.
        """
        given = _as_table(files)
        each = [self.inputs_of(value) for value in given["file"]]
        answers = self.answer([one for inputs in each for one in inputs])
        kept = given.iloc[np.repeat(np.arange(len(given)), list(map(len, each)) or 0)]
        for position, name in enumerate(name for name in ID_COLUMNS if name in given):
            answers.insert(position, name, kept[name].array)
        return answers.set_axis(kept.index) if isinstance(files, pd.DataFrame) else answers

    def inputs_of(self, value: object) -> list[Input]:
        """Returns the inputs that a file, a folder or a file's bytes stands for: at least one."""
        path, source = _as_input(value)[:2]
        if not (isinstance(source, Path) and os.path.isdir(source)):  # noqa: PTH112 - Path's may raise
            return self.people_of(value)
        try:
            found = self.predictor.inputs_in(source)
        except (InputError, OSError) as error:
            return [Input(path, InputError(getattr(error, "strerror", None) or str(error)))]
        inputs = [one for file in found for one in self.people_of(file)]
        return inputs or [Input(path, InputError("it holds no images or scans"))]

    def people_of(self, value: object) -> list[Input]:
        """Returns one input as it is, or split up if it holds several people's drawings."""
        whole = _as_input(value)
        people = _attempt(self.predictor.people_in, whole.source)
        if isinstance(people, InputError):
            return [Input(whole.path, people)]
        return [Input("/".join(filter(None, (whole.path, name))), own, name) for name, own in people.items()]

    def answer(self, files: Sequence[object], on_input: OnInput | None = None) -> pd.DataFrame:
        """Returns exactly one row for each Input, path or file's bytes.

        `on_input(index, preprocessed)` is called for each that gets an answer.
        """
        inputs = list(map(_as_input, files))
        rows: list[dict[str, Any]] = [{"path": one.path, "error": ""} for one in inputs]
        preprocess = partial(_attempt, self.predictor.preprocess)
        with ThreadPoolExecutor(min(8, count_cores(whole_machine=True))) as pool:
            for start in range(0, len(inputs), _BATCH):
                sources = [one.source for one in inputs[start : start + _BATCH]]
                with one_blas_thread():
                    batch = dict(enumerate(pool.map(preprocess, sources), start))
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
                    elif on_input:
                        on_input(index, item)
        return pd.DataFrame(rows, columns=self.columns).assign(model=self.name)

    def save(self, folder: Path) -> None:
        """Writes the predictor and model.json into a folder."""
        save_predictor(self.predictor, folder)
        record = {"name": self.name, "has_probabilities": self.has_probabilities, **vars(self.calibration)}
        (folder / "model.json").write_text(json.dumps(record, indent=1), encoding="utf-8")

    @classmethod
    def load(cls, folder: Path, predictor: Predictor | None = None) -> Self:
        """Reads the model from a folder that `save` wrote. Its predictor may be given, if it is loaded."""
        predictor = predictor or load_predictor(folder)
        record = json.loads((folder / "model.json").read_bytes())
        calibration = Calibration(record["temperature"], record["threshold"])
        return cls(predictor, calibration, record["name"], record["has_probabilities"])


def _as_table(files: Any) -> pd.DataFrame:
    if isinstance(files, pd.DataFrame | dict):
        if "file" not in files:
            raise UserError(f"The input needs a column `file`; it has {list(files)}.")
        if isinstance(files, pd.DataFrame):
            return files
        files = files["file"]
    several = isinstance(files, Iterable) and not isinstance(files, str | bytes | bytearray | memoryview)
    return pd.Series(list(files) if several else [files], dtype=object).to_frame("file")


def path_text(value: object) -> str:
    """Returns a path as text that a table can hold: names from old archives may not be UTF-8."""
    return (
        os.fsencode(value).decode(errors="backslashreplace") if isinstance(value, str | os.PathLike) else ""
    )


def _as_input(value: object) -> Input:
    if isinstance(value, Input):
        return value
    if isinstance(value, InputError):
        return Input("", value)
    if isinstance(value, bytes | bytearray | memoryview):
        return Input("", bytes(value))
    if isinstance(value, str | os.PathLike) and str(value):
        return Input(path_text(value), Path(os.path.expanduser(value)))  # noqa: PTH111 - Path's may raise
    return Input("", InputError("`file` holds neither a path nor a file's bytes"))


def _attempt(read: Callable[[Source], Any], source: Source | InputError) -> Any:
    """Returns `read(source)`, or the InputError that says why it can't be read."""
    try:
        return source if isinstance(source, InputError) else read(source)
    except InputError as error:
        return InputError(str(error))  # without the traceback, which holds the file's pixels
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] not in ("nibabel", "pydicom"):
            raise
        return InputError(f"it is a scan, and {error.name} is not installed; a model of drawings reads none")
