"""Any dataset with a label sheet."""

from collections.abc import Sequence

from pdlightning.data.entries import Entry
from pdlightning.data.layouts.base import Layout


class Listed(Layout):
    """Files that a sheet labels. The subjects come from all that the sheet, paths and headers show."""

    name = "sheet"
    labels = "sheet"

    def fits(self, entries: Sequence[Entry]) -> bool:
        """Returns True: it is the last resort."""
        return True
