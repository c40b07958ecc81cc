"""Finds a dataset's inputs and decodes each once. What was learnt is kept until the file changes."""

import json
import os
import sqlite3
import sys
import zlib
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Self, TypeVar

import numpy as np

from pdlightning.cache import Cache
from pdlightning.data import pixels
from pdlightning.inference import io as readers
from pdlightning.inference.census import head
from pdlightning.inference.errors import InputError, UserError
from pdlightning.inference.forms import InputForm
from pdlightning.inference.io import Decoded, Scan, decode, sample_hash
from pdlightning.inference.io.finding import Listing, inputs_of
from pdlightning.parallel import map_on_cores
from pdlightning.phantoms import is_phantom
from pdlightning.storage import digest

T = TypeVar("T")

_PASSING = "/passing"  # no file has this name
_FILE = "index.sqlite"
_RESULTS_PER_WRITE = 64


@dataclass(frozen=True, slots=True)
class Input:
    """A file or a DICOM series that has been found but not yet decoded."""

    path: Path  # a file, or what stands for a series: mostly its folder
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
    spacing: Sequence[float] = ()
    notes: Sequence[str] = ()  # what was left out of a scan
    why_no_head: str = ""  # for a time series

    @property
    def form(self) -> InputForm:
        """The form of an input that could be read."""
        return InputForm.of(self.shape)

    @property
    def header(self) -> str:
        """What preprocessing takes from a scan's header. The sample's hash leaves that out."""
        return f"{self.modality} {list(self.spacing)}" if self.spacing else ""

    @classmethod
    def of(cls, content: Scan | np.ndarray) -> Self:
        """Returns the facts of a decoded scan or image."""
        if not isinstance(content, Scan):
            return cls(sample_hash(content), content.shape)
        copied = ("modality", "patient_id", "scanner", "spacing", "notes")
        return cls(
            sample_hash(content), content.voxels.shape, **{key: getattr(content, key) for key in copied}
        )


# Is given each new input while it is decoded, perhaps in another process.
OnDecoded = Callable[[Path, Facts, Decoded], None]


def inputs_in(listings: Sequence[Listing]) -> list[Input]:
    """Returns the files and DICOM series in these folders."""
    listings = [listing for listing in listings if listing.files]
    stamps = [{name: _stamp(listing.folder / name) for name in listing.files} for listing in listings]
    keys = [
        (f"{listing.folder}/", digest(stamp, listing.has_subfolders))
        for listing, stamp in zip(listings, stamps, strict=True)
    ]
    contents = _cached(keys, listings, inputs_of, "Finding series")
    inputs = []
    for listing, stamp, (_, folder_stamp), found in zip(listings, stamps, keys, contents, strict=True):
        for name, files in found.items():
            # Any file of a folder may bear on a series in it.
            own = " ".join(stamp.get(file, folder_stamp) for file in files) if name in stamp else folder_stamp
            inputs.append(Input(listing.folder / name, listing.folder / files[0], own))
    return inputs


def facts_of(inputs: Sequence[Input], on_decoded: OnDecoded | None = None) -> list[Facts]:
    """Returns each input's facts, decoding only those that are new or have changed."""
    keys = [(str(item.path), item.stamp) for item in inputs]
    return [Facts(**fields) for fields in _cached(keys, inputs, partial(_decode, on_decoded), "Reading")]


def forget(path: Path) -> None:
    """Has an input decoded anew next time: on some disks a file's times don't show a change."""
    with suppress(sqlite3.Error), closing(sqlite3.connect(_cache().folder / _FILE)) as index, index:
        index.execute("delete from known where path = ?", [os.fsencode(path)])


def _cache() -> Cache:
    return Cache("index", code=[readers, head, pixels, sys.modules[__name__]])


def _decode(on_decoded: OnDecoded | None, item: Input) -> dict[str, Any]:
    try:
        decoded = decode(item.path)
    except InputError as error:
        # A failure of the disk or the network may pass, so it is not remembered.
        return {"error": str(error), **({_PASSING: True} if getattr(error.__cause__, "errno", 0) else {})}
    content = decoded.content
    facts = replace(Facts.of(content), phantom=is_phantom(item.file))
    if isinstance(content, Scan) and content.form is InputForm.TIME_SERIES:
        facts = replace(facts, why_no_head=head.why_no_head(content.voxels))
    if on_decoded:
        on_decoded(item.path, facts, decoded)
    return asdict(facts) | {"fingerprint": pixels.fingerprint(content), "levels": pixels.levels(content)}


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
    cache = _cache()
    file = cache.folder / _FILE
    # Processes that start on one dataset together wait for the first, and then find its results.
    with cache.lock(digest([path for path, _ in keys[:1]])):
        try:
            return _through_index(file, keys, items, compute, description)
        except (sqlite3.DatabaseError, UnicodeDecodeError):
            with suppress(OSError):
                file.unlink()  # damaged, and only a cache
        try:
            return _through_index(file, keys, items, compute, description)
        except sqlite3.DatabaseError as error:
            raise UserError(f"{file}: {error}. Set PDLIGHTNING_CACHE to a local folder with room.") from None


def _through_index(
    file: Path,
    keys: Sequence[tuple[str, str]],
    items: Sequence[T],
    compute: Callable[[T], Any],
    description: str,
) -> list[Any]:
    with closing(sqlite3.connect(file, timeout=120)) as index:
        index.execute("pragma synchronous = off")
        index.execute(
            "create table if not exists known (path blob primary key, stamp text, result text, crc)"
        )
        rows = [(os.fsencode(path), stamp) for path, stamp in keys]
        with index:
            index.execute("begin")  # one transaction: otherwise each look-up locks the file anew
            query = "select result, crc from known where path = ? and stamp = ?"
            stored = [index.execute(query, row).fetchone() for row in rows]
        stored = [found if found and _crc(str(found[0])) == found[1] else None for found in stored]
        results = [found and json.loads(found[0]) for found in stored]

        missing = [number for number, found in enumerate(stored) if not found]
        unwritten = []
        computed = map_on_cores(compute, [items[number] for number in missing], description)
        for number, result in zip(missing, computed, strict=True):
            results[number] = result
            if not (result.pop(_PASSING, False)):
                unwritten.append((*rows[number], text := json.dumps(result), _crc(text)))
            # Written as it goes, so that an interrupted scan is not lost.
            if len(unwritten) == _RESULTS_PER_WRITE or number == missing[-1]:
                with index:
                    index.executemany("replace into known values (?, ?, ?, ?)", unwritten)
                unwritten.clear()
    return results


def _crc(text: str) -> int:
    return zlib.crc32(text.encode())
