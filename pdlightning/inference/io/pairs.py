"""Finds the files of a volume that is stored as a header (.hdr) and its voxels (.img)."""

import gzip
import re
from contextlib import suppress
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import IO, cast

from .formats import HEAD_BYTES, PAIR_FORMATS, format_of

_NAME = re.compile(r"(.*)\.(hdr|img)(\.gz)?", re.I | re.S)


@dataclass(frozen=True)
class Pair:
    """The files of a NIfTI or Analyze pair."""

    format: str  # one of PAIR_FORMATS
    header: Path
    voxels: Path
    matrix: Path | None  # where SPM keeps an Analyze volume's orientation


def pair_of(path: Path) -> Pair | None:
    """Returns the pair that this file is one half of, if both halves are there."""
    if not (name := _NAME.fullmatch(path.name)):
        return None
    header, voxels, matrix = (
        path if name[2].lower() == suffix else _beside(path, name[1], suffix)
        for suffix in ("hdr", "img", "mat")
    )
    if header and voxels:
        with suppress(Exception), open_unpacked(header) as file:  # reading it alone gives the cause
            if (found := format_of(file.read(HEAD_BYTES))) in PAIR_FORMATS:
                return Pair(found, header, voxels, matrix)
    return None


def is_named_as_voxels(name: str) -> bool:
    """Returns whether a name ends in .img or .img.gz. Nothing in such a file says what it is."""
    return name.lower().endswith((".img", ".img.gz"))


def open_unpacked(path: Path) -> IO[bytes]:
    """Opens a file, through gzip if its name says so: raw voxels may start as any format does."""
    return cast(IO[bytes], gzip.open(path)) if path.suffix.lower() == ".gz" else path.open("rb")


def _beside(path: Path, stem: str, suffix: str) -> Path | None:
    spellings = product(("", ".gz", ".GZ"), (suffix, suffix.upper(), suffix.title()))
    return next(filter(Path.is_file, (path.with_name(f"{stem}.{end}{gz}") for gz, end in spellings)), None)
