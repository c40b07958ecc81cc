"""Finds the people whom two datasets share: by pixels, near copies and IDs."""

from collections.abc import Iterator
from enum import IntEnum

import pandas as pd

from pdlightning.data.classes import canonical_name
from pdlightning.data.cohort import Cohort
from pdlightning.data.columns import Column, path_fields
from pdlightning.data.entries import Entry, Source, id_key
from pdlightning.data.names import Field, Kind, kind_of_word, words_of
from pdlightning.data.near_copies import near_copies

_LEAST_AGREEMENT = 0.75
_DIGITS_OF_AN_ID = 3  # a shorter number means little without its prefix


class _Evidence(IntEnum):
    """How surely a text names a person. A match takes a sum of at least _DOUBTFUL."""

    NUMBER = 0  # in a path, and may as well count files
    NAME = 2  # in a path, with nothing to show that it is a person's
    FILE_NUMBER = 3  # taken for a subject's, as in the Large set
    ID = 4


_DOUBTFUL, _SURE = _Evidence.FILE_NUMBER, _Evidence.ID + _Evidence.NAME


def subjects_by_hash(rows: pd.DataFrame, cohort: Cohort) -> pd.DataFrame:
    """Pairs a cohort's subjects (`subject`) with those of a stored split (`earlier`) that share a sample."""
    # A pseudonym is the hash of one of the subject's samples, which may lie outside the run's task.
    hashes = pd.DataFrame(
        {"sample": [*rows["sample"], *rows["subject"]], "earlier": [*rows["subject"], *rows["subject"]]}
    )
    return hashes.merge(cohort.table[["sample", "subject"]])[["subject", "earlier"]].drop_duplicates()


def same_subjects(cohort: Cohort, other: Cohort, by_ids: bool = True) -> pd.DataFrame:
    """Pairs the subjects of two cohorts (`subject`, `other`) that share a sample, a near copy or an ID."""
    pairs = [subjects_by_hash(other.table, cohort).rename(columns={"earlier": "other"})]
    if cohort.digest != other.digest:
        pairs += [_by_near_copies(cohort, other), *([_by_ids(cohort, other)] if by_ids else [])]
    return pd.concat(pairs).drop_duplicates()


def _by_near_copies(cohort: Cohort, other: Cohort) -> pd.DataFrame:
    copies = near_copies(entry.facts for one in (cohort, other) for entry in one.audit.discovery.entries)
    ours, theirs = _subject_of(cohort), _subject_of(other)
    links = [*copies, *(pair[::-1] for pair in copies)]
    found = [(ours[first], theirs[second]) for first, second in links if first in ours and second in theirs]
    return pd.DataFrame(found, columns=["subject", "other"])


def _by_ids(cohort: Cohort, other: Cohort) -> pd.DataFrame:
    pairs = _ids(cohort).merge(_ids(other).rename(columns={"subject": "other"}), on="key")
    agrees = pairs["is_pd_x"] == pairs["is_pd_y"]
    pairs = pairs.assign(agrees=agrees)[agrees | ~(pairs["by_class_x"] | pairs["by_class_y"])]
    weakest = pairs[["evidence_x", "evidence_y"]].min(axis=1)
    total = pairs["evidence_x"] + pairs["evidence_y"]
    is_sure = (total >= _SURE) & (weakest != _Evidence.FILE_NUMBER)
    # People keep their diagnosis, while numbers that only happen to be equal agree on it by chance.
    doubtful = pairs[~is_sure & (total >= _DOUBTFUL)]
    doubtful = doubtful if doubtful["agrees"].mean() >= _LEAST_AGREEMENT else doubtful.iloc[:0]
    return pd.concat([pairs[is_sure], doubtful])[["subject", "other"]]


def _ids(cohort: Cohort) -> pd.DataFrame:
    """Returns each text that may name a subject, from any source: two exports may use different ones."""
    subject_of = _subject_of(cohort)
    rows = [
        (subject_of[entry.facts.sample], key, int(evidence), by_class, canonical_name(entry.label) == "PD")
        for entry, field, evidence, by_class in _fields(cohort)
        if entry.facts.sample in subject_of
        for key in _keys(field)
    ]
    table = pd.DataFrame(rows, columns=["subject", "key", "evidence", "by_class", "is_pd"])
    table = table.astype({"key": str, "evidence": int, "by_class": bool, "is_pd": bool}).drop_duplicates()
    # A word that many subjects have in their paths names none of them.
    is_common = table.groupby("key")["subject"].transform("nunique") > 3
    return table[~is_common | (table["evidence"] == _Evidence.ID)]


def _fields(cohort: Cohort) -> Iterator[tuple[Entry, Field, _Evidence, bool]]:
    """Yields entries with their IDs, how sure each is, and whether it counts within its class only."""
    named: set[Entry] = set()
    for reading in cohort.audit.readings:
        column = reading.column
        if reading.is_proof and (evidence := _evidence_of(column, cohort)):
            named |= column.cells.keys()
            # One dataset may cut `Kim Minsu` down to `Kim`, and the other not.
            cells = (*column.cells.items(), *column.uncut.items())
            yield from ((entry, field, evidence, column.restarts) for entry, field in cells)
    # With one file a person, nothing shows which part of a name is the ID. The other dataset may know it.
    for entry, found in path_fields([e for e in cohort.audit.discovery.entries if e not in named]).items():
        for field in (*found[Source.FOLDER], *found[Source.NAME]):
            if field.kind in (Kind.WORDS, Kind.CODE, Kind.CASE, Kind.PERSON):
                yield entry, field, _Evidence.NAME, False
            elif field.kind is Kind.PREFIXED or len(field.value) >= _DIGITS_OF_AN_ID:
                yield entry, field, _Evidence.NUMBER, False
        if entry.facts.patient_id:
            yield entry, Field(Kind.PERSON, id_key(entry.facts.patient_id)), _Evidence.NUMBER, False


def _evidence_of(column: Column, cohort: Cohort) -> _Evidence:
    if not (cohort.layout == "large" and column.source is Source.PATH):
        return _Evidence.ID
    numbers = {int(field.value) for field in column.cells.values() if field.value.isdecimal()}
    is_running = not column.shared and sum(number + 1 in numbers for number in numbers) > len(numbers) / 2
    return _Evidence.NUMBER if is_running else _Evidence.FILE_NUMBER


def _keys(field: Field) -> set[str]:
    """Returns an ID in forms that ignore its spelling: Patient_0107 equals patient107, and also 107."""
    atoms = [atom.lstrip("0") or "0" for atom in words_of(f"{field.prefix} {field.value}")]
    atoms = atoms[1:] if len(atoms) > 1 and atoms[0] == "sub" else atoms  # as `id_key` reads BIDS
    # Separators count only between two numbers.
    keys = {"".join(f"{atom}." if atom.isdecimal() else atom for atom in atoms)} - {""}
    if len(atoms) == 2 and (atoms[0] == "p" or kind_of_word(atoms[0]) in (Kind.PERSON, Kind.CASE)):
        keys |= {f"{atoms[1]}."} if len(atoms[1]) >= _DIGITS_OF_AN_ID else set()
    return keys


def _subject_of(cohort: Cohort) -> dict[str, str]:
    return dict(zip(cohort.table["sample"].tolist(), cohort.table["subject"].tolist(), strict=True))
