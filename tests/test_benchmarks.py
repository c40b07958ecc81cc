from importlib import import_module
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
NAMES = [".".join(file.relative_to(ROOT).with_suffix("").parts) for file in ROOT.glob("benchmarks/**/*.py")]


@pytest.mark.parametrize("name", sorted(NAMES))
def test_a_benchmark_finds_all_that_it_imports(name):
    assert import_module(name).__doc__
