"""Rules that join several models' answers, and the Predictor that applies one."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np

from .errors import UserError
from .io import Source
from .predictor import ModelOutput, Predictor, load_predictor, save_predictor

RULES = {"fuzzy": "fuzzy rank level fusion", "soft": "soft vote", "hard": "hard vote"}

# What a class that is outside a model's top K counts as, in Kurmi et al.'s program.
_RANK_PENALTY = 0.33
_CONFIDENCE_PENALTY = 0.05


def vote(rule: str, answers: Sequence[ModelOutput], top_k: int | None = None) -> ModelOutput:
    """One answer per row from each member's. Only the soft vote gives probabilities."""
    if rule not in RULES:
        raise UserError(f"There is no rule {rule!r}. Choose from: {', '.join(RULES)}.")
    given = [member.probabilities for member in answers if member.probabilities is not None]
    probabilities = np.stack(given) if len(given) == len(answers) else None
    if rule == "hard":
        return ModelOutput(_majority(np.stack([member.predicted for member in answers]), probabilities))
    if probabilities is None:
        raise UserError(f"The {RULES[rule]} needs probabilities, and a member has none. Use the rule hard.")
    if rule == "soft":
        return ModelOutput.from_probabilities(probabilities.mean(axis=0))
    return ModelOutput(fuzzy_scores(probabilities, top_k).argmin(axis=1))


def fuzzy_scores(probabilities: np.ndarray, top_k: int | None = None) -> np.ndarray:
    """Rank sum times complement of confidence, [n, classes], from [models, n, classes]. The least wins."""
    better = (probabilities[..., None, :] > probabilities[..., :, None]).sum(axis=-1)
    kept = better < (top_k or probabilities.shape[-1])
    ranks = np.where(kept, 1 - np.exp(-((probabilities - 1) ** 2) / 2), _RANK_PENALTY)
    confidence = np.where(kept, probabilities, _CONFIDENCE_PENALTY)
    return ranks.sum(axis=0) * (1 - confidence.mean(axis=0))


def _majority(predicted: np.ndarray, probabilities: np.ndarray | None) -> np.ndarray:
    """A tie goes to the higher mean probability, or without probabilities to the later class: PD."""
    count = predicted.max(initial=0) + 1 if probabilities is None else probabilities.shape[-1]
    votes = np.eye(count)[predicted].sum(axis=0)
    tie_break = np.arange(count) / count if probabilities is None else probabilities.mean(axis=0)
    return (votes + tie_break / 2).argmax(axis=1)


class FusionPredictor(Predictor):
    stored_as = "fusion"

    def __init__(self, members: Sequence[Predictor], rule: str, top_k: int | None = None) -> None:
        self.members, self.rule, self.top_k = list(members), rule, top_k
        self.classes = self.members[0].classes

    def preprocess(self, source: Source) -> list[Any]:
        return [member.preprocess(source) for member in self.members]

    def predict(self, inputs: Sequence[Any]) -> ModelOutput:
        answers = [member.predict([each[i] for each in inputs]) for i, member in enumerate(self.members)]
        return vote(self.rule, answers, self.top_k)

    def describe_input(self) -> str:
        return self.members[0].describe_input()

    def write(self, folder: Path) -> dict[str, Any]:
        for i, member in enumerate(self.members):
            save_predictor(member, folder / f"member-{i}")
        return {"members": len(self.members), "rule": self.rule, "top_k": self.top_k}

    @classmethod
    def read(cls, folder: Path, classes: list[str], settings: dict[str, Any]) -> Self:
        members = [load_predictor(folder / f"member-{i}") for i in range(settings["members"])]
        return cls(members, settings["rule"], settings["top_k"])

    def requirements(self) -> set[str]:
        return set().union(*(member.requirements() for member in self.members))

    def inputs_in(self, folder: Path) -> list[Path]:
        return self.members[0].inputs_in(folder)

    def explain(self, prepared: Any) -> np.ndarray | None:
        """The members' pictures side by side: they may crop differently, so they can't be averaged."""
        explained = (member.explain(own) for member, own in zip(self.members, prepared, strict=True))
        pictures = [picture for picture in explained if picture is not None]
        if not pictures:
            return None
        height = max(len(picture) for picture in pictures)
        return np.hstack([np.pad(each, ((0, height - len(each)), (0, 0), (0, 0))) for each in pictures])
