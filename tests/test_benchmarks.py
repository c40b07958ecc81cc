import ast
from pathlib import Path

import pytest

FILES = sorted((Path(__file__).parents[1] / "benchmarks").rglob("*.py"))


@pytest.mark.parametrize("file", FILES, ids=[file.stem for file in FILES])
def test_what_a_benchmark_imports_of_the_product_exists(file):
    for node in ast.walk(ast.parse(file.read_bytes())):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("pdlightning"):
            names = [alias.name for alias in node.names]
            module = __import__(node.module, fromlist=names)
            assert [name for name in names if not hasattr(module, name)] == []
