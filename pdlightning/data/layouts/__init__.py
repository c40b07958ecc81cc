"""The layouts of datasets. Each says where labels, subjects and sides come from."""

import re
from collections.abc import Sequence
from pathlib import Path

from pdlightning.console import printable
from pdlightning.data.entries import Entry
from pdlightning.data.layouts.base import Layout, read_side_and_kind
from pdlightning.data.layouts.bids import Bids
from pdlightning.data.layouts.drawings import POOLED_SUBJECT, Drawings
from pdlightning.data.layouts.folders import Folders
from pdlightning.data.layouts.large import Large
from pdlightning.data.layouts.one_source import Files, PatientId, SubjectColumn, SubjectFolders, SubjectNames
from pdlightning.data.layouts.ppmi import Ppmi
from pdlightning.data.layouts.several import Several
from pdlightning.data.layouts.sheet import Listed
from pdlightning.data.layouts.small import Small
from pdlightning.data.layouts.tablet import Tablet
from pdlightning.inference.errors import UserError

__all__ = [
    "BIDS",
    "LAYOUTS",
    "POOLED_SUBJECT",
    "PPMI",
    "SOURCES",
    "Layout",
    "apply_layout",
    "evident_layout",
    "read_path",
]

BIDS, DRAWINGS, PPMI, TABLET, SOURCES = Bids(), Drawings(), Ppmi(), Tablet(), Several()
# In the order in which they are tried.
LAYOUTS = {
    layout.name: layout
    for layout in (
        *(BIDS, DRAWINGS, PPMI, TABLET, Small(), Large(), Folders(), Listed()),
        *(SubjectFolders(), SubjectNames(), SubjectColumn(), PatientId(), Files(), SOURCES),
    )
}


def read_path(entry: Entry, root: Path, subject_pattern: str | None) -> None:
    """Fills in what the path alone says: side, kind, and an ID whose form leaves no doubt."""
    read_side_and_kind(entry, root)
    entry.kind = TABLET.kind(entry) or DRAWINGS.kind(entry) or entry.kind
    if subject_pattern is None:
        entry.subject = DRAWINGS.subject(entry) or BIDS.subject(entry) or PPMI.subject(entry)
        return
    found = re.search(subject_pattern, "/".join(entry.parts))
    entry.subject = (found and found.groupdict().get("subject", found[min(found.re.groups, 1)])) or ""
    if not entry.subject:
        entry.problem = "data.subject_pattern doesn't match its path"


def evident_layout(entries: Sequence[Entry]) -> Layout | None:
    """Returns the layout whose IDs have a form that leaves no doubt, if the entries have one."""
    return next((layout for layout in (DRAWINGS, PPMI, TABLET) if layout.fits(entries)), None)


def apply_layout(entries: Sequence[Entry], named: Layout | None, has_sheet: bool) -> Layout:
    """Returns the named layout, or else the first that labelled entries fit, and fills in its IDs."""
    labels = ("either", "sheet" if has_sheet else "folders")
    layout = named or next(one for one in LAYOUTS.values() if one.labels in labels and one.fits(entries))
    for entry in entries:
        entry.subject = entry.subject or layout.subject(entry)
    if layout.is_published and not any(entry.subject for entry in entries):
        raise UserError(
            f"data.layout={layout.name} finds no subject in paths such as "
            f"{printable('/'.join(entries[0].parts))}. Choose another, or data.layout=auto."
        )
    return layout
