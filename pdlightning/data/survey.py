"""From a dataset's folder to its entries: read, labelled, or marked with why they are left out."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from pdlightning.config.data import Data
from pdlightning.data import layouts
from pdlightning.data.classes import class_names, is_known
from pdlightning.data.entries import Entry
from pdlightning.data.index import facts_of, inputs_in
from pdlightning.data.sheet_labels import label_by_sheet
from pdlightning.data.sheets import SUFFIXES, NotALabelSheet, Row, Sheet, read_sheet
from pdlightning.inference.errors import UserError
from pdlightning.inference.readers.finding import DOCUMENT, Listing, walk
from pdlightning.phantoms.folder import MANIFEST

_FORMS = {2: "a flat image", 3: "a volume", 4: "a time series"}


@dataclass
class Survey:
    layout: str = "folders"
    sheet: Sheet | None = None
    entries: list[Entry] = field(default_factory=list)  # those that can be used
    skipped: dict[Path, str] = field(default_factory=dict)  # the others, each with its reason
    unmatched_rows: list[Row] = field(default_factory=list)


def survey(data: Data, time_series: bool | None = None) -> Survey:
    root = data.root
    if not root.is_dir():
        cause = "is a file: unpack it, or give its folder" if root.exists() else "doesn't exist"
        raise UserError(f"The dataset's folder {root} {cause}. Check data.root.")
    listings = list(walk(root))
    found = Survey()
    for listing in listings:
        found.skipped |= {listing.folder / name: reason for name, reason in listing.ignored.items()}
    found.skipped.pop(root / MANIFEST, None)
    found.sheet, sheet_error = (read_sheet(data.labels), None) if data.labels else _sheet_in(listings[0])
    if found.sheet:
        found.skipped.pop(found.sheet.file, None)
    if (root / "participants.tsv").exists() and any(root.glob("sub-*/")):
        found.layout = "bids"
        _keep_bids_scans(listings, root, found.skipped)

    entries = _read_entries(listings, data)
    _check_any_usable(entries, found, root)
    if found.sheet:
        found.unmatched_rows = label_by_sheet(entries, found.sheet, root)
    else:
        _label_without_sheet(_usable(entries), found.layout, root, sheet_error)
    _check_any_usable(entries, found, root)
    _keep_one_form(_usable(entries), time_series)

    found.entries = _usable(entries)
    found.skipped |= {entry.path: entry.problem for entry in entries if entry.problem}
    names = class_names((entry.label for entry in found.entries), keep_spelling=not found.sheet)
    for entry in found.entries:
        entry.label = names[entry.label]
    if not found.sheet:
        found.layout = layouts.name_folder_layout(found.entries)
    elif found.layout != "bids":
        found.layout = "ppmi" if layouts.is_ppmi_tree(found.entries) else "sheet"
    return found


def _usable(entries: list[Entry]) -> list[Entry]:
    return [entry for entry in entries if not entry.problem]


def _sheet_in(top: Listing) -> tuple[Sheet | None, UserError | None]:
    """The one label sheet in the root, or else what was wrong with a sheet that lies there."""
    names = [name for name, why in top.ignored.items() if why == DOCUMENT and name.lower().endswith(SUFFIXES)]
    sheets, error = [], None
    for name in ["participants.tsv"] if "participants.tsv" in names else names:
        try:
            sheets.append(read_sheet(top.folder / name))
        except NotALabelSheet as refusal:
            error = error or refusal
    if len(sheets) > 1:
        listed = ", ".join(sheet.file.name for sheet in sheets)
        raise UserError(f"{top.folder} holds several label sheets ({listed}). Choose one with data.labels.")
    return (sheets[0], None) if sheets else (None, error)


def _keep_bids_scans(listings: list[Listing], root: Path, skipped: dict[Path, str]) -> None:
    has_rest = any("_task-rest" in name for listing in listings for name in listing.files)
    for listing in listings:
        for name in list(listing.files):
            reason = layouts.why_outside_bids((listing.folder / name).relative_to(root).parts)
            if has_rest and "_task-" in name and "_task-rest" not in name:
                reason = reason or "it is task fMRI, and the dataset has resting-state series"
            if reason:
                listing.files.remove(name)
                skipped[listing.folder / name] = reason


def _read_entries(listings: list[Listing], data: Data) -> list[Entry]:
    inputs = inputs_in(listings)
    entries = []
    for item, facts in zip(inputs, facts_of(inputs), strict=True):
        entry = Entry(item.path, item.file.parts[len(data.root.parts) :], facts)
        layouts.read_names(entry, data.root, data.subject_pattern)
        entry.problem = facts.error or entry.problem
        entries.append(entry)
    return entries


def _check_any_usable(entries: list[Entry], found: Survey, root: Path) -> None:
    if _usable(entries):
        return
    problems = {entry.path: entry.problem for entry in entries} or found.skipped
    if not problems:
        raise UserError(f"{root} holds no images or scans. Check data.root.")
    reason, count = Counter(problems.values()).most_common(1)[0]
    example = next(path for path, problem in problems.items() if problem == reason)
    others = f" (and {count - 1} more like it)" if count > 1 else ""
    raise UserError(f"{root} holds no usable image or scan. {example}{others}: {reason}.")


def _label_without_sheet(
    entries: list[Entry], layout: str, root: Path, sheet_error: UserError | None
) -> None:
    layouts.label_by_folders(entries)
    labelled = _usable(entries)
    if any(is_known(entry.label) for entry in labelled):
        return
    # Here the folders are subjects or a mere container, and must not pass for classes.
    if (
        layout == "bids"
        or len({entry.label for entry in labelled}) < 2
        or all(entry.label in (entry.subject, entry.facts.patient_id) for entry in labelled)
        or layouts.is_ppmi_tree(labelled)
    ):
        raise sheet_error or UserError(
            f"{root} has neither class folders nor a label sheet. Sort the files into a folder per class, "
            "or name a sheet with data.labels (for PPMI, the collection's CSV)."
        )


def _keep_one_form(entries: list[Entry], time_series: bool | None) -> None:
    """A download may mix DaT-SPECT, fMRI and anatomical scans, and a cohort is one of these."""

    def form(entry: Entry) -> tuple[int, bool]:
        dimensions = len(entry.facts.shape)
        return dimensions, dimensions == 3 and entry.facts.modality not in ("NM", "PT", "")

    counts = Counter(map(form, entries))
    kept = max(counts, key=lambda key: (not key[1], (key[0] == 4) == time_series, counts[key], key))
    for entry in entries:
        dimensions, is_anatomical = form(entry)
        if is_anatomical and not kept[1]:
            entry.problem = f"it is a single {entry.facts.modality} volume, not DaT-SPECT or fMRI"
        elif dimensions != kept[0]:
            entry.problem = f"it is {_FORMS[dimensions]}, and each sample of this cohort is {_FORMS[kept[0]]}"
