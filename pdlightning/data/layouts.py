"""What folder and file names say: class, subject, kind of drawing, and side of a split."""

import re
from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from itertools import takewhile
from pathlib import Path

from pdlightning.data.classes import canonical_name, is_known, normalize_name
from pdlightning.data.entries import Entry, stem
from pdlightning.inference.forms import InputForm
from pdlightning.inference.io.finding import DRAWING_NAME

# In Kaggle's drawings, this code appears to stand for several people.
POOLED_SUBJECT = "V55H"

_PART = re.compile(
    r"(?:(?P<train>train(?:ing)?)|(?P<val>val(?:id|idation)?|dev)|(?P<test>test(?:ing)?))(?:set|data)?"
)
_KIND = re.compile(r"(spiral|wave)s?")
_NUMBERED = re.compile(r"([1-9]\d{3,})(?:[-_ ].*)?")
_BIDS_SUBJECT = re.compile(r"(?:^|/)(sub-[^\W_]+)")
_PPMI_FOLDERS = re.compile(r"([^/]+)/[^/]+/\d{4}-\d\d-\d\d_[\d_.]+/[IS]\d+/[^/]+$")
_PPMI_NAME = re.compile(r"PPMI_([^\W_]+)_")
_IMAGE_ID = re.compile(r"[/_]I([1-9]\d*)(?=[/.]|$)")


@lru_cache(maxsize=4096)
def part_named(name: str) -> str:
    """Returns `train`, `val` or `test` if the name is a spelling of one, and otherwise ""."""
    found = _PART.fullmatch(normalize_name(name))
    return str(found.lastgroup) if found else ""


@lru_cache(maxsize=4096)
def kind_named(name: str) -> str:
    """Returns the kind of drawing in a name such as "spirals" or "HealthySpiral", but not "wavelets"."""
    found = _KIND.search(normalize_name(name))
    return found[1] if found and (found[0] == normalize_name(name) or is_known(name)) else ""


def ppmi_subject(entry: Entry) -> str:
    """Returns the subject ID in a PPMI path or file name, or ""."""
    found = _PPMI_FOLDERS.search("/".join(entry.parts)) or _PPMI_NAME.match(entry.parts[-1])
    return found[1] if found else ""


def ppmi_image_id(entry: Entry) -> str:
    """Returns the number of the Image Data ID in a PPMI path, or ""."""
    found = _IMAGE_ID.search("/" + "/".join(entry.parts))
    return found[1] if found else ""


def read_names(entry: Entry, root: Path, subject_pattern: str | None) -> None:
    """Fills in all that the path says but the class, which takes the whole folder to tell."""
    path, folders = "/".join(entry.parts), entry.parts[:-1]
    entry.part = next(filter(None, map(part_named, folders)), "")
    entry.kind = next(filter(None, map(kind_named, reversed((root.name, *folders)))), "")
    if drawing := DRAWING_NAME.match(entry.parts[-1]):
        entry.subject = f"V{int(drawing[1]):02}{drawing[2].upper()}"
        entry.kind = "spiral" if drawing[3] in "Ee" else "wave"
    elif bids := _BIDS_SUBJECT.search(path):
        entry.subject = bids[1]
    else:
        entry.subject = ppmi_subject(entry)

    if subject_pattern is not None:
        found = re.search(subject_pattern, path)
        entry.subject = (found and found.groupdict().get("subject", found[min(found.re.groups, 1)])) or ""
        if not entry.subject:
            entry.problem = "data.subject_pattern doesn't match its path"


def label_by_folders(entries: Sequence[Entry]) -> None:
    """Labels each entry by its class folder, or notes that it lies in none."""
    candidates = {entry.parts[:-1]: _class_candidates(entry.parts[:-1]) for entry in entries}
    depth = _class_depth(list(candidates.values()))
    # In patients/PD and patients/Control, "patients" only wraps the classes.
    wrappers = {
        name for names in candidates.values() if any(map(is_known, names[depth:])) for name in names[:depth]
    }
    for entry in entries:
        names = candidates[entry.parts[:-1]]
        known = list(
            filter(is_known, names[depth:] + [name for name in names[:depth] if name not in wrappers])
        )
        entry.label = next(iter(known + names[depth:]), "").strip()
        if not entry.label:
            entry.problem = "it lies in no class folder"


def _class_depth(folders: list[list[str]]) -> int:
    """Returns the level with the most known class names, or else the first that tells files apart."""
    meanings = defaultdict(set)
    for names in folders:
        for depth, name in enumerate(names):
            if is_known(name):
                meanings[depth].add(canonical_name(name))
    if meanings:
        return max(sorted(meanings), key=lambda depth: len(meanings[depth]))
    levels = zip(*(names[:-1] for names in folders if names), strict=False)
    return len(list(takewhile(lambda level: len(set(level)) == 1, levels)))


def contradicts_folder(entry: Entry) -> bool:
    """Returns whether a label from a sheet differs from the class folder that the file lies in."""
    folders = {canonical_name(name) for name in entry.parts[:-1] if is_known(name)}
    both = folders | {canonical_name(entry.label)}
    is_coarser = "Non-PD" in both and "PD" not in both
    return bool(folders) and is_known(entry.label) and both != folders and not is_coarser


def _class_candidates(folders: tuple[str, ...]) -> list[str]:
    return [name for name in folders if not part_named(name) and not _KIND.fullmatch(normalize_name(name))]


def name_folder_layout(entries: Sequence[Entry]) -> str:
    """Names the layout of labelled entries. In the Large layout, sets each file's number as its subject."""
    meanings = {canonical_name(entry.label) for entry in entries}
    if _most([bool(DRAWING_NAME.match(entry.parts[-1])) for entry in entries]):
        return "drawings"
    if any(entry.facts.form is not InputForm.IMAGE for entry in entries):
        return "ppmi" if is_ppmi_tree(entries) else "folders"
    if meanings == {"PD", "Non-PD"}:
        return "small"
    if not meanings & {"PD", "Control", "SWEDD"} or any(entry.kind for entry in entries):
        return "folders"

    numbers = [_NUMBERED.fullmatch(stem(entry.parts[-1])) for entry in entries]
    labels = defaultdict(set)
    for entry, number in zip(entries, numbers, strict=True):
        labels[number and number[1]].add(entry.label)
    # Numbers that start again in each class count files, not people.
    if not _most(list(map(bool, numbers))) or not _most([len(found) == 1 for found in labels.values()]):
        return "folders"
    for entry, number in zip(entries, numbers, strict=True):
        entry.subject = entry.subject or (number[1] if number else "")
    return "large"


def is_ppmi_tree(entries: Sequence[Entry]) -> bool:
    """Returns whether most entries have the path of a PPMI download."""
    return _most([bool(ppmi_subject(entry)) for entry in entries])


def why_outside_bids(parts: tuple[str, ...]) -> str:
    """Returns why a BIDS file is skipped, or "". This spares decoding what is often most of the folder."""
    if not parts[0].startswith("sub-"):
        return "it lies outside the subjects' folders of a BIDS dataset"
    if {"anat", "dwi", "fmap", "perf"} & set(parts) or stem(parts[-1]).endswith("_sbref"):
        return "it is an anatomical, diffusion or reference scan"
    return ""


def _most(truths: list[bool]) -> bool:
    return 2 * sum(truths) > len(truths)
