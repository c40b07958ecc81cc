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


def plain(text: str) -> str:
    """Letters and digits only, in lower case: "Research Group" and "research_group" are one name."""
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKC", text).casefold()))


@lru_cache(maxsize=4096)
def meaning(name: str) -> str:
    """One of "PD", "Control", "Non-PD", "SWEDD" and "Prodromal", or else the name itself."""
    if name.rstrip().endswith(("-", "?")):  # "PD-" and "PD?" are not PD
        return name
    return _MEANINGS.get(_DRAWING_TASK.sub("", plain(name)), name)


def is_known(name: str) -> bool:
    return meaning(name) in _SPELLINGS


def class_names(spellings: Iterable[str], keep_spelling: bool) -> dict[str, str]:
    """Each spelling's class. A class that is spelled in just one way can keep that spelling."""
    classes = defaultdict(list)
    for spelling in sorted(set(spellings)):
        classes[unicodedata.normalize("NFC", " ".join(meaning(spelling).casefold().split()))].append(spelling)
    return {
        spelling: group[0] if keep_spelling and len(group) == 1 else meaning(group[0])
        for group in classes.values()
        for spelling in group
    }


def in_order(names: Iterable[str]) -> list[str]:
    ranks = {name: rank for rank, name in enumerate(_SPELLINGS)}
    return sorted(set(names), key=lambda name: (ranks.get(meaning(name), ranks["PD"] - 0.5), name))


def matching_class(name: str, classes: list[str]) -> str | None:
    """Returns the one of a model's classes that means `name`, or that takes it in, as Non-PD does Control."""
    known = {meaning(each): each for each in classes}
    is_non_pd = meaning(name) in _TASKS["pd-vs-nonpd"]["Non-PD"]
    return known.get(meaning(name), known.get("Non-PD") if is_non_pd else None)


def automatic_task(classes: list[str], is_time_series: bool) -> str:
    present = set(map(meaning, classes))
    negatives = present & set(_TASKS["pd-vs-nonpd"]["Non-PD"])
    if is_time_series and present >= set(_TASKS["staging"]):
        return "staging"
    if "PD" not in present or not negatives:
        return "all"
    if negatives == {"Control"}:
        return "pd-vs-control"
    return "pd-vs-swedd" if negatives == {"SWEDD"} else "pd-vs-nonpd"


def task_labels(classes: list[str], task: str) -> dict[str, str]:
    """The label that each class has in the task. A class outside the task has none."""
    if task == "all":
        return {name: name for name in classes}
    labels: dict[str, str] = {}
    for label, meanings in _TASKS[task].items():
        members = [name for name in classes if meaning(name) in meanings]
        if not members:
            raise UserError(
                f"data.task={task} needs a class for {label}, and the data has {', '.join(classes)}. "
                "Choose another task, or data.task=all."
            )
        keeps_name = len(members) == 1 and meaning(members[0]) == label
        labels |= dict.fromkeys(members, members[0] if keeps_name else label)
    return labels
