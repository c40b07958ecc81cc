"""The last checkpoint: copied in memory at each epoch's end, and written in the background."""

import copy
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch.plugins import TorchCheckpointIO

from pdlightning.config.protocol import ProtocolConfig
from pdlightning.inference.errors import UserError
from pdlightning.methods.cnn.module import cosine_rate
from pdlightning.methods.cnn.snapshots import restore, snapshot
from pdlightning.storage import atomic_write
from pdlightning.tracking.causes import FinalError

FORMAT = 2
_PAUSE_FACTOR = 100  # after a write, this many times its length passes before the next

Checkpoint = dict[str, Any]


class BackgroundCheckpointIO(TorchCheckpointIO):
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
        return restore(self._resumed)

    def save_checkpoint(self, checkpoint: Checkpoint, path: Any, storage_options: Any = None) -> None:
        """Copies the state that training changes, and starts a write if one is due.

        `storage_options` is the run's own state, which is stored with it. A checkpoint without it is the
        user's, such as ModelCheckpoint's, and goes to its path as usual.
        """
        if storage_options is None:
            return super().save_checkpoint(checkpoint, path)
        if self._file is None:
            return
        if self._failure:
            raise self._failure
        state = snapshot(_with_plain_hyperparameters(checkpoint))
        self._unwritten = state | {"pdlightning": {"format": FORMAT, **storage_options}}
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
                torch.save(_sharing_equal_weights(checkpoint), file)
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


def _sharing_equal_weights(checkpoint: Checkpoint) -> Checkpoint:
    """Lets the last weights refer to the best ones where they are equal, so the file holds those once."""
    best, last = checkpoint["pdlightning"]["best_weights"], copy.copy(checkpoint["state_dict"])
    for name, value in last.items():
        twin = best.get(name)
        if isinstance(value, torch.Tensor) and isinstance(twin, torch.Tensor):
            is_alike = (value.dtype, value.device) == (twin.dtype, twin.device)
            last[name] = twin if is_alike and torch.equal(value, twin) else value
    return checkpoint | {"state_dict": last}


def _with_plain_hyperparameters(checkpoint: Checkpoint) -> Checkpoint:
    """Drops the others, which a resume doesn't need. The DataModule among them would hold patients' paths."""
    plain = {}
    for name, value in checkpoint.get("hyper_parameters", {}).items():
        with suppress(UserError):
            plain[name] = snapshot(str(value) if isinstance(value, Path) else value)
    kept = {key: value for key, value in checkpoint.items() if key != "hparams_type"}
    return kept | {"hyper_parameters": plain}


def read_checkpoint(file: Path, protocol: ProtocolConfig) -> Checkpoint:
    """Loads a checkpoint's tensors and plain values, or raises UserError if it is damaged or too new."""
    try:
        checkpoint = torch.load(file, map_location="cpu", weights_only=True)
        version = checkpoint["pdlightning"]["format"]
    except Exception as error:  # zip, pickle and torch each have their own
        raise FinalError(
            f"{file} is damaged, or is no pdlightning checkpoint ({type(error).__name__}). "
            "Restore it from a copy, or train a new run."
        ) from None
    if version > FORMAT:
        raise UserError(f"{file} was written by a newer pdlightning. Upgrade it.")
    if version == 1:
        _upgrade(checkpoint, protocol)
    return checkpoint


def _upgrade(checkpoint: Checkpoint, protocol: ProtocolConfig) -> None:
    """Format 1 has no scheduler, and its optimiser has the rate of the finished epoch, not of the next."""
    checkpoint["pdlightning"] |= {"stopped": False, "callback_metrics": {}}
    if protocol.schedule != "constant":
        epoch = len(checkpoint["pdlightning"]["history"])
        checkpoint["lr_schedulers"] = [{"last_epoch": epoch}]
        rate = cosine_rate(protocol.lr, protocol.min_lr, protocol.restart_epochs, epoch)
        checkpoint["optimizer_states"][0]["param_groups"][0].update(lr=rate, initial_lr=protocol.lr)
