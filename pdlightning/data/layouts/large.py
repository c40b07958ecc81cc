"""The paper's Large set: Dataset/{PD,Control,SWEDD}/900001.jpg."""

import re
from collections import defaultdict
from collections.abc import Sequence

from pdlightning.data.classes import canonical_name
from pdlightning.data.entries import Entry, stem
from pdlightning.data.layouts.base import Layout, most
from pdlightning.data.names import is_date, is_side_or_kind
from pdlightning.inference.forms import InputForm

_NUMBERED = re.compile(r"([1-9]\d{3,})(?:[-_ ](.*))?")
_VISIT = re.compile(r"\(?\d\)?")


class Large(Layout):
    """Class folders of images that are named by the subject's number. 900001-1.jpg is the same person."""

    name = "large"
    labels = "folders"
    is_published = True

    def fits(self, entries: Sequence[Entry]) -> bool:
        """Returns whether the images lie right in class folders, and have just a number and a visit."""
        if any(entry.facts.form is not InputForm.IMAGE or entry.kind for entry in entries):
            return False
        meanings = {canonical_name(entry.label) for entry in entries}
        if meanings == {"PD", "Non-PD"} or not meanings & {"PD", "Control", "SWEDD"}:
            return False
        wrappers = {
            tuple(name for name in entry.parts[:-1] if name != entry.label and not is_side_or_kind(name))
            for entry in entries
        }
        labels = defaultdict(set)
        for entry in entries:
            labels[self.subject(entry)].add(entry.label)
        suffixes = [_suffix(entry) for entry in entries]
        return (
            len(wrappers) == 1
            and most(self.subject(entry) and not is_date(entry.parts[-1]) for entry in entries)
            # Numbers that start again in each class count files, not people.
            and most(len(found) == 1 for found in labels.values())
            and (
                not most(suffixes) or (all(map(_VISIT.fullmatch, filter(None, suffixes))) and "" in suffixes)
            )
        )

    def subject(self, entry: Entry) -> str:
        """Returns the number that the file's name starts with."""
        found = _NUMBERED.fullmatch(stem(entry.parts[-1]))
        return found[1] if found else ""

    def is_sure(self, entries: Sequence[Entry]) -> bool:
        """Returns whether the files are JPEGs as published, or show second visits, as no counter does."""
        is_jpeg = (entry.parts[-1].lower().endswith((".jpg", ".jpeg")) for entry in entries)
        return most(is_jpeg) or any(_suffix(entry).isdecimal() for entry in entries)


def _suffix(entry: Entry) -> str:
    found = _NUMBERED.fullmatch(stem(entry.parts[-1]))
    return (found and found[2]) or ""
