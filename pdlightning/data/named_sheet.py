"""Finds the label sheet that `data.labels` names, by its path or by a stored run's reference."""

import os
from pathlib import Path

from pdlightning.cache import cache_folder
from pdlightning.config.data import is_sheet_reference, sheet_reference
from pdlightning.inference.errors import UserError
from pdlightning.storage import atomic_write


def find_sheet(sheet: Path, root: Path) -> Path:
    """Returns the sheet's path. A reference is looked for in the root, then among the paths used here."""
    notes = cache_folder("sheets")
    if not is_sheet_reference(sheet):
        with atomic_write(notes / sheet_reference(sheet), durable=False) as partial:
            partial.write_bytes(os.fsencode(sheet))
        return sheet
    note = notes / sheet.name
    if note.exists() and (used := Path(os.fsdecode(note.read_bytes()))).is_file():
        return used
    for file in root.rglob("*"):
        if sheet_reference(file, root) == sheet.name:
            return file
    raise UserError(
        f"The run's label sheet is not in {root}, and the store doesn't keep its path. "
        "Add data.labels=FILE to the command."
    )
