"""What a run has logged and the store doesn't have yet. It is on disk, so a kill loses none of it."""

import json
import shutil
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from pdlightning.inference.errors import UserError
from pdlightning.storage import atomic_write, digest

FORMAT = 1

Message = dict[str, Any]


class OutboxInUseError(UserError):
    """Another process works on the run in this folder."""


class Outbox:
    """Numbered messages, the files that they refer to, and the newest checkpoint."""

    def __init__(self, work_folder: Path, run_id: str) -> None:
        self.run_id = run_id
        self.folder = work_folder / run_id
        self.checkpoint = self.folder / "checkpoints" / "last.ckpt"
        self.lock = FileLock(self.folder / "lock", thread_local=False)
        self._count = 0

    def acquire(self) -> None:
        """Takes `lock`, which the caller releases."""
        try:
            self.lock.acquire(blocking=False)
        except Timeout:
            message = f"Run {self.run_id} is running in this folder. Stop that process first."
            raise OutboxInUseError(message) from None

    def reset(self, store_label: str, owner: str) -> None:
        """Empties the outbox for a new owner of the run."""
        for name in ("messages", "parcels", "checkpoints"):
            shutil.rmtree(self.folder / name, ignore_errors=True)
        self._count = 0
        self._write(self.folder / "outbox.json", {"format": FORMAT, "store": store_label, "owner": owner})

    def metadata(self) -> dict[str, Any]:
        """Returns the outbox's `store` and `owner`, or nothing where there is no outbox."""
        file = self.folder / "outbox.json"
        record = json.loads(file.read_bytes()) if file.exists() else {}
        if record.get("format", FORMAT) > FORMAT:
            raise UserError(f"{self.folder} was written by a newer pdlightning. Upgrade it.")
        return record

    def put(self, message_type: str, **content: Any) -> None:
        """Adds a message."""
        self._count += 1
        self._write(self.folder / "messages" / f"{self._count:09}.json", {"kind": message_type, **content})

    def messages(self) -> list[Path]:
        """Returns the files of the undelivered messages, oldest first."""
        return sorted((self.folder / "messages").glob("[0-9]*.json"))

    def new_attachments(self) -> Path:
        """Returns an empty folder for the files of the next message."""
        folder = self.folder / "parcels" / str(self._count + 1)
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        return folder

    def attachments(self, message: Path) -> Path:
        """Returns the folder with a message's files."""
        return self.folder / "parcels" / str(int(message.stem))

    def mark_delivered(self, message: Path) -> None:
        """Deletes a message and its files."""
        message.unlink()
        shutil.rmtree(self.attachments(message), ignore_errors=True)

    def uploaded_checkpoint(self, owner: str) -> Path:
        """Returns where an owner's last checkpoint waits for a resume, once the store has it too."""
        return self.folder / f"uploaded-{digest(owner)}.ckpt"

    def remove(self) -> None:
        """Deletes the outbox."""
        shutil.rmtree(self.folder, ignore_errors=True)

    @staticmethod
    def _write(file: Path, content: Message) -> None:
        with atomic_write(file) as partial:
            partial.write_text(json.dumps(content), encoding="utf-8")
