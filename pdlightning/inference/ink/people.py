"""Which files of a folder or a zip file are one person's drawings."""

import io
import zipfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path, PurePath, PurePosixPath
from typing import TypeVar

from ..errors import InputError
from ..io import Source, find_inputs, traces
from ..io.finding import ARCHIVE, DRAWING_NAME, members_of, walk
from ..io.formats import HEAD_BYTES, format_of
from ..io.limits import MAX_BYTES, MAX_FILES, check_limit
from .drawing import KINDS

MAX_DRAWINGS = 40  # more files than this is a cohort, and one answer for it would mean nothing

T = TypeVar("T")


def people_in_folder(folder: Path) -> list[Path]:
    """Returns a path for each person below a folder: their own folder, a zip file or a loose file."""
    files = [path.relative_to(folder) for path in [*find_inputs(folder), *zip_files_in(folder)]]
    return sorted(folder / person for person in _by_person(files))


def zip_files_in(folder: Path) -> list[Path]:
    """Returns the zip files below a folder that `find_inputs` passes over."""
    return [
        listing.folder / name
        for listing in walk(folder)
        for name, reason in listing.ignored.items()
        if reason == ARCHIVE and name.lower().endswith(".zip")
    ]


def people_in_zip(source: Source) -> dict[str, Source]:
    """Splits a zip file of several people into one for each. Anything else stays whole, under the name ""."""
    with _as_archive(source) as archive:
        members = _members(archive) if archive else {}
        people = _by_person(members)
        if not archive or len(people) < 2:
            return {"": source}
        parts: dict[str, Source] = {}
        for person, names in sorted(people.items()):
            with zipfile.ZipFile(part := io.BytesIO(), "w") as own:
                for name in names:
                    own.writestr(name.as_posix(), archive.read(members[name]))
            parts[person.as_posix()] = part.getvalue()
        return parts


def _by_person(files: Iterable[PurePath]) -> dict[PurePath, list[PurePath]]:
    """Groups files by their folder, or by the one above spiral/ and wave/.

    In doubt a file stands alone, since one answer for two people is wrong for both.
    """
    folders = defaultdict(list)
    for file in files:
        folder = next(one for one in file.parents if one.name.lower().removesuffix("s") not in KINDS)
        folders[folder].append(file)
    above_people = {parent for folder in folders for parent in folder.parents}
    people: dict[PurePath, list[PurePath]] = {}
    for folder, own in folders.items():
        is_shared = folder in above_people or _are_several_people(own)
        people |= {file: [file] for file in own} if is_shared else {folder: own}
    return people


def _are_several_people(files: list[PurePath]) -> bool:
    """Goes by Kaggle's codes. A zip file holds a person of its own, and so does each tablet trace."""
    codes = {(int(code[1]), code[2].upper()) for file in files if (code := DRAWING_NAME.match(file.name))}
    suffixes = [file.suffix.lower() for file in files]
    return len(codes) > 1 or ".zip" in suffixes or sum(suffix in traces.SUFFIXES for suffix in suffixes) > 1


def preprocess_each(source: Source, preprocess: Callable[[Source], list[T]]) -> list[T]:
    """Preprocesses each file of a person's folder or zip file, or a single file, and joins the results.

    One bad file refuses the whole person, so that no vote goes missing unseen.
    """
    preprocessed = []
    for name, file in _files_of(source):
        try:
            preprocessed += preprocess(file)
        except InputError as error:
            raise InputError(f"{name}: {error}" if name else str(error)) from error
    return preprocessed


def _files_of(source: Source) -> list[tuple[str, Source]]:
    """Returns each file with the name that an error should give it. A single file needs none."""
    if isinstance(source, Path) and source.is_dir():
        paths = find_inputs(source)
        _check_count(len(paths))
        return [(str(path.relative_to(source)), path) for path in paths]
    with _as_archive(source) as archive:
        if not archive:
            return [("", source)]
        members = _members(archive)
        _check_count(len(members))
        return [(str(name), archive.read(member)) for name, member in sorted(members.items())]


@contextmanager
def _as_archive(source: Source) -> Iterator[zipfile.ZipFile | None]:
    """Opens a zip file, and gives None for anything else. Damage, even if found later, raises InputError."""
    try:
        if isinstance(source, Path) and not source.is_file():
            yield None  # reading it gives the cause
            return
        with io.BytesIO(source) if isinstance(source, bytes) else source.open("rb") as file:
            yield zipfile.ZipFile(file) if format_of(file.read(HEAD_BYTES)) == "zip" else None
    except InputError:
        raise
    except Exception as error:  # zipfile and its decompressors each have their own
        raise InputError(f"it can't be opened ({error})") from error


def _members(archive: zipfile.ZipFile) -> dict[PurePath, zipfile.ZipInfo]:
    check_limit(len(archive.infolist()), MAX_FILES, "files")
    members = members_of(archive)
    check_limit(sum(member.file_size for member in members), MAX_BYTES, "bytes")
    return {PurePosixPath(member.filename.replace("\\", "/")): member for member in members}


def _check_count(count: int) -> None:
    if not count:
        raise InputError("it holds no drawings")
    if count > MAX_DRAWINGS:
        raise InputError(
            f"it holds {count} files, and the limit for one person is {MAX_DRAWINGS}; "
            "give each person a folder of their own"
        )
