"""A stored model that predicts through the copy of this package that it was saved with."""

import shutil
import sys
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from importlib import import_module
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from typing import Any, Self

import numpy as np

from .errors import InputError, UserError
from .io import Source
from .predictor import ModelOutput, Predictor


@contextmanager
def _own_errors() -> Iterator[None]:
    """Raises a bundled package's UserError or InputError, which is another class, as this package's."""
    try:
        yield
    except Exception as error:
        names = {kind.__name__ for kind in type(error).__mro__}
        if isinstance(error, UserError) or UserError.__name__ not in names:
            raise
        raise (InputError if InputError.__name__ in names else UserError)(str(error)) from error


class BundledPredictor(Predictor):
    """Runs the predictor in `folder` with `code`, the folder of the package that it was saved with."""

    stored_as = "bundled"
    format = 2  # so that version 0.1.0, which lacks this kind, refuses it by name

    @_own_errors()
    def __init__(self, folder: Path, code: Path) -> None:
        self._folder, self._code, self._token = folder, code, uuid.uuid4()
        _import_package(code)
        self._inner = import_module(f"{code.name}.predictor").load_predictor(folder)
        self.classes = self._inner.classes
        # Version 0.1.0 has other names for these two.
        self._preprocess = getattr(self._inner, "preprocess", None) or self._inner.prepare
        self._predict = getattr(self._inner, "predict", None) or self._inner.answer

    def __reduce__(self) -> tuple[Any, ...]:
        """Lets a worker process load the model from its folder, once."""
        return _loaded, (self._folder.absolute(), self._code.absolute(), self._token)

    @_own_errors()
    def preprocess(self, source: Source) -> Any:
        """Reads and preprocesses one input, or raises InputError."""
        return self._preprocess(source)

    @_own_errors()
    def predict(self, inputs: Sequence[Any]) -> ModelOutput:
        """Predicts from results of `preprocess`."""
        output = self._predict(inputs)
        return ModelOutput(output.predicted, output.probabilities)

    def describe_input(self) -> str:
        """Says what the model takes."""
        return self._inner.describe_input()

    def requirements(self) -> set[str]:
        """Returns the distributions that the bundled code needs."""
        return self._inner.requirements()

    @_own_errors()
    def inputs_in(self, folder: Path) -> list[Path]:
        """Returns the inputs that a folder stands for."""
        return self._inner.inputs_in(folder)

    @_own_errors()
    def people_in(self, source: Source) -> dict[str, Source]:
        """Splits an input that holds several people, which version 0.1.0 doesn't."""
        return getattr(self._inner, "people_in", super().people_in)(source)

    def explain(self, prepared: Any) -> np.ndarray | None:
        """Returns a picture of where the model looked, if it can give one."""
        return self._inner.explain(prepared)

    def write(self, folder: Path) -> dict[str, Any]:
        """Copies the model and its code."""
        for source, name in ((self._folder, "model"), (self._code, self._code.name)):
            shutil.copytree(source, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
        return {"package": self._code.name}

    @classmethod
    def read(cls, folder: Path, classes: list[str], settings: dict[str, Any]) -> Self:
        """Loads what `write` wrote, which runs the bundled code."""
        return cls(folder / "model", folder / settings["package"])


@lru_cache(maxsize=1)
def _loaded(folder: Path, code: Path, token: uuid.UUID) -> BundledPredictor:
    return BundledPredictor(folder, code)


def _import_package(code: Path) -> None:
    """Imports it without changing sys.path. It is named after its content, so a loaded copy serves too."""
    if code.name not in sys.modules:
        spec = spec_from_file_location(code.name, code.absolute() / "__init__.py")
        assert spec and spec.loader
        package = module_from_spec(spec)
        spec.loader.exec_module(package)
        sys.modules[code.name] = package
    # The loaded copy's folder may be gone by the time that another of its modules is needed.
    for folder in (file.parent for file in code.absolute().rglob("__init__.py")):
        loaded = sys.modules.get(".".join(folder.relative_to(code.absolute().parent).parts))
        if loaded and loaded.__path__[0] != str(folder):
            loaded.__path__ = [str(folder), *loaded.__path__]
