"""A download from PPMI's image archive: PPMI/900001/<series>/<date>/I700001/*.dcm."""

import re
from collections.abc import Sequence

from pdlightning.data.entries import Entry
from pdlightning.data.layouts.base import Layout, most

_FOLDERS = re.compile(r"([^/]+)/[^/]+/\d{4}-\d\d-\d\d_[\d_.]+/[IS]\d+/[^/]+$")
_NAME = re.compile(r"PPMI_([^\W_]+)_")
_IMAGE_ID = re.compile(r"[/_]I([1-9]\d*)(?=[/.]|$)")


class Ppmi(Layout):
    """A folder for each subject, with the collection's sheet or below class folders."""

    name = "ppmi"
    is_published = True

    def fits(self, entries: Sequence[Entry]) -> bool:
        """Returns whether most entries have the path of a PPMI download."""
        return most(map(self.subject, entries))

    def subject(self, entry: Entry) -> str:
        """Returns the subject's ID in the folders, or else in the file's name."""
        found = _FOLDERS.search("/".join(entry.parts)) or _NAME.match(entry.parts[-1])
        return found[1] if found else ""


def ppmi_image_id(entry: Entry) -> str:
    """Returns the number of the Image Data ID in a PPMI path, or ""."""
    found = _IMAGE_ID.search("/" + "/".join(entry.parts))
    return found[1] if found else ""
