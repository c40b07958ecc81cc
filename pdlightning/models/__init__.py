"""Registering, listing, applying, evaluating and fusing models."""

import sys
from types import ModuleType
from typing import Any

from pdlightning.process import rare_collections


class _Package(ModuleType):
    """Lets `pdlightning.models()` be the command of that name, as well as this package."""

    @rare_collections()
    def __call__(self, model: str | None = None) -> Any:
        from pdlightning.models.catalog import models

        return models(model)


sys.modules[__name__].__class__ = _Package
