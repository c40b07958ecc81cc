"""What class names mean, and which of them each task uses."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache

from pdlightning.inference.errors import UserError

# In the order of a cohort's classes. Other names come just before PD, so that PD is always last.
_SPELLINGS = {
    "Control": "control controls healthy healthycontrol healthycontrols hc ctrl ctl normal",
    "Non-PD": "nonpd notpd nopd no false negative nonparkinson nonparkinsons noparkinson noparkinsons",
    "SWEDD": "swedd swedds",
    "Prodromal": "prodromal",
    "PD": "pd parkinson parkinsons parkinsondisease parkinsonsdisease patient patients pdpatient pdpatients "
    "yes true positive",
}
_MEANINGS = {spelling: name for name, spellings in _SPELLINGS.items() for spelling in spellings.split()}
_DRAWING_TASK = re.compile(r"(spiral|wave|meander|circle)s?")

# For each task, the meanings that make up each of its classes.
_TASKS: dict[str, dict[str, tuple[str, ...]]] = {
    "pd-vs-nonpd": {"Non-PD": ("Control", "Non-PD", "SWEDD"), "PD": ("PD",)},
    "pd-vs-control": {"Control": ("Control",), "PD": ("PD",)},
    "pd-vs-swedd": {"SWEDD": ("SWEDD",), "PD": ("PD",)},
    "staging": {"Control": ("Control",), "Prodromal": ("Prodromal",), "PD": ("PD",)},
}


def normalize_name(text: str) -> str:
    """Keeps a name's letters and digits, in lower case, so "Research Group" equals "research_group"."""
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKC", text).casefold()))


@lru_cache(maxsize=4096)
def canonical_name(name: str) -> str:
    """Maps a class name to "PD", "Control", "Non-PD", "SWEDD" or "Prodromal". Others stay as they are."""
    if name.rstrip().endswith(("-", "?")):  # "PD-" and "PD?" are not PD
        return name
    return _MEANINGS.get(_DRAWING_TASK.sub("", normalize_name(name)), name)


def is_known(name: str) -> bool:
    """Returns whether a name is a known spelling of a diagnosis."""
    return canonical_name(name) in _SPELLINGS


def class_names(spellings: Iterable[str], keep_spelling: bool) -> dict[str, str]:
    """Maps each spelling to its class. With `keep_spelling`, a class with one spelling keeps it."""
    classes = defaultdict(list)
    for spelling in sorted(set(spellings)):
        key = " ".join(canonical_name(spelling).casefold().split())
        classes[unicodedata.normalize("NFC", key)].append(spelling)
    return {
        spelling: group[0] if keep_spelling and len(group) == 1 else canonical_name(group[0])
        for group in classes.values()
        for spelling in group
    }


def sort_classes(names: Iterable[str]) -> list[str]:
    """Returns the distinct class names in a cohort's order, with PD last."""
    ranks = {name: rank for rank, name in enumerate(_SPELLINGS)}
    return sorted(set(names), key=lambda name: (ranks.get(canonical_name(name), ranks["PD"] - 0.5), name))


def matching_class(name: str, classes: list[str]) -> str | None:
    """Returns the one of a model's classes that means `name`, or that takes it in, as Non-PD does Control."""
    known = {canonical_name(each): each for each in classes}
    is_non_pd = canonical_name(name) in _TASKS["pd-vs-nonpd"]["Non-PD"]
    return known.get(canonical_name(name), known.get("Non-PD") if is_non_pd else None)


def infer_task(classes: list[str], is_time_series: bool) -> str:
    """Returns the task that `data.task=auto` means for these classes."""
    present = set(map(canonical_name, classes))
    negatives = present & set(_TASKS["pd-vs-nonpd"]["Non-PD"])
    if is_time_series and present >= set(_TASKS["staging"]):
        return "staging"
    if "PD" not in present or not negatives:
        return "all"
    if negatives == {"Control"}:
        return "pd-vs-control"
    return "pd-vs-swedd" if negatives == {"SWEDD"} else "pd-vs-nonpd"


def task_labels(classes: list[str], task: str) -> dict[str, str]:
    """Maps each class to its label in the task. Classes outside the task are left out."""
    if task == "all":
        return {name: name for name in classes}
    labels: dict[str, str] = {}
    for label, meanings in _TASKS[task].items():
        members = [name for name in classes if canonical_name(name) in meanings]
        if not members:
            raise UserError(
                f"data.task={task} needs a class for {label}, and the data has {', '.join(classes)}. "
                "Choose another task, or data.task=all."
            )
        keeps_name = len(members) == 1 and canonical_name(members[0]) == label
        labels |= dict.fromkeys(members, members[0] if keeps_name else label)
    return labels
