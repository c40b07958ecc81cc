"""The model card that each logged model and registered version carries."""

import math
import re
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from pdlightning.caveats import explain_caveats
from pdlightning.evaluation.summary import TITLES, Summary, with_interval
from pdlightning.inference.model import Model
from pdlightning.models.onnx_card import onnx_section
from pdlightning.tracking.markdown import as_markdown

EVALUATIONS_HEADING = "### Later evaluations"
RESULT_TITLES = ["Run", "Samples", "Subjects", "Majority", "Accuracy", "AUROC", "Marks"]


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
        "Results on other data may differ. Score the model on your data with `pdlightning evaluate` first.",
    ]
    sections = [
        *(f"**{caveat}**" for caveat in explain_caveats(tags)),
        "\n".join(f"- **{name}:** {as_markdown(text)}" for name, text in facts.items() if text),
        "### Test metrics",
        _metrics(summary),
        "### Limits",
        "\n".join(f"- {limit}" for limit in limits),
    ]
    return "\n\n".join(filter(None, ["## Model card", *sections, onnx_section(model).rstrip()])) + "\n"


def result_cells(result: Mapping[Hashable, Any]) -> list[str]:
    """Returns the cells under RESULT_TITLES, from a run's id, test metrics and marks."""

    def number(key: str, digits: int) -> str:
        return "-" if math.isnan(result[key]) else f"{result[key]:.{digits}f}"

    def metric(key: str) -> str:
        bounds = result[f"{key}_low"], result[f"{key}_high"]
        return (
            "-"
            if math.isnan(result[key])
            else with_interval(result[key], None if math.isnan(bounds[0]) else bounds)
        )

    return [
        (result["run_id"] or "")[:8],
        number("test/samples", 0),
        number("test/subjects", 0),
        number("test/majority_baseline", 3),
        metric("test/accuracy"),
        metric("test/auroc"),
        ", ".join(result["marks"]),
    ]


def evaluations_section(evaluations: Sequence[Mapping[Any, Any]]) -> str:
    """Returns the part of a card that lists a model's results on other cohorts, or "" if it has none."""
    rows = [["Cohort", *RESULT_TITLES], ["---"] * (1 + len(RESULT_TITLES))]
    rows += [[as_markdown(result["cohort"]), *result_cells(result)] for result in evaluations]
    table = "".join(f"| {' | '.join(row)} |\n" for row in rows)
    return f"{EVALUATIONS_HEADING}\n\n{table}" if evaluations else ""


def as_description(markdown: str) -> str:
    """Returns Markdown for MLflow's UI, which leaves no space between a table's columns."""
    return re.sub(r"(?<!---) \| ", "&emsp; | ", markdown)


def _metrics(summary: Summary | None) -> str:
    if summary is None:
        return "The test set has not been scored."
    rows = [
        f"| {title} | {summary.text(name)} |" for name, title in TITLES.items() if name in summary.metrics
    ]
    baseline = f"Always answering the most common class gives an accuracy of {summary.majority:.3f}."
    head = f"{summary.counts()}. {baseline} {summary.verdict()}".rstrip()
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
            f" The answer is {model.classes[1]} if its raw probability is at least {threshold:.4g}. "
            "This threshold was also chosen on validation data."
        )
    return text
