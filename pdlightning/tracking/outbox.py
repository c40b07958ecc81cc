"""What a run has logged and the store doesn't have yet. It is on disk, so a kill loses none of it."""

import json
import shutil
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from pdlightning.inference.errors import UserError
from pdlightning.storage import atomic_write

FORMAT = 1

Message = dict[str, Any]


class Outbox:
    """Numbered messages, the files that they refer to, and the newest checkpoint."""

    def __init__(self, work_folder: Path, run_id: str) -> None:
        self.run_id = run_id
        self.folder = work_folder / run_id
        self.checkpoint = self.folder / "checkpoints" / "last.ckpt"
        self._lock = FileLock(self.folder / "lock", thread_local=False)
        self._count = 0

    def acquire(self) -> bool:
        """False while another process works on the run in this folder."""
        try:
            self._lock.acquire(blocking=False)
        except Timeout:
            return False
        self._count = max((int(path.stem) for path in self.messages()), default=0)
        return True

    def release(self) -> None:
        self._lock.release()

    def address(self, store_label: str, owner: str) -> None:
        self._write(self.folder / "outbox.json", {"format": FORMAT, "store": store_label, "owner": owner})

    def addressee(self) -> dict[str, Any]:
        """Empty where there is no outbox."""
        file = self.folder / "outbox.json"
        record = json.loads(file.read_bytes()) if file.exists() else {}
        if record.get("format", FORMAT) > FORMAT:
            raise UserError(f"{self.folder} was written by a newer pdlightning. Upgrade it.")
        return record

    def put(self, kind: str, **content: Any) -> None:
        self._count += 1
        self._write(self.folder / "messages" / f"{self._count:09}.json", {"kind": kind, **content})

    def messages(self) -> list[Path]:
        return sorted((self.folder / "messages").glob("[0-9]*.json"))

    def new_parcel(self) -> Path:
        """An empty folder for the files of the next message."""
        parcel = self.folder / "parcels" / str(self._count + 1)
        shutil.rmtree(parcel, ignore_errors=True)
        parcel.mkdir(parents=True)
        return parcel

    def parcel_of(self, message: Path) -> Path:
        return self.folder / "parcels" / str(int(message.stem))

    def mark_delivered(self, message: Path) -> None:
        message.unlink()
        shutil.rmtree(self.parcel_of(message), ignore_errors=True)

    def empty(self) -> None:
        for name in ("messages", "parcels", "checkpoints"):
            shutil.rmtree(self.folder / name, ignore_errors=True)

    def remove(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)

    @staticmethod
    def _write(file: Path, content: Message) -> None:
        with atomic_write(file) as partial:
            partial.write_text(json.dumps(content), encoding="utf-8")
