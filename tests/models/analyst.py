"""A new interpreter that has nothing but a model's own requirements."""

import subprocess
import sys
from functools import cache
from importlib.metadata import packages_distributions, requires

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from pdlightning.models.stored import requirements_of

_HIDE = """
import sys

class Hiding:
    def __init__(self, finder):
        self.finder = finder

    def __getattr__(self, name):
        return getattr(self.finder, name)

    def find_spec(self, name, *more):
        return None if name.partition(".")[0] in {hidden} else self.finder.find_spec(name, *more)

sys.meta_path[:] = map(Hiding, sys.meta_path)
"""


def with_only_its_requirements(folder, code, *arguments):
    """Runs the code where no other installed package can be imported, and returns what it printed."""
    installed = set().union(*map(_with_dependencies, requirements_of(folder)))
    owners = packages_distributions().items()
    hidden = {name for name, its in owners if installed.isdisjoint(map(canonicalize_name, its))}
    script = _HIDE.format(hidden=hidden | {"pdlightning"}) + code
    result = subprocess.run(
        [sys.executable, "-c", script, *map(str, arguments)], capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    return result.stdout


@cache
def _with_dependencies(name):
    needed = map(Requirement, requires(name) or ())
    names = [one.name for one in needed if not one.marker or one.marker.evaluate({"extra": ""})]
    return {canonicalize_name(name)}.union(*map(_with_dependencies, names))
