"""The files that a command's PATH arguments stand for, and its pictures of them."""

from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

from pdlightning.console import counted, notice
from pdlightning.inference.errors import UserError
from pdlightning.inference.io.finding import find_inputs, walk


def list_inputs(path: Path, find: Callable[[Path], list[Path]] = find_inputs) -> list[Path]:
    """Returns the file itself or the inputs found in a folder, and says what was passed over."""
    if not path.is_dir():
        return [path]
    found = find(path)
    ignored = {each.folder / name: reason for each in walk(path) for name, reason in each.ignored.items()}
    for used in found:  # such as a zip of one person's drawings
        ignored.pop(used, None)
    for reason, count in Counter(ignored.values()).items():
        notice(f"Passed over {counted(count, 'file')} in {path}: {reason}.")
    if not found:
        raise UserError(f"{path} holds no images or scans.")
    return found


def picture_paths(inputs: Sequence[Path], folder: Path) -> list[Path]:
    """Returns each input's picture file. The row number keeps apart files of the same name."""
    return [folder / f"{row:04}_{path.stem[:200]}.png" for row, path in enumerate(inputs, 1)]
