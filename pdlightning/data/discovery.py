"""From a dataset's folder to its entries: read, labelled, or marked with why they are left out."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from pathlib import Path

from pdlightning.config.data import DataConfig
from pdlightning.console import printable
from pdlightning.data.class_folders import folders_of_people, label_by_folders
from pdlightning.data.classes import class_names, is_known
from pdlightning.data.entries import Entry
from pdlightning.data.index import OnDecoded, facts_of, inputs_in
from pdlightning.data.layouts import (
    BIDS,
    LAYOUTS,
    PPMI,
    SOURCES,
    Layout,
    apply_layout,
    evident_layout,
    read_path,
)
from pdlightning.data.layouts.bids import further_parts, outside_bids
from pdlightning.data.named_sheet import find_sheet
from pdlightning.data.sheet_labels import label_by_sheet
from pdlightning.data.sheets import SUFFIXES, NotALabelSheet, Sheet, SheetRow, read_sheet
from pdlightning.data.sources import find_sources, folders_in
from pdlightning.inference.errors import UserError
from pdlightning.inference.forms import InputForm
from pdlightning.inference.io.finding import DOCUMENT, Listing, walk
from pdlightning.inference.io.scan import DAT_MODALITIES
from pdlightning.phantoms.folder import MANIFEST

_UNDECODED_BYTE = re.compile("[\udc80-\udcff]")


@dataclass
class Discovery:
    """What a dataset's folder holds: its layout, its label sheet, and its usable and skipped files."""

    layout: Layout = LAYOUTS["folders"]
    named: Layout | None = None  # by data.layout, or by the top folder
    sheet: Sheet | None = None
    entries: list[Entry] = field(default_factory=list)  # those that can be used
    skipped: dict[Path, str] = field(default_factory=dict)  # the others, each with its reason
    unmatched_rows: list[SheetRow] = field(default_factory=list)
    sources: dict[str, "Discovery"] = field(default_factory=dict)  # where the root holds several datasets
    # The entries whose subjects are read together, with their layout.
    groups: list[tuple[Layout, list[Entry]]] = field(default_factory=list)


def discover(
    data: DataConfig,
    forms: Collection[InputForm],
    is_stored: Callable[[Entry], bool] | None = None,
    on_decoded: OnDecoded | None = None,
) -> Discovery:
    """Finds, reads and labels a dataset's files. Where it mixes forms of input, `forms` is preferred.

    `is_stored` tells the samples of a stored run. It keeps them, even where a new run would leave them out.
    """
    root = data.root
    if not root.is_dir():
        cause = "is a file: unpack it, or give its folder" if root.exists() else "doesn't exist"
        raise UserError(f"The dataset's folder {root} {cause}. Check data.root.")
    listings = list(walk(root))
    found = Discovery()
    for listing in listings:
        found.skipped |= {listing.folder / name: reason for name, reason in listing.ignored.items()}
        found.skipped.pop(listing.folder / MANIFEST, None)
    if sources := _sources_in(listings, data):
        entries = _read_sources(sources, listings, data, found, is_stored, on_decoded)
    else:
        entries = _read_dataset(listings, data, found, is_stored, on_decoded)
    _keep_one_form(_usable(entries), forms)

    found.entries = _usable(entries)
    found.skipped |= {entry.path: entry.problem for entry in entries if entry.problem}
    has_sheet = any(one.sheet for one in (found, *found.sources.values()))
    names = class_names((entry.label for entry in found.entries), keep_spelling=not has_sheet)
    for entry in found.entries:
        entry.label = names[entry.label]
    found.groups = _groups(found, is_apart=data.layout == SOURCES.name)
    found.layout = SOURCES if len(found.groups) > 1 else found.groups[0][0]
    return found


def _sources_in(listings: list[Listing], data: DataConfig) -> dict[Path, list[Listing]]:
    def has_sheet(top: Listing) -> bool:
        try:
            return bool(_sheet_in(top, {}))
        except UserError:  # reading the dataset will say what is wrong with it
            return True

    if data.layout != SOURCES.name:
        sources = {} if data.labels or data.layout != "auto" else find_sources(listings, has_sheet)
        return {} if sources and has_sheet(listings[0]) else sources
    if data.labels or len(sources := folders_in(listings)) < 2:
        raise UserError(
            f"data.layout=sources needs a folder for each source in {data.root}, each with its own class "
            "folders or label sheet, and no data.labels."
        )
    return sources


def _read_sources(
    sources: dict[Path, list[Listing]],
    listings: list[Listing],
    data: DataConfig,
    found: Discovery,
    is_stored: Callable[[Entry], bool] | None,
    on_decoded: OnDecoded | None,
) -> list[Entry]:
    """Reads and labels each source as a dataset of its own."""
    entries, inside = [], {listing.folder for own in sources.values() for listing in own}
    for folder, own in sources.items():
        source = found.sources[folder.name] = Discovery()
        own_data = data.model_copy(update={"layout": "auto"})
        source.entries = _read_dataset(own, own_data, source, is_stored, on_decoded)
        for entry in source.entries:
            entry.source = folder.name
        entries += source.entries
        found.skipped |= source.skipped
        if source.sheet:
            found.skipped.pop(source.sheet.file, None)
    outside = (one.folder / name for one in listings if one.folder not in inside for name in one.files)
    found.skipped |= dict.fromkeys(outside, "it lies in no source's class folder")
    return entries


def _groups(found: Discovery, is_apart: bool) -> list[tuple[Layout, list[Entry]]]:
    """Applies the layouts. Sources without an evident one are read together, as they may share people."""
    together: dict[tuple[Layout | None, str], list[Entry]] = defaultdict(list)
    for name, source in (found.sources or {"": found}).items():
        if entries := _usable(source.entries):
            layout = source.named or (evident_layout(entries) if name else None)
            together[layout, name * is_apart] += entries
    with_sheet = {name for name, source in {"": found, **found.sources}.items() if source.sheet}
    return [
        (apply_layout(entries, layout, any(entry.source in with_sheet for entry in entries)), entries)
        for (layout, _), entries in together.items()
    ]


def _read_dataset(
    listings: list[Listing],
    data: DataConfig,
    found: Discovery,
    is_stored: Callable[[Entry], bool] | None,
    on_decoded: OnDecoded | None,
) -> list[Entry]:
    """Reads and labels the files of one dataset, whose top folder is the first listing's."""
    root = listings[0].folder
    refusals: dict[Path, NotALabelSheet] = {}
    named = LAYOUTS.get(data.layout)
    if not named or named.labels != "folders":
        found.sheet = (
            read_sheet(find_sheet(data.labels, root)) if data.labels else _sheet_in(listings[0], refusals)
        )
    elif data.labels:
        raise UserError(f"data.layout={data.layout} takes the labels from class folders. Drop data.labels.")
    if named is BIDS or (not named and BIDS.fits_top(listings[0])):
        named = BIDS
        _skip(outside_bids(listings, root), listings, found)
    further = dict(further_parts(listings))
    if not is_stored:
        _skip(further.items(), listings, found)

    entries = _read_entries(listings, data, found.sheet, on_decoded)
    for entry in entries:
        if is_stored and entry.path in further and not is_stored(entry):
            entry.problem = further[entry.path]
    _check_any_usable(entries, found, root)
    _label(entries, found, data, root, refusals, named, is_stored)
    if not found.sheet and data.layout != "folders":
        _check_classes(_usable(entries), data, named, is_stored or (lambda _: False))
    _check_any_usable(entries, found, root)
    found.named = named
    return entries


def _skip(reasons: Iterable[tuple[Path, str]], listings: list[Listing], found: Discovery) -> None:
    if skipped := dict(reasons):
        found.skipped |= skipped
        for listing in listings:
            listing.files = [name for name in listing.files if listing.folder / name not in skipped]


def _usable(entries: list[Entry]) -> list[Entry]:
    return [entry for entry in entries if not entry.problem]


def _sheet_in(top: Listing, refusals: dict[Path, NotALabelSheet]) -> Sheet | None:
    """Returns the one label sheet in the root. `refusals` gets what is wrong with other sheets there."""
    names = [name for name, why in top.ignored.items() if why == DOCUMENT and name.lower().endswith(SUFFIXES)]
    sheets = []
    for name in ["participants.tsv"] if "participants.tsv" in names else names:
        try:
            sheets.append(read_sheet(top.folder / name))
        except NotALabelSheet as refusal:
            refusals[top.folder / name] = refusal
    # A run's own tables, and the mapping from `inspect`, name their subjects by pseudonyms.
    sheets = [sheet for sheet in sheets if not re.fullmatch("a[0-9a-f]{15}", sheet.rows[0].subject)]
    if len(sheets) > 1:
        listed = ", ".join(sheet.file.name for sheet in sheets)
        raise UserError(f"{top.folder} holds several label sheets ({listed}). Choose one with data.labels.")
    return sheets[0] if sheets else None


def _label(
    entries: list[Entry],
    found: Discovery,
    data: DataConfig,
    root: Path,
    refusals: dict[Path, NotALabelSheet],
    named: Layout | None,
    is_stored: Callable[[Entry], bool] | None,
) -> None:
    if found.sheet:
        try:
            found.unmatched_rows = label_by_sheet(entries, found.sheet, root, data.root, is_stored)
            found.skipped.pop(found.sheet.file, None)
            return
        except NotALabelSheet as refusal:
            if data.labels:
                raise
            refusals.clear()
            refusals[found.sheet.file], found.sheet = refusal, None

    label_by_folders(_usable(entries))
    labelled = _usable(entries)
    needs_sheet = named is not None and named.labels == "sheet"
    is_sure = not needs_sheet and any(is_known(entry.label) for entry in labelled)
    if refusals and not is_sure:
        raise next(iter(refusals.values()))
    if needs_sheet:
        raise UserError(f"data.layout={data.layout} needs a label sheet. Name one with data.labels.")
    found.skipped |= dict.fromkeys(refusals, "it is not used for labels; name it in data.labels to see why")


def _check_classes(
    labelled: list[Entry], data: DataConfig, named: Layout | None, is_stored: Callable[[Entry], bool]
) -> None:
    """Refuses folders that are no classes, and skips those of people that lie beside the classes."""
    labels = {entry.label for entry in labelled}
    people = folders_of_people(labelled) - {entry.label for entry in labelled if is_stored(entry)}
    is_sure = any(map(is_known, labels))
    if not is_sure and (len(labels - people) < 2 or named is BIDS or PPMI.fits(labelled)):
        doubt = (
            f" Folders such as {printable(min(people))} look like people's, and runs store class names. "
            "If they are classes, set data.layout=folders."
            if people
            else ""
        )
        raise UserError(
            f"{data.root} has neither class folders nor a label sheet. Sort the files into a folder per "
            f"class, or name a sheet with data.labels (for PPMI, the collection's CSV).{doubt}"
        )
    for entry in labelled:
        if entry.label in people:
            entry.problem = "its folder looks like a person's; if it is a class, set data.layout=folders"


def _read_entries(
    listings: list[Listing], data: DataConfig, sheet: Sheet | None, on_decoded: OnDecoded | None
) -> list[Entry]:
    inputs = inputs_in(listings)
    if sheet and len(inputs) > 2 * len(sheet.rows):
        on_decoded = None  # it may label a small part of an archive, and work on the rest would be wasted
    entries = []
    for item, facts in zip(inputs, facts_of(inputs, on_decoded), strict=True):
        entry = Entry(item.path, item.file.parts[len(data.root.parts) :], facts)
        read_path(entry, data.root, data.subject_pattern)
        entry.problem = facts.error or entry.problem
        if _UNDECODED_BYTE.search(str(item.path)):
            entry.problem = "its path is not UTF-8 text, as happens with old archives; rename it"
        entries.append(entry)
    return entries


def _check_any_usable(entries: list[Entry], found: Discovery, root: Path) -> None:
    if _usable(entries):
        return
    problems = {entry.path: entry.problem for entry in entries} or found.skipped
    if not problems:
        raise UserError(f"{root} holds no images or scans. Check data.root.")
    reason, count = Counter(problems.values()).most_common(1)[0]
    example = next(path for path, problem in problems.items() if problem == reason)
    others = f" (and {count - 1} more like it)" if count > 1 else ""
    raise UserError(f"{root} holds no usable image or scan. {example}{others}: {reason}.")


def _keep_one_form(entries: list[Entry], wanted: Collection[InputForm]) -> None:
    """Skips all but one form of input, since a download may mix DaT-SPECT, fMRI and anatomical scans."""

    def sort(entry: Entry) -> tuple[InputForm, bool]:
        form = entry.facts.form
        return form, form is InputForm.VOLUME and entry.facts.modality not in DAT_MODALITIES

    counts = Counter(map(sort, entries))
    kept = max(counts, key=lambda key: (not key[1], key[0] in wanted, counts[key], key[0].value))
    for entry in entries:
        form, is_anatomical = sort(entry)
        if is_anatomical and not kept[1]:
            entry.problem = f"it is a single {entry.facts.modality} volume, not DaT-SPECT or fMRI"
        elif form is not kept[0]:
            entry.problem = f"it is {form}, and each sample of this cohort is {kept[0]}"
