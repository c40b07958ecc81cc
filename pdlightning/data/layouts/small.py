"""The paper's Small set: [train/, test/]{YES,NO}/*.png, or PD and Non-PD."""

from collections.abc import Sequence

from pdlightning.data.classes import canonical_name
from pdlightning.data.entries import Entry, Source
from pdlightning.data.guess import guess_subjects
from pdlightning.data.layouts.base import Layout
from pdlightning.inference.forms import InputForm


class Small(Layout):
    """Class folders of images with no trace of a person. Each file counts as one, unverified."""

    name = "small"
    labels = "folders"
    sources = frozenset()

    def fits(self, entries: Sequence[Entry]) -> bool:
        """Returns whether these are images of PD and Non-PD whose paths name nobody."""
        return (
            all(entry.facts.form is InputForm.IMAGE and not entry.subject for entry in entries)
            and {canonical_name(entry.label) for entry in entries} == {"PD", "Non-PD"}
            and not any(guess_subjects(entries, [], set(Source)))
        )
