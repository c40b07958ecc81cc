"""Labels files by their class folders, and tells classes from people's folders."""

import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import takewhile

from pdlightning.data.classes import canonical_name, is_known
from pdlightning.data.entries import Entry
from pdlightning.data.names import Kind, is_side_or_kind, kind_of_word, read_fields, words_of

_MOST_CLASSES = 8  # with unknown names
_MOST_PLAIN_CLASSES = 3  # named by words that could be anybody's name
_MOST_FILES_OF_A_PERSON = 6  # with more, two unknown words are likelier to be classes than a cohort of two
_CLASS_WORDS = re.compile(
    r"class|group|stage|grade|type|label|level|category|cluster|arm|hy|on|off|low|medium|high|other|advanced"
    r"|disease|syndrome|tremor|essential|atrophy|palsy|dementia|alzheimers?|stroke|lewy|parkinsonism"
    r"|msa|psp|cbd|cbs|dlb|et|ad|mci|rbd|gen|cohort|phantom|unknown|unsure|borderline|abnormal|vascular|atypical"
    r"|sick|ill|well|(un)?affected|(un)?treated|diseased|impaired|before|after|good|bad|pos|neg|cases?"
    r"|gesund|krank|kontrollen?|san[oi]s?|enfermos?|malat[oi]|sains?|malades?|gezond|ziek|saudavel|doentes?"
)


def label_by_folders(entries: Sequence[Entry]) -> None:
    """Labels each entry by its class folder, or notes that it lies in none."""
    candidates = {
        entry.parts[:-1]: [name for name in entry.parts[:-1] if not is_side_or_kind(name)]
        for entry in entries
    }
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


def folders_of_people(labelled: Sequence[Entry]) -> set[str]:
    """Returns the unknown labels that look like people's names or IDs. A run would store those as classes."""
    members = defaultdict(list)
    for entry in labelled:
        if not is_known(entry.label):
            members[entry.label].append(entry)
    fields = read_fields(members)
    unexplained = [name for name in members if not _says_class(name)]
    is_beside_classes = any(is_known(entry.label) for entry in labelled)

    def is_id(name: str) -> bool:
        return name in {entry.subject for entry in members[name]} or any(
            one.kind in (Kind.PERSON, Kind.CASE, Kind.CODE, Kind.DATE) for one in fields[name]
        )

    def is_personal(name: str) -> bool:
        is_full_name = re.fullmatch(r"\w{2,}(?:[ _,.^-]+\w+)+", name) and name.istitle()
        return bool(re.search(r"\d{3}|0\d|\^", name) or is_full_name)

    people = {name for name in members if is_id(name)} | set(filter(is_personal, unexplained))
    if is_beside_classes:
        return people | set(unexplained if len(unexplained) > _MOST_CLASSES else ())
    patient_ids = [{entry.facts.patient_id for entry in entries} for entries in members.values()]
    is_one_patient_each = all(len(ids) == 1 for ids in patient_ids) and len(set().union(*patient_ids)) > 1
    plain = [name for name in unexplained if re.search(r"\D{2}", name)]
    are_people = (
        2 * len(people) >= len(members)
        or (is_one_patient_each and unexplained)
        or len(plain) > _MOST_PLAIN_CLASSES
        or (len(plain) == len(members) and not any(map(_holds_several_people, members.values())))
        or len(members) > _MOST_CLASSES
    )
    return set(members) if are_people else people


def _holds_several_people(entries: list[Entry]) -> bool:
    """Returns whether a folder has too many files, or too many IDs, to be one person's."""
    fields = read_fields(name for entry in entries for name in entry.parts).values()
    in_paths = {one.value for found in fields for one in found if one.kind in (Kind.PERSON, Kind.CASE)}
    ids = (in_paths, {entry.subject for entry in entries}, {entry.facts.patient_id for entry in entries})
    return len(entries) > _MOST_FILES_OF_A_PERSON or max(map(len, ids)) > 2


def _says_class(name: str) -> bool:
    return any(
        _CLASS_WORDS.fullmatch(word) or kind_of_word(word) in (Kind.PREFIXED, Kind.TAGGED)
        for word in words_of(name)
    ) and not re.search(r"\d{3}", name)
