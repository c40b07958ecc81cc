"""Experiments in detecting Parkinson's disease. For research, not diagnosis."""

import os
from functools import cache
from importlib import import_module
from types import FunctionType
from typing import Any

from pdlightning.process import rare_collections

__version__ = "0.2.0"

# These libraries read their switches on import, and would otherwise call home.
os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
os.environ.setdefault("MLFLOW_MODEL_CATALOG_URI", "")
os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

# Each name's module, which is loaded on first use: importing torch would add seconds to `pdlightning --help`.
# Every command is here under its own name. A submodule of that name would hide the function.
_PUBLIC = {
    "train": "training.train",
    "resume": "training.train",
    "runs": "tracking.listing",
    "sync": "tracking.sync",
    "ui": "tracking.ui",
    "load_model": "models.loading",
    "register": "models.register",
    "models": "models.catalog",
    "predict": "models.predict",
    "evaluate": "models.evaluate",
    "fuse": "models.fuse",
    "mistakes": "models.mistakes",
    "score": "evaluation.metrics",
    "read_scan": "inference.io",
    "measure": "data.measure",
    "inspect": "data.inspect",
    "synth": "phantoms",
    "init": "config.shipped",
    "demo": "studies.demo",
    "study": "studies.commands",
    "sweep": "studies.commands",
    "compare": "reports.compare",
    "report": "reports.page",
    "clean": "cleaning.command",
    "load_experiment": "config.loading",
    "load_splits": "training.splitting",
    "ImageDataModule": "data.datamodule",
    "SmallDataModule": "data.datamodule",
    "LargeDataModule": "data.datamodule",
    "DrawingsDataModule": "data.datamodule",
    "Classifier": "methods.cnn.module",
    "EpochMetrics": "methods.cnn.metrics",
    "DurableLogger": "tracking.durable",
    "UserError": "inference.errors",
}
__all__ = list(_PUBLIC)


def __getattr__(name: str) -> Any:
    if name not in _PUBLIC:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    with rare_collections():
        found = getattr(import_module(f"{__name__}.{_PUBLIC[name]}"), name)
    return _with_rare_collections(found) if isinstance(found, FunctionType) else found


@cache
def _with_rare_collections(function: FunctionType) -> Any:
    """Gives a function the garbage collector's setting that its command has, while it runs."""
    wrapped = rare_collections()(function)
    wrapped.__module__ = __name__  # where pickle finds this very object
    return wrapped


def __dir__() -> list[str]:
    return sorted({*_PUBLIC, *(name for name in globals() if name.startswith("__"))})
