"""UCI's tablet traces: {control,parkinson}/C_0001.txt, H_P000-0001.txt or P_02100001.txt."""

import re
from collections.abc import Sequence

from pdlightning.data.classes import is_known
from pdlightning.data.entries import Entry
from pdlightning.data.layouts.base import Layout, most
from pdlightning.inference.io import traces

_NAME = re.compile(r"C_\d{4,}|H_P\d{3}-\d{4,}|P_\d{8,}(?=\.\w+$)", re.I)


class Tablet(Layout):
    """Class folders with a trace for each person."""

    name = "tablet"
    labels = "folders"
    is_published = True

    def fits(self, entries: Sequence[Entry]) -> bool:
        """Returns whether most files are traces that are named as UCI's are."""
        return most(map(self.subject, entries))

    def subject(self, entry: Entry) -> str:
        """Returns the code that the name starts with, for a trace that lies right in its class folder."""
        found = _NAME.match(entry.parts[-1])
        is_in_class = len(entry.parts) == 1 or is_known(entry.parts[-2])
        return found[0].upper() if found and self.kind(entry) and is_in_class else ""

    def kind(self, entry: Entry) -> str:
        """Returns `spiral` for a trace, and otherwise ""."""
        return "spiral" if entry.parts[-1].lower().endswith(traces.SUFFIXES) else ""
