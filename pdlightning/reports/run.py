"""The sections on one run, and on what any run stored."""

from collections.abc import Container

import pandas as pd

from pdlightning.caveats import AS_PUBLISHED
from pdlightning.config.loading import common_items
from pdlightning.evaluation.summary import TITLES, summarize
from pdlightning.inference.errors import UserError
from pdlightning.inference.spreadsheet import from_csv
from pdlightning.reports import findings
from pdlightning.reports.differences import PairedTests
from pdlightning.reports.findings import Finding
from pdlightning.reports.groups import Group
from pdlightning.reports.parts import Estimate, FigureImage, Section, Table
from pdlightning.reports.paths import ReportedRun, without_paths
from pdlightning.reports.rows import ResultRow, why_no_result
from pdlightning.reports.tables import differences_table, results_table
from pdlightning.tracking.stored_run import StoredRun

_OF_PREDICTIONS = {
    "roc": "ROC curve",
    "confusion_matrix": "Confusion matrix",
    "reliability": "Reliability diagram, before any calibration",
    "confidence": "Confidence of right and wrong answers",
}
# The captions of the figures that any run may have, in reading order.
USUAL_FIGURES = _OF_PREDICTIONS | {
    "learning_curves": "Learning curves",
    "umap": "UMAP of the pooled features",
    "gradcam": "Grad-CAM",
    "attention": "Attention maps",
}
_PROVENANCE = ("dataset_digest", "version.", "mlflow.source.git.", "git_")


def finding(run: StoredRun, rows: list[ResultRow], members: PairedTests | None) -> Finding:
    """Returns the finding about a run, an evaluation or a fusion."""
    if not rows:
        return Finding(f"This run {why_no_result(run)}, so there is no test result.", caveats=run.caveats)
    if members:
        rule, names = run.record.params["fusion.rule"], "; ".join(member.label for member, _ in members.pairs)
        return findings.of_row(
            rows[0], "the fusion", f"A {rule} fusion with its members: {names}.", [members]
        )
    model = run.record.tags.get("model") or rows[0].param("model.backbone") or run.record.tags.get("method")
    named = f"One model ({model})" if model else "One model"
    return findings.of_row(rows[0], "this model", f"{named}, against guessing.")


def member_tests(run: StoredRun, rows: list[ResultRow]) -> PairedTests | None:
    """Pairs a fusion with each of its members, if they can all be read from the store."""
    if run.type != "fusion" or not rows:
        return None
    try:
        records = [run.store.run(run_id) for run_id in run.record.params["fusion.members"].split()]
        members = [ReportedRun.of(run.store, record) for record in records]
        for member in members:
            member.scored()
    except UserError:
        return None
    labels = [
        f"{one.record.name} ({one.record.id[:8]}{', deleted' * one.record.is_deleted})" for one in members
    ]
    pairs = [(ResultRow(label, [member]), rows[0]) for label, member in zip(labels, members, strict=True)]
    return PairedTests("Gain over each member", pairs, of_fusions=True)


def member_sections(run: StoredRun, rows: list[ResultRow], tests: PairedTests | None) -> list[Section]:
    """Returns a fusion's members, and its gain over each."""
    if not tests:
        note = "They can't be shown, since one of them has no test result in the store."
        return [Section("Members", note)] if run.type == "fusion" and rows else []
    group = Group("", [*(member for member, _ in tests.pairs), *rows])
    tables = [results_table("Members and their fusion", group.rows), *differences_table(tests, group)]
    return [Section("Members", tables=tables)]


def figure_sections(run: StoredRun, rows: list[ResultRow]) -> list[Section]:
    """Returns what the run stored, and what its winner or first fold did."""
    sections = stored_sections(run)
    if run.type == "sweep" and rows:
        sections += stored_sections(rows[0].first, " of the winner")
    if run.type == "folds" and run.children:
        fold = run.children[0]
        sections += stored_sections(
            fold, f" of fold {fold.record.params.get('split.only', 0)}", without=_OF_PREDICTIONS
        )
    return sections


def stored_sections(run: StoredRun, of: str = "", without: Container[str] = ()) -> list[Section]:
    """Returns a run's own figures/ and tables/, whatever method made them."""
    files = {file.stem: file for file in run.files("figures", ".png") if file.stem not in without}
    names = [name for name in USUAL_FIGURES | files if name in files]
    pictures = [FigureImage.stored(files[name], USUAL_FIGURES.get(name, _words(name))) for name in names]
    of_validation = files.keys() & _OF_PREDICTIONS and not run.is_scored
    note = "These show the validation set." if of_validation else ""
    tables = [
        Table(_words(file.stem), from_csv(file), caveats=tuple(run.caveats))
        for file in run.files("tables", ".csv")
    ]
    return [Section(f"Figures{of}", note, figures=pictures), Section(f"Tables{of}", tables=tables)]


def record_sections(run: StoredRun, rows: list[ResultRow]) -> list[Section]:
    """Returns the settings and ids that a reader needs to find the runs again, and to repeat them."""
    records = [each.record for row in rows for each in row.runs] or [run.record]
    tags = common_items([record.tags for record in records])
    settings = without_paths(common_items([record.params for record in records]))
    settings |= {key: value for key, value in tags.items() if key.startswith(_PROVENANCE)}
    tables = [Table("Settings", pd.DataFrame(sorted(settings.items()), columns=["Key", "Value"]))]
    if len(records) == 1:
        return [Section("Record", tables=tables + (_folds(rows[0].first) if rows else []), folded=True)]
    lines = [(record.id, record.name, record.tags.get("split_digest", "")) for record in records]
    tables.append(Table("Runs", pd.DataFrame(lines, columns=["Run", "Name", "Split"])))
    note = "The settings that all rows share, and the runs behind them."
    return [Section("Record", note, tables, folded=True)]


def result_section(run: StoredRun, rows: list[ResultRow], heading: str = "Result") -> Section:
    """Returns a run's metrics on its test and validation sets."""
    if not rows:
        return Section(heading, tables=_all_metrics(run, rows))
    classes = run.record.classes
    note = f"The classes are {', '.join(classes)}. Metrics of one class against the rest are averaged."
    if len(classes) == 2:
        note = f"The positive class is {classes[1]}, against {classes[0]}."
    if data := run.record.tags.get("data"):
        note += f" The data: {data}."
    return Section(heading, note, [results_table("Headline", rows), *_all_metrics(run, rows)])


def _all_metrics(run: StoredRun, rows: list[ResultRow]) -> list[Table]:
    sides = {"Test": rows[0].summary} if rows else {}
    # As published, the validation rows are the test rows.
    if run.val is not None and len(run.val) and not (rows and AS_PUBLISHED in run.caveats):
        sides["Validation"] = summarize(run.val, run.record.classes)
    frame = pd.DataFrame(
        {"Metric": title} | {side: Estimate.of(summary, name) for side, summary in sides.items()}
        for name, title in TITLES.items()
    )
    notes, metrics = [f"{side}: {summary.counts()}." for side, summary in sides.items()], run.record.metrics
    if "Validation" in sides:
        notes.append("Validation data may have chosen the model, which makes its figures optimistic.")
    if "test/ece_calibrated" in metrics:
        notes.append(f"After temperature scaling, the test ECE is {metrics['test/ece_calibrated']:.3f}.")
    if "threshold" in metrics:
        notes.append("Answers follow a threshold that was chosen on validation data for its sensitivity.")
    return [Table("All metrics", frame, " ".join(notes))] if sides else []


def _folds(run: StoredRun) -> list[Table]:
    table = run.scored()
    frame = (
        table.assign(right=table["label"] == table["prediction"])
        .groupby(["repeat", "fold"], as_index=False)
        .agg(Samples=("sample", "nunique"), Subjects=("subject", "nunique"), Accuracy=("right", "mean"))
        .rename(columns=str.capitalize)
    )
    note = "Folds share training data, so their spread is not a confidence interval."
    return [Table("Folds", frame, note)] if len(frame) > 1 else []


def _words(name: str) -> str:
    words = name.replace("_", " ").replace("-", " ")
    return words[:1].upper() + words[1:]
