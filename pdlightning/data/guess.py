"""Chooses the columns that name subjects, where no published layout says which they are.

A person's files share a value, and have one class. A slice's or a visit's number occurs in every class.
Where that doesn't decide, all candidates are kept, and the subjects are grouped by all of them.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from pdlightning.data.classes import is_known
from pdlightning.data.columns import MANY, Column, path_columns, path_fields, sheet_columns
from pdlightning.data.entries import Entry, Source
from pdlightning.data.names import Field, Kind

Fields = dict[Entry, dict[Source, list[Field]]]

_FEWEST = 3  # the subjects that a split needs in a class
_MOST_SCHEMES = 4  # ways to name files, in one dataset
_COUNTERS = (Kind.REPEAT, Kind.BATCH, Kind.DATE)


@dataclass(frozen=True)
class Guess:
    """A column that may name subjects."""

    column: Column
    is_proof: bool  # of a person. Otherwise it only shows that some files belong together
    is_main: bool  # its IDs are the same IDs as those of the other main columns
    rival: Column | None = None  # a finer reading, where neither is likelier


def guess_subjects(
    entries: Sequence[Entry], stated: Sequence[Column], sources: Collection[Source]
) -> Iterator[Guess]:
    """Yields the columns of these sources that may name subjects, besides the stated IDs."""
    if not sources:
        return
    fields = path_fields(entries)
    left, known = fields, set()
    for _ in range(_MOST_SCHEMES):
        spare = [] if any(entry.listed_subject for entry in left) else sheet_columns(list(left))
        columns = [column for column in (*path_columns(left), *spare) if column.source in sources]
        marked = [*stated, *(column for column in columns if column.kind is Kind.PERSON)]
        chosen = _choose([column for column in columns if column.kind is not Kind.PERSON], marked, left)
        guessed = [*marked[len(stated) :], *sorted(chosen, key=lambda column: -len(column.cells))]
        for column in guessed:
            rival = None if stated else _rival(column, columns)
            yield Guess(column, _is_proof(column, left), column is guessed[0], rival)
        if guessed and guessed[0].source is not Source.SHEET:
            known |= {cell.value for cell in guessed[0].cells.values()}
        # Files that are named in another way are read again, on their own.
        covered = {entry for column in (*stated, *guessed[:1]) for entry in column.cells}
        left, stated = {entry: found for entry, found in left.items() if entry not in covered}, []
        if not covered or not left:
            break
    yield from _strays(left, known, sources)


def _strays(left: Fields, known: set[str], sources: Collection[Source]) -> Iterator[Guess]:
    """Joins the remaining files to the IDs that others have, as PD/107.png to the folder PD/107/."""
    for source in (Source.FOLDER, Source.NAME):
        cells = {
            entry: one
            for entry, found in left.items()
            for one in reversed(found[source])
            if one.value in known and one.kind not in (*_COUNTERS, Kind.SCAN)
        }
        if cells and source in sources:
            yield Guess(Column(source, "stray", cells), is_proof=False, is_main=True)


def _choose(columns: list[Column], marked: list[Column], fields: Fields) -> list[Column]:
    """Returns the columns to group by, besides those that are marked as naming a person."""
    varied = [column for column in columns if column.width > 1 or _is_lone_folder(column)]
    usual = [column for column in varied if column.kind not in _COUNTERS]
    likely = [c for c in usual if c.follows_class and (c.shared or c.source is Source.FOLDER)]
    possible = [
        column for column in usual if not column.follows_class and _could_count_people(column, fields)
    ]
    if marked:
        # IDs that no two files share may be per scan, and then say nothing against another reading.
        if any(column.shared > 0.5 for column in marked):
            likely = [column for column in likely if column.width >= min(MANY, marked[0].width / 3)]
        possible = [
            column
            for column in possible
            if (column.source is Source.FOLDER or column.kind is Kind.CASE)
            and column.is_numeric
            and column.width >= MANY
            and all(one.lies_within(column) for one in marked)
        ]
        return [column for column in likely if column.width >= _FEWEST] + _likeliest(possible)

    # A date or a series proves no person, but the files that share one belong together.
    scans = [c for c in varied if c.kind in _COUNTERS and c.shared and c.width >= MANY]
    scans = [column for column in scans if column.follows_class or column.kind is Kind.DATE][:1]
    telling = [column for column in scans if column.follows_class and column.shared > 0.5]
    possible = [c for c in possible if not any(_rules_out(one, c) for one in (*likely, *telling))]
    chosen = likely + _likeliest(possible)
    wide = [column for column in chosen if column.width >= _FEWEST]
    if not any(column.shared > 0.5 or column.source is Source.FOLDER for column in wide):
        return wide + scans or chosen
    return wide if likely else wide + telling


def _is_lone_folder(column: Column) -> bool:
    """Returns whether each class has one folder of its own here, as when it holds a single person."""
    return column.source is Source.FOLDER and len(column.values) > 1 and column.follows_class


def _could_count_people(column: Column, fields: Fields) -> bool:
    """Returns whether a column that occurs in several classes could still be people, numbered in each."""
    sizes = [len(group) for group in column.groups]
    if column.source is Source.SHEET and column.kind is Kind.NUMBER:
        return False  # a score or a measure
    if column.source is Source.NAME and (not column.shared or _is_running_number(column, fields)):
        return False
    if column.source is Source.NAME and column.width < MANY and _follows_own_number(column, fields):
        return False
    is_year = all(value.isdecimal() and 1990 <= int(value) < 2040 for value in column.values[0])
    fewest = (
        _FEWEST if column.is_numeric and column.kind not in (Kind.SCAN, Kind.TAGGED, Kind.WORDS) else MANY
    )
    return column.width >= fewest and 2 * max(sizes) <= sum(sizes) and not (is_year and column.width < MANY)


def _follows_own_number(column: Column, fields: Fields) -> bool:
    """Returns whether each name starts with a number of its own, which this one qualifies, as in 1043_2."""
    firsts = [fields[entry][Source.NAME][0] for entry in column.cells]
    return column.kind is Kind.NUMBER and len({one for one in firsts if one.kind is not Kind.DATE}) == len(
        firsts
    )


def _is_running_number(column: Column, fields: Fields) -> bool:
    """Returns whether it is all that names hold, and repeats only in other classes, sides or batches."""
    places = {
        (entry.label, entry.part, cell.value, *(one for one in _all(fields[entry]) if one.kind is Kind.BATCH))
        for entry, cell in column.cells.items()
    }
    rests = {
        (
            entry.label,
            *(one for one in fields[entry][Source.NAME] if one is not cell and one.kind is not Kind.BATCH),
        )
        for entry, cell in column.cells.items()
    }
    return column.is_numeric and len(places) == len(column.cells) and len(rests) == len(column.values)


def _all(found: dict[Source, list[Field]]) -> list[Field]:
    return [one for group in found.values() for one in group]


def _rules_out(likely: Column, column: Column) -> bool:
    """Returns whether a likely column shows another to be no person, as a name does a slice number."""
    if not column.is_numeric:
        # One name under every diagnosis is a site or a view. Under "on" and "off" it may be a person.
        return likely.width >= _FEWEST and all(is_known(entry.label) for entry in column.cells)
    if likely.width < _FEWEST:
        names_all = not likely.is_numeric and len(likely.cells) >= len(column.cells)
        return names_all and not column.lies_within(likely)
    if likely.kind is Kind.DATE and (likely.source is column.source or column.kind is not Kind.NUMBER):
        return column.width < MANY  # a day's files may be its slices or its people
    if likely.shared <= 0.5 and likely.source is not Source.FOLDER:
        return column.width < MANY <= likely.width
    is_site = column.width < MANY and likely.kind in (Kind.WORDS, Kind.CASE)
    return is_site or not likely.lies_within(column)


def _likeliest(columns: list[Column]) -> list[Column]:
    """Returns the one of several numbers that custom makes the person, or all of them if none is."""
    if len(columns) < 2:
        return columns
    first, rest = columns[0], columns[1:]
    is_widest = all(first.width >= column.width for column in rest)
    is_folder = first.source is Source.FOLDER and all(column.source is Source.NAME for column in rest)
    cases = [column for column in columns if column.kind is Kind.CASE]
    if cases and not (is_folder and first.width >= MANY):
        return cases
    is_first = (
        (is_folder and (is_widest or first.width >= MANY))
        or all(column.kind in (Kind.SCAN, Kind.TAGGED) for column in rest)
        or (is_widest and (first.kind in (Kind.PREFIXED, Kind.WORDS) or len(first.lowest[0]) >= 3))
    )
    return [first, *cases] if is_first else columns


def _rival(column: Column, columns: list[Column]) -> Column | None:
    """Returns a far finer likely column inside one with few values: are those sites, or people?"""
    finer = (
        other
        for other in columns
        if other.kind not in (*_COUNTERS, Kind.SCAN)
        and (
            column.kind is not Kind.PERSON
            or (column.restarts and other.source is column.source is Source.NAME)
        )
        and other.width >= max(MANY, 2 * column.width) * (2 if column.follows_class else 1)
        and other.follows_class
        and other.shared > 0.5
    )
    return next(finer, None) if column.width < MANY else None


def _is_proof(column: Column, fields: Fields) -> bool:
    if column.kind in (*_COUNTERS, Kind.SCAN) or column.width < 2:
        return column.kind is Kind.PERSON
    if column.kind is Kind.PERSON or column.source is Source.FOLDER:
        return True
    # img_001.png in two folders may be one person's, or just the first of each.
    is_whole_name = column.source is Source.NAME and all(
        len(fields[entry][Source.NAME]) == 1 for entry in column.cells
    )
    return column.shared > 0.5 and (column.follows_class or not column.is_numeric or not is_whole_name)
