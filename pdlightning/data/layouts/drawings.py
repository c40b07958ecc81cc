"""Kaggle's drawings: {spiral,wave}/{training,testing}/{healthy,parkinson}/V01HE02.png."""

from collections.abc import Sequence

from pdlightning.data.entries import Entry
from pdlightning.data.layouts.base import Layout, most
from pdlightning.inference.io.finding import DRAWING_NAME

# This code appears to stand for several people.
POOLED_SUBJECT = "V55H"


class Drawings(Layout):
    """Class folders, in which a file's name gives the person and the kind of drawing."""

    name = "drawings"
    is_published = True

    def fits(self, entries: Sequence[Entry]) -> bool:
        """Returns whether most files are named as Kaggle's are."""
        return most(map(self.subject, entries))

    def subject(self, entry: Entry) -> str:
        """Returns the number and the class letter, such as V01H."""
        found = DRAWING_NAME.match(entry.parts[-1])
        return f"V{int(found[1]):02}{found[2].upper()}" if found else ""

    def kind(self, entry: Entry) -> str:
        """Returns the kind of drawing that the file's name gives, or ""."""
        found = DRAWING_NAME.match(entry.parts[-1])
        return {"E": "spiral", "O": "wave"}[found[3].upper()] if found else ""
