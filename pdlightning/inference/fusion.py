"""Rules that combine several models' predictions, and the Predictor that applies one."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np

from .errors import UserError
from .io import Source
from .predictor import ModelOutput, Predictor, load_predictor, save_predictor
from .sharing import sharing_results

RULES = {"fuzzy": "fuzzy rank level fusion", "soft": "soft vote", "hard": "hard vote"}

# What a class that is outside a model's top K counts as, in Kurmi et al.'s program.
_RANK_PENALTY = 0.33
_CONFIDENCE_PENALTY = 0.05


def vote(rule: str, members: Sequence[ModelOutput], top_k: int | None = None) -> ModelOutput:
    """Joins several models' outputs for the same rows. Only the soft vote gives probabilities."""
    if rule not in RULES:
        raise UserError(f"There is no rule {rule!r}. Choose from: {', '.join(RULES)}.")
    votes, rows = ModelOutput.concatenate(members), len(members[0].predicted)
    if rule != "fuzzy":
        return vote_by_group(rule, votes, np.tile(np.arange(rows), len(members)))
    probabilities = _required(votes.probabilities, rule)
    stacked = probabilities.reshape(len(members), rows, probabilities.shape[1])
    return ModelOutput(fuzzy_scores(stacked, top_k).argmin(axis=1))


def vote_by_group(rule: str, votes: ModelOutput, groups: np.ndarray) -> ModelOutput:
    """Returns a `soft` or `hard` vote for each group of rows, such as a person's samples.

    `groups` numbers each row's group from 0. A tied hard vote goes to the higher mean probability, or
    without probabilities to the later class, which is PD.
    """
    sizes = np.bincount(groups)[:, None]

    def sums(values: np.ndarray) -> np.ndarray:
        totals = np.zeros((len(sizes), values.shape[1]))
        np.add.at(totals, groups, values)
        return totals

    means = None if votes.probabilities is None else sums(votes.probabilities) / sizes
    if rule == "soft":
        return ModelOutput.from_probabilities(_required(means, rule))
    classes = votes.predicted.max(initial=0) + 1 if means is None else means.shape[1]
    tie_break = np.arange(classes) / classes if means is None else means
    return ModelOutput((sums(np.eye(classes)[votes.predicted]) + tie_break / 2).argmax(axis=1))


def _required(probabilities: np.ndarray | None, rule: str) -> np.ndarray:
    if probabilities is None:
        raise UserError(f"The {RULES[rule]} needs probabilities, and a member has none. Use the rule hard.")
    return probabilities


def fuzzy_scores(probabilities: np.ndarray, top_k: int | None = None) -> np.ndarray:
    """Returns rank sum × complement of confidence, [n, classes], from [models, n, classes]. Least wins."""
    better = (probabilities[..., None, :] > probabilities[..., :, None]).sum(axis=-1)
    kept = better < (top_k or probabilities.shape[-1])
    ranks = np.where(kept, 1 - np.exp(-((probabilities - 1) ** 2) / 2), _RANK_PENALTY)
    confidence = np.where(kept, probabilities, _CONFIDENCE_PENALTY)
    return ranks.sum(axis=0) * (1 - confidence.mean(axis=0))


class FusionPredictor(Predictor):
    """An ensemble whose members vote on each input."""

    stored_as = "fusion"

    def __init__(self, members: Sequence[Predictor], rule: str, top_k: int | None = None) -> None:
        self.members, self.rule, self.top_k = list(members), rule, top_k
        self.classes = self.members[0].classes

    @property
    def reads_scans(self) -> bool:
        """Whether any member does."""
        return any(member.reads_scans for member in self.members)

    @sharing_results()
    def preprocess(self, source: Source) -> list[Any]:
        """Returns each member's input. Members that preprocess alike, as folds do, share the work."""
        inputs: list[Any] = []
        for member in self.members:
            first = next(i for i, other in enumerate(self.members) if member.preprocesses_like(other))
            inputs.append(inputs[first] if first < len(inputs) else member.preprocess(source))
        return inputs

    def predict(self, inputs: Sequence[Any]) -> ModelOutput:
        """Combines the members' predictions by the rule."""
        outputs = [member.predict([each[i] for each in inputs]) for i, member in enumerate(self.members)]
        return vote(self.rule, outputs, self.top_k)

    def describe_input(self) -> str:
        """Returns the first member's description."""
        return self.members[0].describe_input()

    def write(self, folder: Path) -> dict[str, Any]:
        """Saves each member in a subfolder, and returns the rule."""
        for i, member in enumerate(self.members):
            save_predictor(member, folder / f"member-{i}")
        return {"members": len(self.members), "rule": self.rule, "top_k": self.top_k}

    @classmethod
    def read(cls, folder: Path, classes: list[str], settings: dict[str, Any]) -> Self:
        """Loads each member from its subfolder."""
        members = [load_predictor(folder / f"member-{i}") for i in range(settings["members"])]
        return cls(members, settings["rule"], settings["top_k"])

    def requirements(self) -> set[str]:
        """Names what any member needs."""
        return set().union(*(member.requirements() for member in self.members))

    def inputs_in(self, folder: Path) -> list[Path]:
        """Finds a folder's inputs as the first member does."""
        return self.members[0].inputs_in(folder)

    def people_in(self, source: Source) -> dict[str, Source]:
        """Splits an input as the first member does."""
        return self.members[0].people_in(source)

    def explain(self, preprocessed: Any) -> np.ndarray | None:
        """Joins the members' pictures side by side: they may crop differently, so can't be averaged."""
        explained = (member.explain(own) for member, own in zip(self.members, preprocessed, strict=True))
        pictures = [picture for picture in explained if picture is not None]
        if not pictures:
            return None
        height = max(len(picture) for picture in pictures)
        return np.hstack([np.pad(each, ((0, height - len(each)), (0, 0), (0, 0))) for each in pictures])
