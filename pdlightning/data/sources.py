"""Finds the sources in a root that holds several datasets side by side."""

import os
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

from pdlightning.data.classes import canonical_name, is_known
from pdlightning.data.names import Kind, is_side_or_kind, kind_of_word, read_fields, words_of
from pdlightning.inference.io.finding import Listing

MAX_SOURCES = 100


def folders_in(listings: Sequence[Listing]) -> dict[Path, list[Listing]]:
    """Groups the listings, top first, by the folders at the first level where the data branches."""
    filled = [listing.folder for listing in listings if listing.files and listing is not listings[0]]
    if not filled:
        return {}
    top, folders = Path(os.path.commonpath(filled)), defaultdict(list)
    for listing in listings:
        if top in listing.folder.parents:
            folders[top / listing.folder.parts[len(top.parts)]].append(listing)
    return {folder: own for folder, own in folders.items() if any(listing.files for listing in own)}


def find_sources(
    listings: Sequence[Listing], has_sheet: Callable[[Listing], bool]
) -> dict[Path, list[Listing]]:
    """Returns the folders that are datasets of their own, or nothing if the root is a single one.

    A source has a label sheet or class folders. So may a person's folder, but with only one class.
    """
    folders = folders_in(listings)
    if len(folders) > MAX_SOURCES or not all(_may_name_source(folder.name) for folder in folders):
        return {}
    classes = {
        folder: 2 if has_sheet(own[0]) else len(_classes_below(folder, own))
        for folder, own in folders.items()
    }
    sources = {folder: own for folder, own in folders.items() if classes[folder]}
    whole = sum(count > 1 for count in classes.values())
    return sources if 2 <= len(sources) <= 2 * whole else {}


def _classes_below(folder: Path, listings: list[Listing]) -> set[str]:
    names = {name for one in listings if one.files for name in one.folder.parts[len(folder.parts) :]}
    return set(map(canonical_name, filter(is_known, names)))


def _may_name_source(name: str) -> bool:
    """Rules out classes, sides, people, visits and dates. Runs store a source's name."""
    words = words_of(name)
    is_variant = bool(words) and kind_of_word(words[0]) in (Kind.REPEAT, Kind.TAGGED) and len(words) == 1
    kinds = {field.kind for field in read_fields([name])[name]}
    return not (
        is_known(name) or is_side_or_kind(name) or is_variant or kinds & {Kind.PERSON, Kind.REPEAT, Kind.DATE}
    )
