"""The whole path on phantoms: data, two protocols, the registry, a prediction and a report."""

from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from pdlightning.config.loading import Overrides, parse_overrides
from pdlightning.config.shipped import SHIPPED
from pdlightning.config.study import load_study
from pdlightning.console import notice
from pdlightning.data.splits import make_splits
from pdlightning.inference.errors import UserError
from pdlightning.models.register import register
from pdlightning.models.registry import load_model
from pdlightning.phantoms import synth
from pdlightning.reports import check_page, report
from pdlightning.studies.commands import workers_for
from pdlightning.studies.grid import expand_grid
from pdlightning.studies.study import StudyResult, run_study
from pdlightning.tracking.store import RunRecord, open_store
from pdlightning.training.finalize import RunResult

MODEL, ALIAS = "demo", "champion"


@dataclass(frozen=True)
class Demo:
    """What the demo made."""

    study: StudyResult
    winner: RunResult
    answer: pd.Series
    true_label: str
    report: Path


def demo(
    overrides: Overrides | None = None, folder: str | Path = "pdlightning-demo", subjects: int = 200
) -> Demo:
    """Writes phantoms to `folder`, trains on them, registers the better run, predicts and reports."""
    folder = Path(folder).expanduser()
    scans = folder / f"phantoms-{subjects}"
    settings = {"data.root": str(scans), "tracking.experiment": "demo"} | parse_overrides(overrides)
    definition = load_study(SHIPPED / "demo.yaml", settings)
    grid = expand_grid(definition)
    check_page(folder / "report.html")

    notice(f"1/5 Phantoms: DaT-SPECT scans of {subjects} made-up subjects, as DICOM, in {scans}")
    if not scans.exists():
        synth("ppmi", scans, subjects)
    notice("2/5 Training a small network under two protocols")
    with workers_for("study", grid.experiments):
        study = run_study(definition, grid)
    if study.failed:
        raise UserError("The demo's training failed: " + "; ".join(study.failed.values()))

    winner = max((runs[0] for runs in study.rows.values()), key=_validation_score)
    notice(f"3/5 Registering {winner.name}, the better one on the validation subjects, as {MODEL}@{ALIAS}")
    register(winner.id, MODEL, ALIAS)
    notice("4/5 Predicting on a DICOM file of a test subject")
    scan = make_splits(grid.experiments[0]).folds[0].test.iloc[0]
    answer = load_model(f"{MODEL}@{ALIAS}").predict(scan["path"]).iloc[0]
    notice("5/5 Writing the report")
    page = report(study.run_id, folder / "report.html")
    return Demo(study, RunResult.stored(open_store(), winner), answer, scan["label"], page)


def _validation_score(run: RunRecord) -> tuple[float, float]:
    return run.metrics["best_val/accuracy"], -run.metrics["best_val/loss"]
