"""The whole path on phantoms: hospitals' scans, a study by site, the registry, a prediction and a report."""

from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from pdlightning.config.loading import Overrides, parse_overrides
from pdlightning.config.shipped import SHIPPED
from pdlightning.config.study import load_study
from pdlightning.console import notice
from pdlightning.inference.errors import UserError
from pdlightning.models.loading import load_model
from pdlightning.models.register import register
from pdlightning.phantoms import synth
from pdlightning.reports.page import check_page, report
from pdlightning.studies.commands import workers_for
from pdlightning.studies.grid import expand_grid
from pdlightning.studies.study import StudyResult, run_study
from pdlightning.tracking.store import open_store
from pdlightning.training.finalize import RunResult

MODEL, ALIAS = "demo", "champion"
_NEW_SUBJECTS = 16


@dataclass(frozen=True)
class Demo:
    """What the demo made."""

    study: StudyResult
    headline: RunResult  # the run that was registered
    answer: pd.Series
    true_label: str
    report: Path


def demo(
    overrides: Overrides | None = None, folder: str | Path = "pdlightning-demo", subjects: int = 120
) -> Demo:
    """Writes phantoms to `folder`, runs the clinical study, registers its headline, predicts and reports."""
    folder = Path(folder).expanduser()
    scans, new_scans = folder / f"hospitals-{subjects}", folder / "new-scans"
    settings = {"data.root": str(scans), "tracking.experiment": "demo"} | parse_overrides(overrides)
    definition = load_study(SHIPPED / "datspect/clinical.yaml", settings)
    grid = expand_grid(definition)
    if not grid.headline:
        raise UserError("The demo registers its study's headline. Leave `headline` as it is.")
    check_page(folder / "report.html")

    with workers_for("study", grid.experiments):
        notice(f"1/5 Phantoms: DaT-SPECT scans of {subjects} made-up subjects at four hospitals, in {scans}")
        for seed, (out, count) in enumerate([(scans, subjects), (new_scans, _NEW_SUBJECTS)]):
            if not out.exists():
                synth("clinical", out, count, seed=seed)
        notice(
            "2/5 Fitting binding ratios, a small network and their fusion, leaving out each hospital in turn"
        )
        study = run_study(definition, grid)
    if study.failed:
        raise UserError("The demo's training failed: " + "; ".join(study.failed.values()))

    headline = study.rows[grid.headline.label][0]
    notice(f"3/5 Registering the {grid.headline.label} as {MODEL}@{ALIAS}")
    register(headline.id, MODEL, ALIAS)
    notice("4/5 Predicting on a new subject's DICOM file")
    scan = pd.read_csv(new_scans / "labels.csv").iloc[0]
    answer = load_model(f"{MODEL}@{ALIAS}").predict(new_scans / scan["path"]).iloc[0]
    notice("5/5 Writing the report")
    page = report(study.run_id, folder / "report.html")
    return Demo(study, RunResult.stored(open_store(), headline), answer, scan["label"], page)
