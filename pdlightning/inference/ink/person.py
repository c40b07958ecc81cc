"""One prediction for a person, from a model per kind of drawing."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np

from ..fusion import vote_by_group
from ..io import Source
from ..predictor import ModelOutput, Predictor, load_predictor, save_predictor
from ..sharing import sharing_results
from .drawing import of_kinds
from .people import people_in_folder, people_in_zip, preprocess_each
from .sheet import cut_out, find_drawings, read_picture

Drawings = list[tuple[str, Any]]  # each drawing's kind, and its input for that kind's model


class PersonPredictor(Predictor):
    """Predicts for a person by a vote of their drawings, each read by the model of its kind."""

    stored_as = "person"
    reads_scans = False

    def __init__(self, members: Mapping[str, Predictor], rule: str) -> None:
        """Takes a model per kind. The rule `pool` can't combine several drawings, so becomes `soft`."""
        self.members, self.rule = dict(members), "soft" if rule == "pool" else rule
        self.classes = next(iter(members.values())).classes

    def preprocess(self, source: Source) -> Drawings:
        """Finds each drawing's kind by its ink, and preprocesses it for that kind's model."""
        return preprocess_each(source, self._preprocess_sheet)

    @sharing_results()
    def _preprocess_sheet(self, file: Source) -> Drawings:
        page = read_picture(file)
        drawings = find_drawings(page)
        return [
            (one.kind, self.members[one.kind].preprocess(cut_out(page, one) if len(drawings) > 1 else file))
            for one in of_kinds(drawings, self.members)
        ]

    def predict(self, inputs: Sequence[Drawings]) -> ModelOutput:
        """Predicts each drawing, and returns each person's vote."""
        each = [self.members[kind].predict([one]) for drawings in inputs for kind, one in drawings]
        person = np.repeat(range(len(inputs)), list(map(len, inputs)))
        return vote_by_group(self.rule, ModelOutput.concatenate(each), person)

    def describe_input(self) -> str:
        """Names the kinds of drawing, and the ways to give a person's files."""
        return (
            f"One person's drawings ({' and '.join(self.members)}, told apart by their ink) "
            "as a folder or a zip file, or a single sheet."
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
        return people_in_folder(folder)

    def people_in(self, source: Source) -> dict[str, Source]:
        """Splits a zip file that holds several people."""
        return people_in_zip(source)

    def explain(self, preprocessed: Drawings) -> np.ndarray | None:
        """Explains the person's first drawing."""
        kind, first = preprocessed[0]
        return self.members[kind].explain(first)
