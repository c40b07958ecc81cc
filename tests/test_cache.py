from importlib import import_module
from pathlib import Path

import numpy as np
import pytest

from pdlightning.cache import Cache, code_digest


def test_an_entry_is_computed_once_for_its_settings():
    calls = []

    def compute():
        calls.append(1)
        return {"values": np.arange(3)}

    for settings in ("a", "a", "b"):
        (found,) = Cache("test", settings, code=[]).all_arrays({"entry": compute}, "Computing")
        assert list(found["values"]) == [0, 1, 2]
    assert len(calls) == 2


def test_a_change_in_any_file_of_a_package_gives_another_cache(tmp_path, monkeypatch):
    (tmp_path / "keyed" / "inner").mkdir(parents=True)
    (tmp_path / "keyed" / "__init__.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    folders = set()
    for text in ("x = 1", "x = 2"):
        (tmp_path / "keyed" / "inner" / "deep.py").write_text(text)
        code_digest.cache_clear()
        folders.add(Cache("test", code=[import_module("keyed")]).folder)
    assert len(folders) == 2


@pytest.mark.parametrize(
    "damage",
    [lambda data: b"", lambda data: data[:-1], lambda data: bytes(len(data)), lambda data: b"x" + data[1:]],
)
def test_a_damaged_entry_is_written_again(damage, tmp_path):
    cache = Cache("test", tmp_path, code=[])

    def load():
        return cache.load("entry", lambda file: file.write_text("values\n"), Path.read_bytes)

    whole = load()
    (cache.folder / "entry").write_bytes(damage(whole))
    assert load() == whole and whole.startswith(b"values\n")
