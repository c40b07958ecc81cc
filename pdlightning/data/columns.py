"""Lines up the fields of all paths, and the cells of a sheet, as columns that could name subjects."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from pdlightning.data.affixes import personal_words, without_affixes
from pdlightning.data.classes import canonical_name, is_known
from pdlightning.data.entries import Entry, Source, id_key, stem
from pdlightning.data.names import Field, Kind, is_date, is_side_or_kind, read_fields, words_of
from pdlightning.data.sheets import ID_WORDS

MANY = 6  # as many values in one class are seldom visits, sites or views

_NUMBERS = (Kind.NUMBER, Kind.PREFIXED, Kind.TAGGED, Kind.SCAN, Kind.CASE)
_NO_ID_WORDS = {
    *("visit", "session", "date", "time", "year", "slice", "frame", "view", "fold", "batch", "modality"),
    *("description", "type", "format", "notes", "comment", "score", "stage", "weight", "height", "width"),
}


@dataclass(eq=False)
class Column:
    """One field of the paths, such as the first number in each file's name, or one column of a sheet."""

    source: Source
    name: str  # tells it from the other columns of its source
    cells: dict[Entry, Field] = field(default_factory=dict)
    position: int = 0  # among the fields of a path
    uncut: dict[Entry, Field] = field(default_factory=dict)  # the cells before `_shorten`

    @cached_property
    def kind(self) -> Kind:
        """The kind of most of its fields."""
        return Counter(cell.kind for cell in self.cells.values()).most_common(1)[0][0]

    @cached_property
    def values(self) -> list[set[str]]:
        """The distinct values of each class, the class with the most first."""
        found = defaultdict(set)
        for entry, cell in self.cells.items():
            found[entry.label].add(cell.value)
        return sorted(found.values(), key=len, reverse=True)

    @property
    def width(self) -> int:
        """The most values that it has in one class."""
        return len(self.values[0])

    @property
    def is_numeric(self) -> bool:
        """Whether it holds numbers, or letters that stand for them."""
        return self.kind not in (Kind.WORDS, Kind.CODE) or all(len(value) == 1 for value in self.values[0])

    @cached_property
    def lowest(self) -> list[str]:
        """The lowest value in each class."""
        return [min(values, key=lambda value: (len(value), value)) for values in self.values]

    @cached_property
    def restarts(self) -> bool:
        """Whether the folder of each diagnosis counts from the same number, so that 7 is several people."""
        if self.source not in (Source.FOLDER, Source.NAME) or len(self.values) < 2 or not self.is_numeric:
            return False
        first, second = self.values[:2]
        return (
            self.lowest[0] == self.lowest[1]
            and len(first & second) > max(1, len(second) / 2)
            and all(map(_has_class_in_path, self.cells))
            # Classes such as "on" and "off" may well hold the same people.
            and any(is_known(entry.label) or "group" in words_of(entry.label) for entry in self.cells)
        )

    @cached_property
    def groups(self) -> list[list[Entry]]:
        """The entries that share each value."""
        found = defaultdict(list)
        for entry, cell in self.cells.items():
            found[entry.label if self.restarts else "", cell.value].append(entry)
        return list(found.values())

    @cached_property
    def shared(self) -> float:
        """The share of its entries that have a value in common with another."""
        return sum(len(group) for group in self.groups if len(group) > 1) / len(self.cells)

    @cached_property
    def follows_class(self) -> bool:
        """Whether files with one value have one class, as a person's do, and those of slice 3 don't."""
        if len(self.values) < 2:
            return not self.is_numeric
        if self.restarts:
            return False
        alike = []
        for group in self.groups:
            labels = Counter(entry.label for entry in group)
            alike += [(labels[entry.label] - 1) / (len(group) - 1) for entry in group if len(group) > 1]
        sizes = Counter(entry.label for entry in self.cells).values()
        chance = sum((size / len(self.cells)) ** 2 for size in sizes)
        # Cohen's kappa. Numbers that start again in each class stay under 0.5 at any class sizes.
        return not alike or (sum(alike) / len(alike) - chance) / (1 - chance) > 0.55

    def lies_within(self, other: "Column") -> bool:
        """Returns whether nearly all files that share a value here also share one in the other column."""
        apart = [len({other.cells[e].value for e in group if e in other.cells}) > 1 for group in self.groups]
        return sum(apart) <= 0.1 * sum(len(group) > 1 for group in self.groups)


def path_fields(entries: Sequence[Entry]) -> dict[Entry, dict[Source, list[Field]]]:
    """Returns the fields of each entry's folders, but for class and side, and those of its file's name."""
    names = {
        entry: {
            Source.FOLDER: [name for name in entry.parts[:-1] if not _is_class_or_side(name, entry)],
            Source.NAME: [stem(entry.parts[-1])],
        }
        for entry in entries
    }
    fields = read_fields(name for found in names.values() for group in found.values() for name in group)
    return {
        entry: {source: [one for name in group for one in fields[name]] for source, group in found.items()}
        for entry, found in names.items()
    }


def _has_class_in_path(entry: Entry) -> bool:
    names = (*entry.parts[:-1], *(word for word in words_of(entry.parts[-1]) if word != "patient"))
    return entry.label in entry.parts or canonical_name(entry.label) in map(canonical_name, names)


def _is_class_or_side(folder: str, entry: Entry) -> bool:
    return folder.strip() == entry.label or is_known(folder) or is_side_or_kind(folder)


def path_columns(fields: dict[Entry, dict[Source, list[Field]]]) -> list[Column]:
    """Lines up fields by kind, not by position, so that an extra folder or suffix shifts nothing."""
    columns: dict[tuple[Source, str], Column] = {}
    for entry, found in fields.items():
        seen: Counter[tuple[Source, str]] = Counter()
        for position, (source, one) in enumerate((s, one) for s, group in found.items() for one in group):
            slot = "number" if one.kind in _NUMBERS else one.kind.name
            slot = one.prefix if one.kind in (Kind.REPEAT, Kind.BATCH) else slot
            seen[source, slot] += 1
            key = source, f"{slot} {seen[source, slot]}"
            if key not in columns:
                columns[key] = Column(*key, position=position)
            columns[key].cells[entry] = one
    for column in columns.values():
        _shorten(column)
    return sorted(columns.values(), key=lambda column: (column.source is Source.NAME, column.position))


def _shorten(column: Column) -> None:
    """Cuts from a column's values what varies between the files of one person."""

    def replace(values: dict[str, str]) -> None:
        column.cells = {
            entry: cell._replace(value=values[cell.value]) for entry, cell in column.cells.items()
        }

    column.uncut = column.cells
    if is_text := column.kind is Kind.WORDS:
        replace(personal_words({(cell.value, entry.label) for entry, cell in column.cells.items()}))
    values = {cell.value for cell in column.cells.values()}
    if column.source is Source.NAME and (is_text or 2 * len(values) > len(column.cells)):
        replace(without_affixes(values, at_start=is_text))


def sheet_columns(entries: Sequence[Entry]) -> list[Column]:
    """Returns the sheet's spare columns that could hold IDs. Those that look like IDs displace others."""
    found = list(_spare_columns(entries))
    return [column for column in found if column.kind is not Kind.NUMBER] or found


def _spare_columns(entries: Sequence[Entry]) -> Iterator[Column]:
    for heading in dict.fromkeys(heading for entry in entries for heading in entry.row.spare):
        words = set(words_of(heading))
        cells = {entry: entry.row.cells[heading] for entry in entries if entry.row.cells.get(heading)}
        if not cells or words & _NO_ID_WORDS or any(map(_is_date_or_measure, cells.values())):
            continue
        is_numeric = all(id_key(text).isdecimal() for text in cells.values())
        kind = (Kind.CASE if words & ID_WORDS else Kind.NUMBER) if is_numeric else Kind.CODE
        column = Column(Source.SHEET, heading, {e: Field(kind, id_key(text)) for e, text in cells.items()})
        if column.shared and column.width >= (MANY if kind is Kind.NUMBER else 3):
            yield column


def _is_date_or_measure(text: str) -> bool:
    return bool(re.fullmatch(r"-?\d+[.,]\d*[1-9]\d*", text)) or (not text.isdecimal() and is_date(text))
