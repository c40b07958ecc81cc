"""From a file, a series folder or bytes to a scan or an image."""

import gzip
import hashlib
import io
import sys
import zipfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import IO, TYPE_CHECKING, NamedTuple, cast

import numpy as np
from PIL import Image

from ..errors import InputError
from ..sharing import shared
from .finding import DAMAGED, SERIES, dicom_headers, members_of, walk
from .formats import HEAD_BYTES, format_of, unknown_format
from .images import decode_image, pixels_of
from .limits import MAX_BYTES, MAX_FILES, check_limit
from .nifti import NO_ORIENTATION, read_nifti, read_pair
from .pairs import is_named_as_voxels, open_unpacked, pair_of
from .quiet import quiet_decoders
from .scan import Scan
from .traces import read_trace

if TYPE_CHECKING:
    from pydicom import Dataset

# A file, a folder that holds one DICOM series, or a file's bytes. A zip file stands for a series folder.
Source = Path | bytes


class Decoded(NamedTuple):
    """What a file holds. An image's grey levels and its colours both come from this one decoding."""

    content: Scan | np.ndarray  # an image or a tablet trace is grey uint8 [h, w]
    image: Image.Image | None = None  # an image file's own pixels

    def in_colour(self) -> Scan | np.ndarray:
        """Returns the content, with an image that is stored in colour as [h, w, 3]."""
        return self.content if self.image is None else pixels_of(self.image, colour=True)


def read(source: Source | str) -> Scan | np.ndarray:
    """Reads a scan, or an image or a tablet trace as grey uint8 [h, w]. The content decides, not the name."""
    return decode(source).content


@shared
def decode(source: Source | str) -> Decoded:
    """Decodes a file, a series or bytes. Raises InputError with the cause if that gives nothing usable."""
    try:
        with quiet_decoders():
            found = (
                _read_stream(io.BytesIO(source)) if isinstance(source, bytes) else _read_path(Path(source))
            )
            decoded = Decoded(pixels_of(found), found) if isinstance(found, Image.Image) else Decoded(found)
    except (InputError, MemoryError, ImportError):
        raise
    except Exception as error:  # Decoders answer a damaged file with errors of every type.
        if isinstance(error, OSError) and error.strerror:
            raise InputError(f"it can't be opened: {error.strerror.lower()}") from error
        detail = " ".join(str(error).split())[:160] or type(error).__name__
        raise InputError(f"{DAMAGED} ({detail})") from error
    values = decoded.content.voxels if isinstance(decoded.content, Scan) else decoded.content
    low, high = values.min(), values.max()
    if not np.isfinite([low, high]).all():
        raise InputError("it holds values that are infinite or not numbers")
    if low == high:
        raise InputError("it is blank: all its pixels have the same value")
    return decoded


def read_scan(source: Source | str) -> Scan:
    """Reads a DICOM or NIfTI volume or time series, in real-world values and one fixed orientation."""
    content = read(source)
    if not isinstance(content, Scan):
        raise InputError("it is a flat image, not a DICOM or NIfTI scan")
    print_notes(content, source)
    return content


def print_notes(scan: Scan, source: Source | str) -> None:
    """Says on standard error what was left out of a scan."""
    for note in scan.notes:
        print(f"{'A scan' if isinstance(source, bytes) else repr(str(source))}: {note}.", file=sys.stderr)


def sample_hash(content: Scan | np.ndarray) -> str:
    """Hashes the pixels, so that a file's format, number type and orientation don't matter."""
    values = content.voxels if isinstance(content, Scan) else content
    hasher = hashlib.sha256(str(values.shape).encode())
    if isinstance(content, Scan):
        for part in values:
            hasher.update(np.add(part, 0, dtype="<f4", order="C"))  # adding 0 turns -0 into 0
    else:
        hasher.update(values.tobytes())
    # With a letter first, a spreadsheet won't take it for a number.
    return "a" + hasher.hexdigest()[:15]


def _read_path(path: Path) -> Scan | Image.Image | np.ndarray:
    if path.is_dir():
        return _read_folder(path)
    if path.name.endswith(SERIES) and not path.exists():
        return _read_series_of(path.with_name(path.name.removesuffix(SERIES)))
    check_limit(path.stat().st_size, MAX_BYTES, "bytes")
    if not path.is_file():
        raise InputError("it is not a regular file")
    if pair := pair_of(path):
        return read_pair(pair)
    if is_named_as_voxels(path.name):
        with open_unpacked(path) as file:
            if not format_of(file.read(HEAD_BYTES)):  # some scanners name their DICOM files so
                raise InputError("it is half of a .hdr and .img pair, and no readable .hdr file is beside it")
    with path.open("rb") as file:
        return _read_stream(file)


def _read_folder(folder: Path) -> Scan:
    """Reads the folder's own SPECT, PET or fMRI series, or else the one below it."""
    from .dicom_kinds import Header, choose_series, group_series, is_functional

    headers: dict[Path, Header] = {}
    slices: dict[Path, Dataset | None] = {}
    for listing in walk(folder):
        headers |= dicom_headers((listing.folder / name for name in listing.files), slices)
        found = sum(is_functional(map(headers.__getitem__, paths)) for paths in group_series(headers))
        if found > 1 or (found and listing.folder == folder):
            break
    paths = choose_series(headers)
    # A file that can't be read may be the series' first or last, which nothing else would miss.
    folders = {path.parent for path in paths} if len(paths) > 1 else ()
    damaged = [path for path in headers if headers[path].problem == DAMAGED and path.parent in folders]
    return _read_files(damaged + paths, slices)


def _read_series_of(file: Path) -> Scan:
    from .dicom_kinds import group_series

    headers = dicom_headers(file.parent / name for name in next(walk(file.parent)).files)
    return _read_files(next((paths for paths in group_series(headers) if file in paths), [file]), {})


def _read_files(paths: list[Path], parsed: "Mapping[Path, Dataset | None]") -> Scan:
    from .dicom import read_dataset, read_series

    _check_series_size([path.stat().st_size for path in paths])
    return read_series(parsed.get(path) or read_dataset(io.BytesIO(path.read_bytes())) for path in paths)


def _read_zip(file: IO[bytes]) -> Scan:
    with zipfile.ZipFile(file) as archive:
        members = members_of(archive)
        _check_series_size([member.file_size for member in members])
        contents = (archive.read(member) for member in members)
        return _read_dicom(io.BytesIO(content) for content in contents if format_of(content) == "dicom")


def _check_series_size(sizes: list[int]) -> None:
    check_limit(len(sizes), MAX_FILES, "files")
    check_limit(sum(sizes), MAX_BYTES, "bytes")


def _read_dicom(files: Iterable[IO[bytes]]) -> Scan:
    from .dicom import read_dataset, read_series

    return read_series(map(read_dataset, files))


def _read_stream(file: IO[bytes], is_unpacked: bool = False) -> Scan | Image.Image | np.ndarray:
    head = file.read(HEAD_BYTES)
    file.seek(0)
    match format_of(head):
        case "nifti1":
            return read_nifti(file, version=1)
        case "nifti2":
            return read_nifti(file, version=2)
        case "pair1" | "pair2":
            raise InputError("it is half of a .hdr and .img pair, and its .img file is not beside it")
        case "analyze":
            raise InputError(NO_ORIENTATION)
        case _ if is_unpacked:
            raise InputError("it is compressed with gzip and is not NIfTI; unpack it")
        case "gzip":
            return _read_stream(cast(IO[bytes], gzip.GzipFile(fileobj=file)), is_unpacked=True)
        case "image":
            return decode_image(file)
        case "trace":
            return read_trace(file)
        case "dicom":
            return _read_dicom([file])
        case "zip":
            return _read_zip(file)
    raise unknown_format(head)
