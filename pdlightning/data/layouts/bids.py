"""BIDS: sub-01/…/func/*_bold.nii.gz, with participants.tsv."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from pdlightning.data.entries import Entry, stem
from pdlightning.data.layouts.base import Layout
from pdlightning.inference.io.finding import Listing

_SUBJECT = re.compile(r"(?:^|/)(sub-[^\W_]+)")
_ECHO = re.compile(r"_echo-(\d+)")
_NO_MAGNITUDE = re.compile(r"_part-(phase|real|imag)|_phase$")


class Bids(Layout):
    """A folder for each subject. The top folder shows this layout, before any file is read."""

    name = "bids"
    is_published = True

    def fits_top(self, top: Listing) -> bool:
        """Returns whether the dataset's top folder is that of a BIDS dataset."""
        has_marks = {"participants.tsv", "dataset_description.json"} & set(top.ignored)
        return bool(has_marks) and any(top.folder.glob("sub-*/"))

    def subject(self, entry: Entry) -> str:
        """Returns the subject's label, such as sub-01."""
        found = _SUBJECT.search("/".join(entry.parts))
        return found[1] if found else ""


def outside_bids(listings: Sequence[Listing], root: Path) -> Iterator[tuple[Path, str]]:
    """Yields the files of a BIDS dataset that are no samples, with why. They needn't be decoded."""
    has_rest = any("_task-rest" in name for listing in listings for name in listing.files)
    for listing in listings:
        for name in listing.files:
            parts = (listing.folder / name).relative_to(root).parts
            if not parts[0].startswith("sub-"):
                yield listing.folder / name, "it lies outside the subjects' folders of a BIDS dataset"
            elif {"anat", "dwi", "fmap", "perf"} & set(parts) or stem(name).endswith("_sbref"):
                yield listing.folder / name, "it is an anatomical, diffusion or reference scan"
            elif has_rest and "_task-" in name and "_task-rest" not in name:
                yield listing.folder / name, "it is task fMRI, and the dataset has resting-state series"


def further_parts(listings: Sequence[Listing]) -> Iterator[tuple[Path, str]]:
    """Yields, with why, the files with BIDS names that repeat a run: its phase, and all echoes but one."""
    for listing in listings:
        echoes: dict[str, list[tuple[int, str]]] = {}
        for name in filter(_SUBJECT.match, listing.files):
            if _NO_MAGNITUDE.search(stem(name)):
                yield listing.folder / name, "it is a phase, real or imaginary image, and not the magnitude"
            elif echo := _ECHO.search(name):
                echoes.setdefault(_ECHO.sub("", name), []).append((int(echo[1]), name))
        names = set(listing.files)
        for combined, files in echoes.items():
            # The second echo's time is usually nearest to that of a single-echo series.
            kept = combined if combined in names else sorted(files)[:2][-1][1]
            for _, name in files:
                if name != kept:
                    yield listing.folder / name, "it is another echo of a run, and a run is one sample"
