"""Collapses copies, gives each sample its subject, and records all that could spoil a result."""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from pdlightning.console import counted, printable
from pdlightning.data.class_folders import contradicts_folder
from pdlightning.data.columns import MANY
from pdlightning.data.discovery import Discovery
from pdlightning.data.entries import Entry
from pdlightning.data.layouts import POOLED_SUBJECT
from pdlightning.data.near_copies import near_copies
from pdlightning.data.sheets import ATTRIBUTES
from pdlightning.data.subjects import HOW_TO_SET, Reading, Subjects

CONFLICT = "the same image also has another label"


@dataclass
class Audit:
    """What the audit found. It names files and people, so it is never stored with a run."""

    root: Path = Path()
    discovery: Discovery = field(default_factory=Discovery)
    readings: list[Reading] = field(default_factory=list)  # where the subjects come from
    duplicates: list[list[str]] = field(default_factory=list)  # files with the same pixels
    conflicts: list[list[str]] = field(default_factory=list)  # those of them whose labels differ
    near_copies: list[list[str]] = field(default_factory=list)  # pairs of files, one resized or saved again
    subjects_in_two_classes: int = 0
    subjects_in_two_sources: int = 0
    unverified: int = 0  # samples whose subject nothing names
    refusals: list[str] = field(default_factory=list)  # what `train` would refuse, once `inspect` has asked

    def skipped_by_reason(self) -> dict[str, list[Path]]:
        """Groups skipped files by reason, commonest first, ignoring each file's details in brackets."""
        reasons = defaultdict(list)
        for path, reason in sorted(self.discovery.skipped.items()):
            reasons[re.sub(r"(?<=cut short) \(.*", "", reason)].append(path)
        return dict(sorted(reasons.items(), key=lambda item: -len(item[1])))

    def notices(self) -> list[str]:
        """Returns what to tell the user when the data is loaded: skipped files, copies and warnings."""
        lines = [
            f"Left out {counted(len(paths), 'file')}, {'such as ' * (len(paths) > 1)}"
            f"{printable(paths[0].relative_to(self.root))}: {printable(reason)}."
            for reason, paths in self.skipped_by_reason().items()
        ]
        in_conflict = {paths[0] for paths in self.conflicts}
        if sources := self.discovery.sources:
            lines.append(f"Each source counts as a site: {printable(', '.join(sources))}.")
        if copies := sum(len(paths) - 1 for paths in self.duplicates if paths[0] not in in_conflict):
            lines.append(
                f"Left out {counted(copies, 'file')} with the same pixels as another: copies count once."
            )
        if near := {path for pair in self.near_copies for path in pair}:
            lines.append(
                f"Found {len(near):,} files that are resized or saved-again copies of each other. "
                "Copies are one subject's."
            )
        lines += [f"Subjects come from {one.describe()}." for one in self.readings if one.is_guess]
        return lines + list(self.warnings())

    def warnings(self) -> Iterator[str]:
        """Yields warnings about scans read in part, sheet rows, inconsistent labels and subjects."""
        if noted := [entry for entry in self.discovery.entries if entry.facts.notes]:
            yield (
                f"Found {counted(len(noted), 'scan')} read only in part, {'such as ' * (len(noted) > 1)}"
                f"{printable(noted[0].path)}: {noted[0].facts.notes[0]}."
            )
        for dataset in (self.discovery, *self.discovery.sources.values()):
            yield from _sheet_warnings(dataset)
        if self.subjects_in_two_sources:
            yield (
                f"Found {counted(self.subjects_in_two_sources, 'subject')} in more than one source, by an ID "
                "or a copy. If each source numbers its people by itself, set data.layout=sources."
            )
        if self.subjects_in_two_classes:
            yield (
                f"Found {counted(self.subjects_in_two_classes, 'subject')} in more than one class. "
                "Each sample keeps its label, and a subject stays on one side of a split."
            )
        for reading in self.readings:
            if reading.is_guess and reading.column.width < MANY and reading.column.shared:
                yield (
                    f"Warning: few subjects come from {reading.describe()}. "
                    f"If these are not people, {HOW_TO_SET}."
                )
        if self.unverified:
            yield (
                f"Warning: subjects unverified. For {counted(self.unverified, 'sample')}, nothing proves "
                "whose they are, so one person could be in both the training and the test set. "
                "Set data.subject_pattern, or add a sheet with a subject column."
            )


def _sheet_warnings(dataset: Discovery) -> Iterator[str]:
    if not (sheet := dataset.sheet):
        return
    if rows := dataset.unmatched_rows:
        yield (
            f"Left out {counted(len(rows), 'row')} of {sheet.file.name} that no file matches, "
            f"{'such as ' * (len(rows) > 1)}row {rows[0].number}."
        )
    if differing := sum(map(contradicts_folder, dataset.entries)):
        yield (
            f"{sheet.file.name} gives {counted(differing, 'file')} another class than the folder "
            "does. The sheet's labels are used."
        )


def audited(discovery: Discovery, subjects: Subjects, root: Path) -> tuple[pd.DataFrame, Audit]:
    """Returns a table with a row per distinct sample, sorted by sample, and the audit of its files."""
    audit = Audit(root, discovery, subjects.readings)
    copies = defaultdict(list)
    for entry in sorted(
        discovery.entries, key=lambda entry: (entry.facts.sample, len(entry.parts), entry.parts)
    ):
        copies[entry.facts.sample].append(entry)

    for pair in near_copies(entry.facts for entry in discovery.entries):
        subjects.join(*pair)
        audit.near_copies.append([str(copies[sample][0].path) for sample in pair])

    pseudonyms: dict[Hashable, str] = {}
    rows = []
    for sample, entries in copies.items():
        paths = [str(entry.path) for entry in entries]
        if len(entries) > 1:
            audit.duplicates.append(paths)
        if len({entry.label for entry in entries}) > 1:
            audit.conflicts.append(paths)
            discovery.skipped |= {entry.path: CONFLICT for entry in entries}
            continue
        first = entries[0]
        subject = pseudonyms.setdefault(subjects.of(sample), sample)  # the least of the person's hashes
        given = "+".join(sorted(_parts(entry.part for entry in entries)))
        pooled = any(entry.id == POOLED_SUBJECT for entry in entries)
        kind = max(entry.kind for entry in entries)
        row = (sample, subject, first.label, paths[0], kind, tuple(first.facts.shape), given, pooled)
        rows.append((*row, *(_attribute(entries, name) for name in ATTRIBUTES)))
        audit.unverified += sample not in subjects.verified

    columns = ["sample", "subject", "label", "path", "kind", "shape", "given", "pooled", *ATTRIBUTES]
    table = pd.DataFrame(rows, columns=columns).astype({"pooled": bool})
    audit.subjects_in_two_classes = int((table.groupby("subject")["label"].nunique() > 1).sum())
    sources = {(subjects.of(entry.facts.sample), entry.source) for entry in discovery.entries if entry.source}
    audit.subjects_in_two_sources = sum(n > 1 for n in Counter(subject for subject, _ in sources).values())
    return table, audit


def leaked_subjects(table: pd.DataFrame) -> int:
    """Counts the subjects on two sides of the split that came with the data."""
    sides: dict[str, set[str]] = defaultdict(set)
    for subject, given in zip(table["subject"].tolist(), table["given"].tolist(), strict=True):
        sides[subject] |= _parts([given])
    return sum(len(parts) > 1 for parts in sides.values())


def _parts(givens: Iterable[str]) -> set[str]:
    return {part for given in givens for part in given.split("+") if part}


def _attribute(copies: list[Entry], name: str) -> str:
    known = [entry.row.attributes.get(name, "") for entry in copies]
    known += [entry.facts.scanner for entry in copies if name == "scanner"]
    known += [entry.source for entry in copies if name == "site"]
    return next(filter(None, known), "")
