"""What every layout says about a dataset."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import ClassVar, Literal

from pdlightning.data.entries import Entry, Source
from pdlightning.data.names import kind_named, part_named


class Layout:
    """One way to lay out a dataset: where its labels, subjects and sides come from, and how sure that is."""

    name: ClassVar[str]  # the value of `data.layout`
    labels: ClassVar[Literal["sheet", "folders", "either"]] = "either"  # either: a sheet, if there is one
    sources: ClassVar[frozenset[Source]] = frozenset(Source)  # of the subjects' IDs
    is_published: ClassVar[bool] = False  # then the ID in a path is known, and nothing more is guessed

    def fits(self, entries: Sequence[Entry]) -> bool:
        """Returns whether labelled entries have this layout. By default only `data.layout` chooses it."""
        return False

    def subject(self, entry: Entry) -> str:
        """Returns the ID that this layout has in an entry's path, or ""."""
        return ""

    def is_sure(self, entries: Sequence[Entry]) -> bool:
        """Returns whether those IDs prove a person."""
        return True


def read_side_and_kind(entry: Entry, root: Path) -> None:
    """Fills in the side of a split and the kind of drawing, which folders give in every layout."""
    folders = entry.parts[:-1]
    entry.part = next(filter(None, map(part_named, folders)), "")
    entry.kind = next(filter(None, map(kind_named, reversed((root.name, *folders)))), "")


def most(values: Iterable[object]) -> bool:
    """Returns whether more than half of the values are true."""
    truths = list(map(bool, values))
    return 2 * sum(truths) > len(truths)
