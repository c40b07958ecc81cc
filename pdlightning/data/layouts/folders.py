"""Any dataset with a folder for each class."""

from collections.abc import Sequence

from pdlightning.data.entries import Entry
from pdlightning.data.layouts.base import Layout


class Folders(Layout):
    """Class folders. The subjects come from all that folders, names and headers show."""

    name = "folders"
    labels = "folders"

    def fits(self, entries: Sequence[Entry]) -> bool:
        """Returns True: it is the last resort."""
        return True
