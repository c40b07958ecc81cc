"""Works out who is who: gathers each reading of the subjects' IDs, and joins the samples that share one."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from pdlightning.console import counted, printable
from pdlightning.data.columns import Column
from pdlightning.data.entries import Entry, Source, id_key
from pdlightning.data.guess import guess_subjects
from pdlightning.data.layouts import POOLED_SUBJECT, Layout
from pdlightning.data.names import Field, Kind
from pdlightning.inference.errors import UserError

HOW_TO_SET = (
    "data.layout=subject-folders, subject-names, subject-column or patient-id takes the subjects from just "
    "that source, and data.subject_pattern says where a path holds the ID"
)

PLACEHOLDER = re.compile(r"|0|anon|anonymous|anonymi[sz]ed|unknown|none|removed|x+")
MOST_IDS_OF_A_PERSON = 3
_TITLES = {
    Source.SHEET: "the sheet's column {}",
    Source.HEADER: "PatientID",
    Source.PATH: "{}",
    Source.FOLDER: "folder names",
    Source.NAME: "file names",
}


@dataclass(frozen=True)
class Reading:
    """The subjects' IDs according to one source."""

    column: Column
    is_proof: bool = True  # of a person. Otherwise it joins files, but their subjects stay unverified
    is_guess: bool = False
    namespace: str = ""  # readings with the same one use the same IDs

    @property
    def title(self) -> str:
        """Where the IDs come from, in words."""
        return _TITLES[self.column.source].format(self.column.name)

    @cached_property
    def examples(self) -> list[tuple[str, list[str]]]:
        """The IDs with the most files, each with some of its paths."""
        examples = []
        for group in sorted(self.column.groups, key=lambda group: (-len(group), group[0].parts))[:3]:
            cell = self.column.cells[group[0]]
            examples.append((cell.prefix + cell.value, ["/".join(entry.parts) for entry in group[:2]]))
        return examples

    def describe(self) -> str:
        """Returns the source, the number of IDs and an example, as a phrase."""
        name, paths = self.examples[0]
        count = counted(len(self.column.groups), "ID") + ", counted within each class" * self.column.restarts
        return printable(f"{self.title} ({count}, such as {name!r} for {' and '.join(paths)})")


class Subjects:
    """Which samples are one person's. Entries with the same pixels are one sample."""

    def __init__(self) -> None:
        self.readings: list[Reading] = []
        self.verified: set[str] = set()  # the samples of which a reading proves the person
        self._parents: dict[Hashable, Hashable] = {}

    def join(self, first: Hashable, second: Hashable) -> None:
        """Makes two samples, or a sample and an ID, one subject's."""
        self._parents[self.of(first)] = self.of(second)

    def of(self, sample: Hashable) -> Hashable:
        """Returns a value that all samples of this sample's subject share."""
        parents = self._parents
        while (parent := parents.setdefault(sample, sample)) != sample:
            parents[sample] = parents[parent]
            sample = parents[parent]
        return sample

    def add(self, reading: Reading) -> None:
        """Joins the samples to which a reading gives the same ID."""
        self.readings.append(reading)
        column = reading.column
        namespace = reading.namespace or (column.source, column.name, len(self.readings))
        for entry, cell in column.cells.items():
            self.join(entry.facts.sample, (namespace, cell.value, entry.label))
            if not column.restarts:
                self.join(entry.facts.sample, (namespace, cell.value))
            if reading.is_proof:
                self.verified.add(entry.facts.sample)


def find_subjects(entries: Sequence[Entry], layout: Layout, has_pattern: bool) -> Subjects:
    """Groups the entries by every reading that the layout allows. Raises UserError if two contradict."""
    stated = [one for one in _stated(entries, layout, has_pattern) if one.column.cells]
    subjects = Subjects()
    for reading in stated:
        subjects.add(reading)

    sources = layout.sources - ({Source.FOLDER, Source.NAME} if has_pattern else set())
    is_settled = layout.is_published and layout.is_sure(entries)
    unnamed = [entry for entry in entries if not (is_settled and entry.subject)]
    marked = [] if is_settled else [one.column for one in stated if one.is_proof]
    for guess in guess_subjects(unnamed, marked, sources):
        is_path = guess.is_main and guess.column.source is not Source.SHEET
        reading = Reading(guess.column, guess.is_proof, is_guess=True, namespace="path" * is_path)
        if guess.rival:
            raise _contradiction([reading, Reading(guess.rival)], len(guess.column.groups))
        subjects.add(reading)
    _check_enough_remain(subjects)
    return subjects


def joined(parts: Sequence[Subjects], share_ids: bool) -> Subjects:
    """Returns the subjects of several sources. With `share_ids`, one ID in two of them is one person."""
    if len(parts) == 1:
        return parts[0]
    subjects = Subjects()
    for number, part in enumerate(parts):
        for reading in part.readings:
            is_shared = share_ids and (reading.is_proof or reading.namespace)
            own = reading.namespace and f"{reading.namespace} {number}"
            subjects.add(replace(reading, namespace="path" if is_shared else own))
    return subjects


def _stated(entries: Sequence[Entry], layout: Layout, has_pattern: bool) -> Iterator[Reading]:
    """Yields the readings that need no guess: of the layout or the pattern, the sheet, and PatientID."""

    def column(source: Source, name: str, read: Callable[[Entry], str]) -> Column:
        cells = {entry: Field(Kind.PERSON, id_key(text)) for entry in entries if (text := read(entry))}
        return Column(source, name, cells if source in layout.sources or has_pattern else {})

    # A sheet may tell apart the people whom the pooled code joins.
    in_path = column(
        Source.PATH,
        "data.subject_pattern" if has_pattern else "the layout's IDs in paths",
        lambda entry: "" if entry.subject == POOLED_SUBJECT != entry.id else entry.subject,
    )
    yield Reading(in_path, has_pattern or layout.is_sure(entries), namespace="path")
    if Source.SHEET in layout.sources:
        for heading in dict.fromkeys(heading for entry in entries for heading in entry.row.subjects):
            yield Reading(column(Source.SHEET, heading, lambda e, key=heading: e.row.subjects.get(key, "")))  # type: ignore[misc]
        if (shared := column(Source.SHEET, "of files", lambda entry: entry.scan_id)).cells and shared.shared:
            yield Reading(shared, is_proof=False)
    if Source.HEADER in layout.sources:
        telling = _telling_patient_ids(entries)
        yield Reading(
            column(Source.HEADER, "", lambda e: e.facts.patient_id * (e.facts.patient_id in telling))
        )


def _telling_patient_ids(entries: Sequence[Entry]) -> set[str]:
    """Returns the PatientIDs that identify a person. Anonymised exports give many people one, or none."""
    in_paths, listed = defaultdict(set), defaultdict(set)
    for entry in entries:
        if not PLACEHOLDER.fullmatch(id_key(patient_id := entry.facts.patient_id)):
            in_paths[patient_id].add(entry.subject)
            listed[patient_id].add(entry.listed_subject)
    if len(listed) < 2:
        return set()
    # A sheet's IDs may be per scan, so they outweigh only a PatientID that much of the cohort has.
    most_listed = max(MOST_IDS_OF_A_PERSON, len({entry.listed_subject for entry in entries}) / 4)
    return {
        patient_id
        for patient_id in listed
        if len(in_paths[patient_id]) <= MOST_IDS_OF_A_PERSON and len(listed[patient_id]) <= most_listed
    }


def _check_enough_remain(subjects: Subjects) -> None:
    """Refuses readings that cut across each other, so that grouping by all of them leaves few subjects."""
    for reading in subjects.readings if len(subjects.readings) > 1 else ():
        groups = reading.column.groups
        joined = Counter((group[0].label, subjects.of(group[0].facts.sample)) for group in groups)
        sizes = Counter(label for label, _ in joined.elements())
        (largest, size), *_ = sizes.most_common()
        remain = [count for (label, _), count in joined.items() if label == largest]
        if (
            (reading.is_proof or reading.column.shared > 0.5)
            and size >= 3
            and (len(remain) < min(3, size - 1) or max(remain) > max(size / 2, 3))
        ):
            others = [other for other in subjects.readings if not other.column.lies_within(reading.column)]
            raise _contradiction([reading, *others], len({subject for _, subject in joined}))


def _contradiction(readings: list[Reading], remain: int) -> UserError:
    listed = "".join(f"\n  {reading.describe()}" for reading in readings)
    return UserError(
        f"It is not clear who is who. The subjects could come from:{listed}\n"
        f"Grouping by all of these leaves {counted(remain, 'subject')}. Say which is right: {HOW_TO_SET}."
    )
