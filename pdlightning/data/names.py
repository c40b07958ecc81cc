"""Cuts paths into fields, and says what the usual words in them mean."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from enum import Enum, auto
from functools import lru_cache
from typing import NamedTuple

from pdlightning.data.classes import is_known, normalize_name


class Kind(Enum):
    """What a field of a name is. For a number, the word before it decides."""

    PERSON = auto()  # patient7
    CASE = auto()  # case7, id7, P7: most often a person
    NUMBER = auto()  # 7
    PREFIXED = auto()  # AB7, PD_7
    TAGGED = auto()  # spiral7, left_7: counts people or their files
    SCAN = auto()  # img7: counts files, though sometimes people
    REPEAT = auto()  # slice7, visit7: counts the files of a person
    BATCH = auto()  # site7, batch7: counts groups of people
    DATE = auto()
    WORDS = auto()  # all of a name's unknown words, such as a personal name
    CODE = auto()  # a hash or a UID


class Field(NamedTuple):
    """One part of a name that could tell files apart."""

    kind: Kind
    value: str  # in lower case, and without leading zeros
    prefix: str = ""  # the word before a number


_WORDS = {
    Kind.PERSON: "patient patients pt subject subj sub sbj person participant volunteer individual proband "
    "pid mrn patno patientid subjectid paciente paziente sujet sujeto writer",
    Kind.CASE: "case id user",
    Kind.SCAN: "img image im scan file pic picture photo dsc dscn pxl sample drawing screenshot uid acc "
    "accession study exam",
    Kind.TAGGED: "spiral wave meander circle left right baseline followup copy kopie copia copie "
    "dat datscan spect pet mri fmri bold dicom png jpg nifti raw recon axial coronal sagittal pre post "
    "mild moderate severe early late male female original resized cropped flipped rotated",
    Kind.REPEAT: "slice sl visit vis session ses run series se take frame echo rep repeat trial attempt tp "
    "timepoint time week month year day view aug augmented version page task age",
    Kind.BATCH: "batch site center centre hospital clinic scanner cohort fold part set group export disk "
    "dataset",
}
_KINDS = {word: kind for kind, words in _WORDS.items() for word in words.split()}
_LETTERS = {"p": Kind.CASE, "v": Kind.TAGGED, "z": Kind.SCAN}  # only right before a number
_FILLERS = {"id", "no", "nr", "num", "number", "code"}

_PART = re.compile(
    r"(?:(?P<train>train(?:ing)?)|(?P<val>val(?:id|idation)?|dev)|(?P<test>test(?:ing)?))(?:set|data)?"
)
_DRAWING = re.compile(r"(spiral|wave)s?")
# Words that are cut out even where no separator shows them, as in "annslice3" and "spiralann".
_GLUED = re.compile(
    r"^(?:spiral|wave|baseline|followup)s?|(?:slice|visit|session|(?:dat)?scan|image|img|spiral|wave|left"
    r"|right|copy|take|frame|baseline|followup|patient|subject|person)(?![a-z])\d*",
    re.I,
)
_COPY_NUMBER = re.compile(r"(?<=\d) ?\(\d+\)|(?<=copy) \(?\d+\)?$", re.I)
_UID = r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|\d+(?:\.\d+){5,}"
_LIKE_A_DATE = (
    r"(?<!\d)(?P<date>\d{4}(?P<a>[-_.])\d\d(?P=a)\d\d|\d\d?(?P<b>[-_.])\d\d?(?P=b)\d{4}|\d{8})"
    r"(?:T?\d{6,9}|[T_ ]\d\d(?P<c>[-_.:])\d\d(?P=c)\d\d(?:\.\d+)?)?(?!\d)"
)
_WHOLE = re.compile(f"(?P<uid>{_UID})|{_LIKE_A_DATE}", re.I)
YEAR, _DAY = r"(?:19|20)\d\d", r"(?:0[1-9]|[12]\d|3[01])"
_DATE = re.compile(rf"{YEAR}\D?(?:0[1-9]|1[0-2])\D?{_DAY}|(?:{_DAY}{_DAY}|\d\d?\D\d\d?\D){YEAR}")
_CHUNK, _ATOM = re.compile(r"[^\W_]+"), re.compile(r"\d+|[^\W\d_]+")
_CAMEL = re.compile(r"(?<=[a-zß-ÿ])(?=[A-ZÀ-Þ])|(?<=[A-Z])(?=[A-ZÀ-Þ][a-z]{2})")


@lru_cache(maxsize=4096)
def part_named(name: str) -> str:
    """Returns `train`, `val` or `test` if the name is a spelling of one, and otherwise ""."""
    found = _PART.fullmatch(normalize_name(name))
    return str(found.lastgroup) if found else ""


@lru_cache(maxsize=4096)
def kind_named(name: str) -> str:
    """Returns the kind of drawing in a name such as "spirals" or "HealthySpiral", but not "wavelets"."""
    found = _DRAWING.search(normalize_name(name))
    return found[1] if found and (found[0] == normalize_name(name) or is_known(name)) else ""


def is_side_or_kind(folder: str) -> bool:
    """Returns whether a folder's name is just a side of a split or a kind of drawing."""
    return bool(part_named(folder) or _DRAWING.fullmatch(normalize_name(folder)))


def is_date(text: str) -> bool:
    """Returns whether a text starts with a date, in one of the usual orders."""
    found = _WHOLE.match(text.replace("/", "-"))
    return bool(found and found["date"] and _DATE.fullmatch(found["date"]))


def words_of(text: str) -> list[str]:
    """Returns a text's words and numbers in lower case: "PatientID_7" gives patient, id and 7."""
    return _ATOM.findall(_CAMEL.sub(" ", text).casefold())


@lru_cache(maxsize=4096)
def kind_of_word(word: str) -> Kind | None:
    """Returns the kind of the number that follows this word, or None for an unknown word."""
    is_class_or_side = is_known(word) or (part_named(word) and word != "dev")  # Dev is a name too
    return (
        _KINDS.get(word)
        or _KINDS.get(word.removesuffix("s"))
        or (Kind.PREFIXED if is_class_or_side else None)
    )


def read_fields(names: Iterable[str]) -> dict[str, list[Field]]:
    """Returns each name's fields. Only all the names together show what is a date, and what a hash."""
    texts = {name: _COPY_NUMBER.sub("", unicodedata.normalize("NFKC", name)) for name in set(names)}
    like_dates = {found["date"] for text in texts.values() for found in _WHOLE.finditer(text)} - {None}
    has_dates = 2 * sum(map(is_date, like_dates)) >= len(like_dates)
    chunks = {name: list(_chunks(text, has_dates)) for name, text in texts.items()}
    codes = _codes({chunk for found in chunks.values() for chunk in found if isinstance(chunk, str)})
    return {name: _fields(found, codes) for name, found in chunks.items()}


def _chunks(text: str, has_dates: bool) -> Iterator[str | Field]:
    """Yields dates and UIDs whole, and of the rest what lies between separators."""
    start = 0
    for found in _WHOLE.finditer(text):
        if found["uid"] or (has_dates and is_date(found["date"])):
            yield from _CHUNK.findall(_GLUED.sub(r" \g<0> ", text[start : found.start()]))
            yield Field(Kind.CODE, found[0].lower()) if found["uid"] else Field(Kind.DATE, found["date"])
            start = found.end()
    yield from _CHUNK.findall(_GLUED.sub(r" \g<0> ", text[start:]))


def _codes(chunks: set[str]) -> set[str]:
    """Returns the random IDs: chunks of one length in which letters and digits follow no pattern."""
    by_length = defaultdict(list)
    for chunk in chunks:
        if len(chunk) >= 4 and not kind_of_word(re.sub(r"(?<=\D{3})\d+$", "", chunk).casefold()):
            by_length[len(chunk)].append(chunk)
    codes: set[str] = set()
    for group in by_length.values():
        shapes = Counter(re.sub(r"\d", "0", re.sub(r"\D", "a", chunk)) for chunk in group)
        mixed = [shape for shape in shapes if re.search("0a+0|a0+a", shape)]
        if len(mixed) >= 4 and 3 * len(shapes) >= min(len(group), 30):
            codes.update(group)
    return codes


def _fields(chunks: list[str | Field], codes: set[str]) -> list[Field]:
    fields: list[Field] = []
    words: list[str] = []
    first_word = 0
    kind, prefix = Kind.NUMBER, ""  # of the next number
    for chunk in chunks:
        if isinstance(chunk, Field) or chunk in codes:
            fields.append(chunk if isinstance(chunk, Field) else Field(Kind.CODE, chunk.casefold()))
            kind, prefix = Kind.NUMBER, ""
            continue
        atoms = words_of(chunk)
        for atom, following in zip(atoms, [*atoms[1:], ""], strict=True):
            is_glued = following.isdecimal()
            is_letter_id = kind is Kind.PERSON and len(atom) == 1 and not is_glued  # as in patientA
            if atom.isdecimal() or is_letter_id:
                fields.append(Field(kind, atom.lstrip("0") or "0", prefix))
                kind, prefix = Kind.NUMBER, ""
            elif atom in _FILLERS and prefix and kind not in (Kind.TAGGED, Kind.PREFIXED):
                continue
            elif known := kind_of_word(atom) or (is_glued and _LETTERS.get(atom)):
                kind, prefix = known, atom
            else:
                first_word = first_word if words else len(fields)
                words.append(atom)
                kind, prefix = (Kind.PREFIXED, atom) if is_glued else (Kind.NUMBER, "")
    if words:
        fields.insert(first_word, Field(Kind.WORDS, " ".join(words)))
    return fields
