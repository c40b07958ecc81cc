"""The members of a new fusion. They are only saved again, which needs neither torch nor their networks."""

import json
import shutil
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from pdlightning.inference.integrity import CONTENT
from pdlightning.inference.io import Source
from pdlightning.inference.predictor import ModelOutput, Predictor, load_predictor
from pdlightning.models.packaging import SCAN_READERS, package_name
from pdlightning.models.stored import StoredModel, read_mlmodel, requirements_of


def member_of(model: StoredModel) -> Predictor:
    """Returns a model's predictor, to be saved. One with torch and today's code is copied, not loaded."""
    is_current = model.code.name == package_name() and "metadata" in read_mlmodel(model.folder)
    if is_current and "torch" in requirements_of(model.folder):
        return _CopiedPredictor(model.folder)
    return model.predictor()


class _CopiedPredictor(Predictor):
    """Describes and writes a stored predictor from its files. It is loaded only if it is to predict."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._record = json.loads((folder / CONTENT / "predictor.json").read_bytes())
        self.stored_as, self.format = self._record["kind"], self._record["format"]  # type: ignore[misc]
        self.classes = self._record["classes"]

    @property
    def reads_scans(self) -> bool:
        return requirements_of(self._folder) >= SCAN_READERS

    def requirements(self) -> set[str]:
        return requirements_of(self._folder) - SCAN_READERS

    def describe_input(self) -> str:
        return read_mlmodel(self._folder)["metadata"]["input"]

    def write(self, folder: Path) -> dict[str, Any]:
        shutil.copytree(self._folder / CONTENT, folder, dirs_exist_ok=True, copy_function=shutil.copyfile)
        (folder / "model.json").unlink()  # a member's calibration is not applied
        return self._record["settings"]

    @classmethod
    def read(cls, folder: Path, classes: list[str], settings: dict[str, Any]) -> Self:
        return cls(folder.parents[1])

    def preprocess(self, source: Source) -> Any:
        return self._loaded.preprocess(source)

    def predict(self, inputs: Sequence[Any]) -> ModelOutput:
        return self._loaded.predict(inputs)

    @cached_property
    def _loaded(self) -> Predictor:
        return load_predictor(self._folder / CONTENT)
