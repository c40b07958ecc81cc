"""Finds a dataset's inputs and decodes each once. What was learnt is kept until the file changes."""

import json
import os
import sqlite3
import sys
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, TypeVar

from pdlightning.cache import Cache
from pdlightning.data import pixels
from pdlightning.inference import io as readers
from pdlightning.inference.errors import InputError, UserError
from pdlightning.inference.forms import InputForm
from pdlightning.inference.io import Scan, read, sample_hash
from pdlightning.inference.io.finding import Listing, input_names
from pdlightning.parallel import map_in_threads
from pdlightning.phantoms import is_phantom
from pdlightning.storage import digest

T = TypeVar("T")

_RESULTS_PER_WRITE = 64


@dataclass(frozen=True, slots=True)
class Input:
    """A file or a DICOM series that has been found but not yet decoded."""

    path: Path  # a file, or the folder of a series
    file: Path  # the file, or the series' first one
    stamp: str  # changes when the content may have changed


@dataclass(frozen=True, slots=True)
class Facts:
    """What decoding an input gave: its hash, shape and header fields, or an error."""

    sample: str = ""
    shape: Sequence[int] = ()
    modality: str = ""
    patient_id: str = ""
    phantom: bool = False
    error: str = ""
    scanner: str = ""
    fingerprint: str = ""
    levels: Sequence[float] = ()  # the intensities of the background, the foreground and the peak

    @property
    def form(self) -> InputForm:
        """The form of an input that could be read."""
        return InputForm.of(self.shape)


def inputs_in(listings: Sequence[Listing]) -> list[Input]:
    """Returns the files and DICOM series in these folders."""
    listings = [listing for listing in listings if listing.files]
    stamps = [{name: _stamp(listing.folder / name) for name in listing.files} for listing in listings]
    keys = [(f"{listing.folder}/", digest(stamp)) for listing, stamp in zip(listings, stamps, strict=True)]
    names = _cached(keys, listings, input_names, "Finding series")
    inputs = []
    for listing, stamp, (_, folder_stamp), found in zip(listings, stamps, keys, names, strict=True):
        for name in found:
            file = listing.folder / (name or min(set(listing.files) - set(found)))
            inputs.append(Input(file if name else listing.folder, file, stamp.get(name, folder_stamp)))
    return inputs


def facts_of(inputs: Sequence[Input]) -> list[Facts]:
    """Returns each input's facts, decoding only those that are new or have changed."""
    keys = [(str(item.path), item.stamp) for item in inputs]
    return [Facts(**fields) for fields in _cached(keys, inputs, _decode, "Reading")]


def _decode(item: Input) -> dict[str, Any]:
    try:
        content = read(item.path)
    except InputError as error:
        # A failure of the disk or the network may pass, so it is not remembered.
        return {"error": str(error), **({"passing": True} if getattr(error.__cause__, "errno", 0) else {})}
    sample, phantom = sample_hash(content), is_phantom(item.file)
    measured = {"fingerprint": pixels.fingerprint(content), "levels": pixels.levels(content)}
    if isinstance(content, Scan):
        facts = Facts(sample, content.voxels.shape, content.modality, content.patient_id, phantom)
        return asdict(facts) | measured | {"scanner": content.scanner}
    return asdict(Facts(sample, content.shape, phantom=phantom)) | measured


def _stamp(path: Path) -> str:
    try:
        status = path.stat()
    except OSError:
        return ""
    # Unpacking an archive restores mtime, and scans often share a size. ctime still tells.
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def _cached(
    keys: Sequence[tuple[str, str]], items: Sequence[T], compute: Callable[[T], Any], description: str
) -> list[Any]:
    """Returns `compute(item)` for each item, or the result stored under the same (path, stamp)."""
    cache = Cache("index", code=[readers, pixels, sys.modules[__name__]])
    file = cache.folder / "index.sqlite"
    # Processes that start on one dataset together wait for the first, and then find its results.
    with cache.lock(digest([path for path, _ in keys[:1]])):
        try:
            return _through_index(file, keys, items, compute, description)
        except sqlite3.OperationalError as error:
            raise UserError(f"{file}: {error}. Set PDLIGHTNING_CACHE to a local folder with room.") from None
        except sqlite3.DatabaseError:  # damaged, and only a cache
            file.unlink(missing_ok=True)
            return _through_index(file, keys, items, compute, description)


def _through_index(
    file: Path,
    keys: Sequence[tuple[str, str]],
    items: Sequence[T],
    compute: Callable[[T], Any],
    description: str,
) -> list[Any]:
    with closing(sqlite3.connect(file, timeout=120)) as index:
        index.execute("pragma synchronous = off")
        index.execute("create table if not exists known (path blob primary key, stamp text, result text)")
        rows = [(os.fsencode(path), stamp) for path, stamp in keys]
        with index:
            index.execute("begin")  # one transaction: otherwise each look-up locks the file anew
            query = "select result from known where path = ? and stamp = ?"
            stored = [index.execute(query, row).fetchone() for row in rows]
        results = [found and json.loads(found[0]) for found in stored]

        missing = [number for number, found in enumerate(stored) if not found]
        unwritten = []
        computed = map_in_threads(compute, [items[number] for number in missing], description)
        for number, result in zip(missing, computed, strict=True):
            results[number] = result
            if not (isinstance(result, dict) and result.pop("passing", False)):
                unwritten.append((*rows[number], json.dumps(result)))
            # Written as it goes, so that an interrupted scan is not lost.
            if len(unwritten) == _RESULTS_PER_WRITE or number == missing[-1]:
                with index:
                    index.executemany("replace into known values (?, ?, ?)", unwritten)
                unwritten.clear()
    return results
