"""One prediction for a person, from a model per kind of drawing."""

import io
import zipfile
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, Self, TypeVar

import numpy as np

from ..errors import InputError
from ..fusion import vote_by_group
from ..io import Source, find_inputs
from ..io.finding import DRAWING_NAME, members_of
from ..io.formats import HEAD_BYTES, format_of
from ..io.limits import MAX_BYTES, check_limit
from ..predictor import ModelOutput, Predictor, load_predictor, save_predictor
from .drawing import KINDS, Drawing, find_drawing, read_picture

MAX_DRAWINGS = 40  # more than this is a cohort, and one answer for it would mean nothing

T = TypeVar("T")
Drawings = list[tuple[str, Any]]  # each drawing's kind, and its input for that kind's model


class PersonPredictor(Predictor):
    """Predicts for a person by a vote of their drawings, each read by the model of its kind."""

    stored_as = "person"

    def __init__(self, members: Mapping[str, Predictor], rule: str) -> None:
        """Takes a model per kind. The rule `pool` can't combine several drawings, so becomes `soft`."""
        self.members, self.rule = dict(members), "soft" if rule == "pool" else rule
        self.classes = next(iter(members.values())).classes

    def preprocess(self, source: Source) -> Drawings:
        """Finds each drawing's kind by its ink, and preprocesses it for that kind's model."""
        return preprocess_each(source, self._preprocess_drawing)

    def _preprocess_drawing(self, file: Source) -> tuple[str, Any]:
        kind = check_kind(find_drawing(read_picture(file)), self.members)
        return kind, self.members[kind].preprocess(file)

    def predict(self, inputs: Sequence[Drawings]) -> ModelOutput:
        """Predicts each drawing, and returns each person's vote."""
        each = [self.members[kind].predict([one]) for drawings in inputs for kind, one in drawings]
        person = np.repeat(range(len(inputs)), list(map(len, inputs)))
        return vote_by_group(self.rule, ModelOutput.concatenate(each), person)

    def describe_input(self) -> str:
        """Names the kinds of drawing, and the ways to give a person's files."""
        return (
            f"One person's drawings ({' and '.join(self.members)}, told apart by their ink) "
            "as a folder or a zip file, or a single drawing."
        )

    def write(self, folder: Path) -> dict[str, Any]:
        """Saves each kind's model in a subfolder, and returns the kinds and the rule."""
        for i, member in enumerate(self.members.values()):
            save_predictor(member, folder / f"member-{i}")
        return {"kinds": list(self.members), "rule": self.rule}

    @classmethod
    def read(cls, folder: Path, classes: list[str], settings: dict[str, Any]) -> Self:
        """Loads each kind's model from its subfolder."""
        members = {kind: load_predictor(folder / f"member-{i}") for i, kind in enumerate(settings["kinds"])}
        return cls(members, settings["rule"])

    def requirements(self) -> set[str]:
        """Names what any member needs, and SciPy for telling the kinds apart."""
        return {"scipy"}.union(*(member.requirements() for member in self.members.values()))

    def inputs_in(self, folder: Path) -> list[Path]:
        """Finds people: a folder with its own drawings, or with spiral/ and wave/, is one person."""
        entries = {folder / path.relative_to(folder).parts[0] for path in find_inputs(folder)}
        if any(entry.is_file() or entry.name.lower().removesuffix("s") in KINDS for entry in entries):
            return [folder]
        people = [person for entry in entries - {folder} for person in self.inputs_in(entry)]
        return sorted([*people, *folder.glob("[!.]*.[zZ][iI][pP]")])

    def explain(self, preprocessed: Drawings) -> np.ndarray | None:
        """Explains the person's first drawing."""
        kind, first = preprocessed[0]
        return self.members[kind].explain(first)


def check_kind(drawing: Drawing, kinds: Collection[str]) -> str:
    """Returns a drawing's kind, or raises InputError if it is not one of `kinds`."""
    if drawing.kind not in kinds:
        raise InputError(f"it looks like a {drawing.kind}, and this model was trained on none")
    return drawing.kind


def preprocess_each(source: Source, preprocess: Callable[[Source], T]) -> list[T]:
    """Preprocesses each drawing of a folder or a zip file, or a single drawing.

    One bad file refuses the whole person, so that no vote goes missing unseen.
    """
    preprocessed, files = [], _files_of(source)
    codes = (DRAWING_NAME.match(Path(name).name) for name, _ in files)
    if (people := len({(int(code[1]), code[2].upper()) for code in codes if code})) > 1:
        raise InputError(f"its files' names are those of {people} people; give each a folder of their own")
    for name, file in files:
        try:
            preprocessed.append(preprocess(file))
        except InputError as error:
            raise InputError(f"{name}: {error}" if name else str(error)) from error
    return preprocessed


def _files_of(source: Source) -> list[tuple[str, Source]]:
    """Returns each file with the name that an error should give it. A single drawing needs none."""
    if isinstance(source, Path) and source.is_dir():
        paths = find_inputs(source)
        _check_count(len(paths))
        return [(str(path.relative_to(source)), path) for path in paths]
    try:
        if isinstance(source, Path) and not source.is_file():
            return [("", source)]  # reading it gives the cause
        with io.BytesIO(source) if isinstance(source, bytes) else source.open("rb") as file:
            if format_of(file.read(HEAD_BYTES)) != "zip":
                return [("", source)]
            with zipfile.ZipFile(file) as archive:
                members = sorted(members_of(archive), key=lambda member: member.filename)
                _check_count(len(members))
                check_limit(sum(member.file_size for member in members), MAX_BYTES, "bytes")
                return [(member.filename, archive.read(member)) for member in members]
    except InputError:
        raise
    except Exception as error:  # zipfile and its decompressors each have their own
        raise InputError(f"it can't be opened ({error})") from error


def _check_count(count: int) -> None:
    if not count:
        raise InputError("it holds no drawings")
    if count > MAX_DRAWINGS:
        raise InputError(
            f"it holds {count} files, and the limit for one person is {MAX_DRAWINGS}; "
            "give each person a folder of their own"
        )
