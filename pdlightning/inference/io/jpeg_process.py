"""Decodes JPEG-compressed DICOM in a helper process, which runs this file as its script.

GDCM aborts its process on some damaged streams. Here that costs one file, not a run or a server.
"""

import atexit
import io
import json
import os
import subprocess
import sys
from collections import defaultdict
from contextlib import suppress
from typing import IO

import numpy as np
from pydicom import Dataset, uid
from pydicom.pixels import as_pixel_options, get_decoder

# By process id, so that a forked child doesn't talk through its parent's pipes.
_idle: dict[int, list[subprocess.Popen[bytes]]] = defaultdict(list)


def decode_jpeg(dataset: Dataset) -> np.ndarray:
    """Returns a dataset's pixels from an idle or new helper process, or raises ValueError if it fails."""
    options = as_pixel_options(dataset)
    options.pop("extended_offsets", None)  # an optional index into the frames
    helper = _helper()
    assert helper.stdin and helper.stdout
    try:
        _send(helper.stdin, json.dumps([dataset.file_meta.TransferSyntaxUID, options]).encode())
        _send(helper.stdin, dataset.PixelData)
        reply = _receive(helper.stdout)
    except BaseException as error:
        _end(helper)
        if isinstance(error, EOFError | BrokenPipeError):
            raise ValueError("its compressed pixels can't be decoded") from None
        raise
    _idle[os.getpid()].append(helper)
    return np.load(io.BytesIO(reply))


def _helper() -> subprocess.Popen[bytes]:
    with suppress(IndexError):
        while (helper := _idle[os.getpid()].pop()).poll() is not None:
            _end(helper)
        return helper
    pipe = subprocess.PIPE
    return subprocess.Popen(
        [sys.executable, "-P", __file__], stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL
    )


def _end(helper: subprocess.Popen[bytes]) -> None:
    with suppress(BrokenPipeError), helper:
        helper.kill()


@atexit.register
def _end_idle_helpers() -> None:
    for helper in _idle.pop(os.getpid(), []):
        _end(helper)


def _send(pipe: IO[bytes], message: bytes) -> None:
    pipe.write(len(message).to_bytes(8))
    pipe.write(message)
    pipe.flush()


def _receive(pipe: IO[bytes]) -> bytes:
    if not (size := pipe.read(8)):
        raise EOFError
    return pipe.read(int.from_bytes(size))


def _serve() -> None:
    """Decodes requests from standard input until the pipe closes or a file fails."""
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever a decoder prints must not get into the replies
    while True:
        syntax, options = json.loads(_receive(sys.stdin.buffer))
        pixels, _ = get_decoder(uid.UID(syntax)).as_array(_receive(sys.stdin.buffer), **options)
        reply = io.BytesIO()
        np.save(reply, pixels)
        _send(replies, reply.getvalue())


if __name__ == "__main__":
    _serve()
