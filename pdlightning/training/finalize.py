"""The end of every run, whatever its method: scores, predictions, the model, then the figures."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Self

import pandas as pd

from pdlightning.config.experiment import OutputsConfig
from pdlightning.console import notice, progress
from pdlightning.evaluation.calibration import choose_threshold, fit_temperature
from pdlightning.evaluation.metrics import score
from pdlightning.evaluation.predictions import labels_of, output_of, probabilities_of, with_threshold
from pdlightning.evaluation.summary import Summary, point_metrics, summarize
from pdlightning.inference.model import Calibration, Model
from pdlightning.methods.cross_validation import Outcome
from pdlightning.models.card import model_card
from pdlightning.models.packaging import write_model
from pdlightning.tracking.logger import RunLogger
from pdlightning.tracking.store import MODEL_ID, REPORT, RunRecord, Store
from pdlightning.training.description import describe_result

MODEL_ANSWERS = "predictions/model_check.csv"
_CHECKED_FILES = 2
_RESULT_FILES = ("predictions", "tables", "figures", "summary.json", "model_card.md", REPORT)


@dataclass(frozen=True)
class RunResult:
    """What `train` and the other commands that make a run return."""

    run_id: str
    metrics: dict[str, float]
    summary: Summary | None  # of the test set, if it was scored
    name: str = ""
    tags: dict[str, str] = field(default_factory=dict)

    @classmethod
    def stored(cls, store: Store, run: RunRecord) -> Self:
        """Reads the result of a finished run."""
        file = store.download(run.id, "summary.json")
        summary = Summary.from_dict(json.loads(file.read_bytes())) if file else None
        return cls(run.id, dict(sorted(run.metrics.items())), summary, run.name, run.tags)


def finalize_run(
    logger: RunLogger,
    outcome: Outcome,
    classes: Sequence[str],
    outputs: OutputsConfig | None = None,
    examples: pd.DataFrame | None = None,
) -> RunResult:
    """Calibrates and scores an outcome, and logs its predictions, tables, model and figures.

    `examples` are rows of the cohort. A model that didn't itself make the run's predictions answers for
    a few of them, so that `register` has answers to check it against.
    """
    outputs, details = outputs or OutputsConfig(), outcome.details
    val, test, calibration = outcome.val, outcome.test, Calibration()
    # As published, the validation rows are the test rows, and nothing more is fitted to them.
    if val is not None and logger.tags.get("as_published") != "true":
        calibration = _fit_calibration(val, classes, outputs)
        val, test = (None if t is None else _calibrated(t, val, classes, outputs) for t in (val, test))
    summary = None if test is None else summarize(test, classes)
    results = dict(details.metrics) | _results(val, test, summary, calibration, classes)
    if val is not None and not logger.has_curves and "best_epoch" not in results:
        results |= {f"val/{name}": value for name, value in point_metrics(val, classes).items()}
    _withdraw_earlier_results(logger, is_scored=summary is not None, has_model=outcome.predictor is not None)
    logger.log_results(results)
    logger.set_tags(dict(details.tags) | ({"one_class": summary.one_class} if summary else {}))

    tables = {"predictions/val": val, "predictions/test": test, "split": details.split}
    for name, table in (tables | {f"tables/{name}": table for name, table in details.tables.items()}).items():
        if table is not None:
            logger.log_table(f"{name}.csv", table)
    if summary:
        logger.log_text("summary.json", json.dumps(summary.to_dict(), indent=1))
    scored = val if test is None else test
    if outcome.predictor is not None:
        has_probabilities = scored is None or probabilities_of(scored, classes) is not None
        model = Model(outcome.predictor, calibration, logger.run_id, has_probabilities)
        if examples is not None:
            rows = examples.head(_CHECKED_FILES)
            answers = model.answer(list(rows["path"])).drop(columns=["path", "model", "error"])
            logger.log_table(MODEL_ANSWERS, answers.assign(sample=list(rows["sample"])))
        card = model_card(model, details.procedure, summary, results, logger.tags)
        logger.log_text("model_card.md", card)
        logger.log_model(partial(write_model, model, card), list(results))
    if outputs.figures:
        _log_figures(logger, outcome, scored, classes)
    logger.description = describe_result(summary, logger.metrics, logger.tags)
    return RunResult(logger.run_id, logger.metrics, summary, logger.run.name, logger.tags)


def _withdraw_earlier_results(logger: RunLogger, is_scored: bool, has_model: bool) -> None:
    """Removes what a resumed run holds of an earlier model, and won't overwrite."""
    tags = [] if has_model else [MODEL_ID]
    logger.withdraw(_RESULT_FILES, tags if is_scored else [*tags, "one_class"])


def _fit_calibration(val: pd.DataFrame, classes: Sequence[str], outputs: OutputsConfig) -> Calibration:
    # Repeats bring no new evidence.
    rows = val.drop_duplicates("sample")
    labels, probabilities = labels_of(rows, classes), probabilities_of(rows, classes)
    target = outputs.target_sensitivity
    if probabilities is None:
        if target:
            notice("outputs.target_sensitivity was not applied: this model gives no probabilities.")
        return Calibration()
    threshold = choose_threshold(labels, probabilities, target) if target else None
    return Calibration(fit_temperature(labels, probabilities), threshold)


def _calibrated(
    table: pd.DataFrame, val: pd.DataFrame, classes: Sequence[str], outputs: OutputsConfig
) -> pd.DataFrame:
    """Each fold by its own validation rows: those of another fold include its test subjects."""
    if probabilities_of(val, classes) is None:
        return table
    own_val = {key: rows for key, rows in val.groupby(["repeat", "fold"])}  # noqa: C416
    parts = []
    for key, rows in table.reset_index(drop=True).groupby(["repeat", "fold"]):
        if key not in own_val:
            return table
        calibration = _fit_calibration(own_val[key], classes, outputs)
        answers = rows.assign(**calibration.columns(output_of(rows, classes), classes))
        parts.append(with_threshold(answers, calibration.threshold))
    return pd.concat(parts).sort_index()


def _results(
    val: pd.DataFrame | None,
    test: pd.DataFrame | None,
    summary: Summary | None,
    calibration: Calibration,
    classes: Sequence[str],
) -> dict[str, float]:
    results = {name: value for name, value in vars(calibration).items() if value is not None}
    if val is not None:
        results |= {f"best_val/{name}": value for name, value in point_metrics(val, classes).items()}
    if test is None or summary is None:
        return results
    results |= {f"test/{name}": value for name, value in summary.metrics.items()}
    results |= {"test/samples": summary.samples, "test/subjects": summary.subjects}
    results["test/majority_baseline"] = summary.majority
    for name, interval in summary.intervals.items():
        if interval:
            results |= {f"test/{name}_low": interval[0], f"test/{name}_high": interval[1]}
    columns = [f"calibrated_{name}" for name in classes]
    if set(columns) <= set(test):
        repeats = [
            score(labels_of(rows, classes), rows[columns].to_numpy()) for _, rows in test.groupby("repeat")
        ]
        results["test/ece_calibrated"] = sum(scores["ece"] for scores in repeats) / len(repeats)
    return results


def _log_figures(
    logger: RunLogger, outcome: Outcome, scored: pd.DataFrame | None, classes: Sequence[str]
) -> None:
    from pdlightning.evaluation.figures import prediction_figures

    # The method's own come last, and UMAP, which is slow to start, is the last of those.
    part = "Validation set" if outcome.test is None else "Test set"
    figures = {} if scored is None else prediction_figures(scored, classes, part)
    for name, draw in progress((figures | dict(outcome.details.figures)).items(), "Figures"):
        logger.log_figure(f"figures/{name}.png", draw)
