"""Carries the user's classes and objects to the other ranks, which may not be able to import them."""

import sys
from contextlib import ExitStack
from dataclasses import dataclass
from types import ModuleType
from typing import Any, Self

import cloudpickle


@dataclass(frozen=True)
class Pickled:
    """An object, with the import path under which it was pickled. It never goes to a store."""

    content: bytes
    import_path: list[str]

    @classmethod
    def of(cls, value: Any) -> Self:
        """Pickles a value, with the code of whatever a script, a notebook or a function defined."""
        with ExitStack() as undo:
            for module in _loaded_from_elsewhere():
                cloudpickle.register_pickle_by_value(module)
                undo.callback(cloudpickle.unregister_pickle_by_value, module)
            return cls(cloudpickle.dumps(value), list(sys.path))

    def load(self) -> Any:
        """Returns the value."""
        sys.path += [folder for folder in self.import_path if folder not in sys.path]
        return cloudpickle.loads(self.content)


def _loaded_from_elsewhere() -> list[ModuleType]:
    """Returns the top-level modules that `import` wouldn't find, such as those that pytest loads."""
    finders = [finder for finder in sys.meta_path if hasattr(finder, "find_spec")]
    return [
        module
        for name, module in list(sys.modules.items())
        if "." not in name and isinstance(module, ModuleType) and module.__name__ == name
        if name not in cloudpickle.list_registry_pickle_by_value()
        if not any(finder.find_spec(name, None) for finder in finders)
    ]
