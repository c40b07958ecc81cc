import errno
import os
import subprocess
import sys

import pytest

from pdlightning.config.data import DataConfig
from pdlightning.data import index
from pdlightning.data.cohort import load_cohort
from pdlightning.inference.errors import InputError
from tests.scans import save_pictures

NAMES = [f"set/{label}/{number}.bmp" for label in ("PD", "HC") for number in range(40)]


@pytest.fixture
def decoded(monkeypatch, tmp_path):
    """The files that were decoded, with an index that starts empty."""
    monkeypatch.setenv("PDLIGHTNING_CACHE", str(tmp_path / "cache"))
    paths, read = [], index.decode
    monkeypatch.setattr(index, "decode", lambda path: paths.append(path.name) or read(path))
    return paths


def test_an_unchanged_file_is_decoded_once(decoded):
    root = save_pictures("data", NAMES)
    (root / "set/PD/broken.png").write_text("no picture")
    digests = {load_cohort(DataConfig(root=folder)).digest for folder in (root, root, root / "set")}
    assert (len(digests), len(decoded)) == (1, len(NAMES) + 1)


def test_a_change_is_seen_even_with_the_same_size_and_mtime(decoded):
    root = save_pictures("data", NAMES)
    before, status = load_cohort(DataConfig(root=root)), (root / NAMES[0]).stat()
    save_pictures(root, NAMES[:1], first_seed=999)
    os.utime(root / NAMES[0], ns=(status.st_atime_ns, status.st_mtime_ns))
    decoded.clear()
    assert load_cohort(DataConfig(root=root)).digest != before.digest
    assert decoded == ["0.bmp"]


def test_a_failure_of_the_disk_is_not_remembered(decoded, monkeypatch):
    data, read = DataConfig(root=save_pictures("data", NAMES)), index.decode

    def flaky(path):
        if path.name == "7.bmp":
            raise InputError("it can't be opened") from OSError(errno.EIO, "Input/output error")
        return read(path)

    monkeypatch.setattr(index, "decode", flaky)
    assert len(load_cohort(data).table) == len(NAMES) - 2
    monkeypatch.setattr(index, "decode", read)
    assert len(load_cohort(data).table) == len(NAMES)


def test_a_damaged_index_is_made_again(decoded, tmp_path):
    data = DataConfig(root=save_pictures("data", NAMES))
    digest = load_cohort(data).digest
    next(tmp_path.glob("cache/index/*/*.sqlite")).write_bytes(b"not a database" * 100)
    assert load_cohort(data).digest == digest


@pytest.mark.slow
def test_processes_that_start_together_share_the_work(decoded):
    root = save_pictures("data", NAMES)
    program = (
        "from pdlightning.data import cohort, index; read = index.decode; seen = [];"
        "index.decode = lambda path: seen.append(path) or read(path);"
        "print(cohort.load_cohort(cohort.DataConfig(root='data')).digest, len(seen))"
    )
    processes = [subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE) for _ in range(3)]
    digests, counts = zip(*(process.communicate()[0].decode().split() for process in processes), strict=True)
    assert set(digests) == {load_cohort(DataConfig(root=root)).digest}
    assert (sum(map(int, counts)), decoded) == (len(NAMES), [])
