"""The model card that each logged model and registered version carries."""

import math
import re
from collections.abc import Mapping

from pdlightning.caveats import explain_caveats
from pdlightning.evaluation.summary import TITLES, Summary
from pdlightning.inference.model import Model


def run_note(summary: Summary, tags: Mapping[str, str]) -> str:
    """Returns the description that MLflow's UI shows on the run's page."""
    shown = ", ".join(f"{TITLES[name]} {summary.text(name)}" for name in ("accuracy", "auroc"))
    result = (
        f"Test set, {summary.counts()}: {shown}. The most common class has a share of {summary.majority:.3f}."
    )
    return " ".join(filter(None, [result, summary.verdict(), *explain_caveats(tags)]))


def model_card(
    model: Model,
    procedure: str,
    summary: Summary | None,
    results: Mapping[str, float],
    tags: Mapping[str, str],
) -> str:
    """Returns the model card, as Markdown."""
    positive = f" ({model.classes[1]} is the positive class)" if len(model.classes) == 2 else ""
    facts = {
        "Task": tags.get("task", ""),
        "Classes": ", ".join(model.classes) + positive,
        "Input": model.predictor.describe_input(),
        "Data": tags.get("data", ""),
        "Procedure": procedure,
        "Calibration": _calibration(model, results),
        "Run": model.name,
    }
    limits = [
        "For research, not diagnosis.",
        "Tested on one source only. Score it on your own cohort with `pdlightning evaluate` first.",
        *explain_caveats(tags),
    ]
    sections = [
        "\n".join(f"- **{name}:** {_plain(text)}" for name, text in facts.items() if text),
        "### Test metrics",
        _metrics(summary),
        "### Limits",
        "\n".join(f"- {limit}" for limit in limits),
    ]
    return "\n\n".join(["## Model card", *sections]) + "\n"


def _metrics(summary: Summary | None) -> str:
    if summary is None:
        return "The test set has not been scored."
    rows = [
        f"| {title} | {summary.text(name)} |" for name, title in TITLES.items() if name in summary.metrics
    ]
    head = f"{summary.counts()}. Always answering the most common class gives {summary.majority:.3f}."
    head = f"{head} {summary.verdict()}".rstrip()
    return "\n".join([head, "", "| Metric | Value [95% interval] |", "| --- | --- |", *rows])


def _calibration(model: Model, results: Mapping[str, float]) -> str:
    temperature, threshold = model.calibration.temperature, model.calibration.threshold
    if temperature is None:
        return "None."
    text = f"Temperature {temperature:.2f}, fitted on validation data."
    if math.isfinite(after := results.get("test/ece_calibrated", math.nan)):
        text += f" Test ECE is {results['test/ece']:.3f} before it and {after:.3f} after."
    if threshold is not None:
        text += (
            f" The answer is {model.classes[1]} from a raw probability of {threshold:.4g}, chosen likewise."
        )
    return text


def _plain(text: str) -> str:
    """Escapes the user's text, which must not become Markdown or HTML."""
    return re.sub(r"([\\`*_\[\]<>|&$~])", r"\\\1", " ".join(text.split()))
