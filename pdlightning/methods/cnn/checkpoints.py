"""The last checkpoint: copied in memory at each epoch's end, and written in the background."""

import threading
import time
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch.plugins import CheckpointIO
from lightning_utilities.core.apply_func import apply_to_collection

from pdlightning.inference.errors import UserError
from pdlightning.storage import atomic_write

FORMAT = 1
_PAUSE_FACTOR = 100  # after a write, this many times its length passes before the next

Checkpoint = dict[str, Any]


class BackgroundCheckpointIO(CheckpointIO):
    """Saves the last checkpoint in a thread. Ranks other than 0 have no file, and only load."""

    def __init__(
        self, resumed: Checkpoint | None, file: Path | None = None, longest_pause: float = 60
    ) -> None:
        self._resumed, self._file, self._longest_pause = resumed, file, longest_pause
        self._unwritten: Checkpoint | None = None
        self._writer: threading.Thread | None = None
        self._next_write = 0.0
        self._failure: UserError | None = None

    def load_checkpoint(
        self, path: Any, map_location: Any = None, weights_only: bool | None = None
    ) -> Checkpoint:
        """Returns the checkpoint that was given to resume from, whatever the path."""
        assert self._resumed is not None
        return self._resumed

    def remove_checkpoint(self, path: Any) -> None:
        """Does nothing, since only the last checkpoint is kept."""

    def save_checkpoint(self, checkpoint: Checkpoint, path: Any, storage_options: Any = None) -> None:
        """Copies the state that training changes, and starts a write if one is due.

        `storage_options` is the run's own state, which is stored with it.
        """
        if self._file is None:
            return
        if self._failure:
            raise self._failure
        changing = {key: checkpoint[key] for key in ("state_dict", "optimizer_states")}
        copies = apply_to_collection(changing, torch.Tensor, torch.clone)
        self._unwritten = checkpoint | copies | {"pdlightning": {"format": FORMAT, **storage_options}}
        if time.monotonic() >= self._next_write and not (self._writer and self._writer.is_alive()):
            self._writer = threading.Thread(target=self._write_in_background, args=(self._unwritten,))
            self._writer.start()

    def finish(self, write_last: bool = True) -> None:
        """Waits for the write in progress and, with `write_last`, writes any newer checkpoint."""
        if self._writer:
            self._writer.join()
        if write_last and self._unwritten is not None:
            self._write(self._unwritten)

    def _write_in_background(self, checkpoint: Checkpoint) -> None:
        try:
            self._write(checkpoint)
        except UserError as error:
            self._failure = error

    def _write(self, checkpoint: Checkpoint) -> None:
        assert self._file is not None
        started = time.monotonic()
        try:
            with atomic_write(self._file) as partial, partial.open("wb") as file:
                torch.save(checkpoint, file)
        except (OSError, RuntimeError) as error:  # torch wraps the OSError
            cause = error.__context__ if isinstance(error.__context__, OSError) else error
            raise UserError(
                f"The checkpoint could not be written to {self._file.parent} ({cause}). If the disk is full, "
                "free some space and resume: the last good checkpoint is kept."
            ) from None
        if self._unwritten is checkpoint:
            self._unwritten = None
        now = time.monotonic()
        self._next_write = now + min(self._longest_pause, _PAUSE_FACTOR * (now - started))


def read_checkpoint(file: Path) -> Checkpoint:
    """Loads a checkpoint's tensors and plain values, or raises UserError if it is damaged or too new."""
    try:
        checkpoint = torch.load(file, map_location="cpu", weights_only=True)
        version = checkpoint["pdlightning"]["format"]
    except Exception as error:  # zip, pickle and torch each have their own
        raise UserError(
            f"{file} is damaged, or is no pdlightning checkpoint ({type(error).__name__}). "
            "Restore it from a copy, or train a new run."
        ) from None
    if version > FORMAT:
        raise UserError(f"{file} was written by a newer pdlightning. Upgrade it.")
    return checkpoint
