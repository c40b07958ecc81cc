"""What a run has logged and the store doesn't have yet. It is on disk, so a kill loses none of it."""

import json
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from pdlightning.inference.errors import UserError
from pdlightning.storage import atomic_write, digest, make_private

FORMAT = 2

Message = dict[str, Any]


class OutboxInUseError(UserError):
    """Another process works on the run in this folder."""


class DamagedOutboxError(UserError):
    """An outbox doesn't say whose it is."""


class Outbox:
    """Numbered messages, the files that they refer to, the newest checkpoint, and what the store refused.

    Its name is the run's id. Where several processes may write to one run, each adds a dot and a suffix.
    """

    def __init__(self, work_folder: Path, name: str) -> None:
        self.run_id, self.is_shared = name.partition(".")[0], "." in name
        self.folder = work_folder / name
        self.metadata_file = self.folder / "outbox.json"
        self.checkpoint = self.folder / "checkpoints" / "last.ckpt"
        self.checkpoint_refusal = self.folder / "refused" / f"{0:09}.json"
        self.hold = self.folder / "hold"  # while this file exists, nothing is sent
        self.links = self.folder / "links"  # to files elsewhere, which are sent only if the process dies
        self.lock = FileLock(self.folder / "lock", thread_local=False)
        self._count = 0

    def acquire(self) -> None:
        """Takes `lock`, which the caller releases."""
        make_private(self.folder.parent)  # it holds figures of scans, and the data's path
        try:
            self.lock.acquire(blocking=False)
        except Timeout:
            message = f"Run {self.run_id} is running in this folder. Stop that process first."
            raise OutboxInUseError(message) from None

    def open(self, store_label: str, owner: str) -> None:
        """Records whose the outbox is. New messages follow those that it holds."""
        self._count = max((int(path.stem) for path in self.messages() + self.refused()), default=0)
        self._write(self.metadata_file, {"format": FORMAT, "store": store_label, "owner": owner})

    def reset(self, store_label: str, owner: str) -> None:
        """Empties the outbox for a new owner of the run."""
        self.clear("messages", "parcels", "checkpoints", "refused")
        self.hold.unlink(missing_ok=True)
        self.open(store_label, owner)

    def clear(self, *parts: str) -> None:
        """Deletes these folders of the outbox."""
        for name in parts:
            shutil.rmtree(self.folder / name, ignore_errors=True)

    def exists(self) -> bool:
        """Returns whether a process has left an outbox here."""
        return self.metadata_file.exists() or bool(self.messages() or self.refused())

    def metadata(self) -> dict[str, Any]:
        """Returns the outbox's `store` and `owner`, or nothing where they aren't recorded."""
        if not self.metadata_file.exists():
            return {}
        match _read(self.metadata_file):
            case {"format": int(version)} if version > FORMAT:
                raise UserError(f"{self.folder} was written by a newer pdlightning. Upgrade it.")
            case {"store": str(), "owner": str()} as record:
                return dict(record)
        raise DamagedOutboxError(
            f"{self.metadata_file} is damaged, so it is unknown which attempt wrote the results there. "
            "If nobody has resumed the run since, delete that one file and run `pdlightning sync`. "
            "Otherwise delete its folder."
        )

    def put(self, message_type: str, **content: Any) -> None:
        """Adds a message."""
        self._count += 1
        self._write(self.folder / "messages" / f"{self._count:09}.json", {"kind": message_type, **content})

    def messages(self) -> list[Path]:
        """Returns the files of the messages that wait to be sent, oldest first."""
        return sorted((self.folder / "messages").glob("[0-9]*.json"))

    def read(self, message: Path) -> Message:
        """Returns a message. One that can't be read is of the kind `damaged`, unless its files say it all."""
        content, files = _read(message), self.attachments(message)
        if isinstance(content, dict) and "kind" in content:
            return content
        return {"kind": "files" if files.is_dir() and not (files / "MLmodel").exists() else "damaged"}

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

    def set_aside(self, message: Path, rest: Message) -> None:
        """Keeps what the store refused of a message, with its files, out of the way of later ones."""
        kept = self.folder / "refused" / message.name
        self._write(kept, rest)
        if message != kept:
            message.unlink()

    def refused(self) -> list[Path]:
        """Returns the files of the messages that were set aside, oldest first."""
        return sorted((self.folder / "refused").glob("[0-9]*.json"))

    def requeue_refused(self) -> None:
        """Puts the refused messages back in their places among those that wait."""
        (self.folder / "messages").mkdir(exist_ok=True)
        for message in self.refused():
            message.replace(self.folder / "messages" / message.name)

    def forget_refused_file(self, artifact_path: str) -> None:
        """Deletes the refused versions of a file, which must never replace a later one."""
        for message in self.refused():
            files = self.attachments(message)
            if self.read(message)["kind"] == "files" and (files / artifact_path).is_file():
                (files / artifact_path).unlink()
                if not files_in(files):
                    self.mark_delivered(message)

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


def files_in(folder: Path) -> list[str]:
    """Returns the paths of a folder's files, relative to it."""
    return sorted(file.relative_to(folder).as_posix() for file in folder.rglob("*") if file.is_file())


def _read(file: Path) -> Any:
    with suppress(ValueError):
        return json.loads(file.read_bytes())
    return None
