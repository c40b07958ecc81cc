"""Tells a file's format by its first bytes."""

import re

from ..errors import InputError
from .traces import COLUMNS, is_trace

HEAD_BYTES = 352
PAIR_FORMATS = ("pair1", "pair2", "analyze")  # of a .hdr file

_STARTS = {
    "image": (b"\x89PNG", b"\xff\xd8\xff", b"II*\0", b"MM\0*", b"II+\0", b"MM\0+", b"BM", b"GIF8", b"RIFF"),
    "gzip": (b"\x1f\x8b",),
    "zip": (b"PK\x03\x04", b"PK\x05\x06"),
    "dicom": (b"\x08\0\x00\0", b"\x08\0\x05\0", b"\x08\0\x08\0", b"\x02\0\x00\0"),  # without a preamble
}


def format_of(head: bytes) -> str | None:
    """Returns `dicom`, `nifti1`, `nifti2`, `image`, `trace`, `gzip`, `zip`, one of PAIR_FORMATS, or None."""
    if head[128:132] == b"DICM":  # first, because a preamble may be a TIFF header
        return "dicom"
    if head[344:348] == b"n+1\0":
        return "nifti1"
    if head[4:8] == b"n+2\0":
        return "nifti2"
    if head[344:348] == b"ni1\0":
        return "pair1"
    if head[4:8] == b"ni2\0":
        return "pair2"
    if len(head) >= 348 and 348 in (int.from_bytes(head[:4], "little"), int.from_bytes(head[:4], "big")):
        return "analyze"
    found = next((name for name, starts in _STARTS.items() if head.startswith(starts)), None)
    return found or ("trace" if is_trace(head) else None)


def unknown_format(head: bytes) -> InputError:
    """Returns the error for a file that can't be read, saying what it is if its start tells."""
    if not head:
        return InputError("it is empty")
    if head.startswith(b"version https://git-lfs"):
        return InputError("it is a Git LFS pointer, not the data; run `git lfs pull` in its clone")
    if head[4:8] == b"ftyp":
        return InputError("it is a HEIC or AVIF photo, or a video; export it as JPEG or PNG")
    if head.startswith(b"%PDF"):
        return InputError("it is a PDF; export its page as PNG")
    if re.search(rb"\d[;,\t] ?-?\d", head) and b"\0" not in head:
        return InputError(f"it is a table, but no tablet trace, which has seven numbers a line: {COLUMNS}")
    return InputError(
        "it is not an image (PNG, JPEG, TIFF, BMP, GIF, WebP), tablet trace, DICOM or NIfTI file"
    )
