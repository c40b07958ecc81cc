"""The sections on one run, on a sweep, and on what any run stored."""

import pandas as pd

from pdlightning.evaluation.summary import TITLES, summarize
from pdlightning.inference.errors import UserError
from pdlightning.inference.spreadsheet import from_csv
from pdlightning.studies.report.groups import Group
from pdlightning.studies.report.parts import Estimate, Picture, Section, Table
from pdlightning.studies.report.tables import differences_table, results_table
from pdlightning.studies.results import Row, Run, agreed

# The figures that every run may have, in reading order. A study's report draws these across its rows.
_USUAL = {
    "roc": "ROC curve on the test set",
    "confusion_matrix": "Confusion matrix on the test set",
    "reliability": "Reliability diagram, before any calibration",
    "confidence": "Confidence of right and wrong answers",
    "learning_curves": "Learning curves",
    "umap": "UMAP of the pooled features",
    "gradcam": "Grad-CAM",
    "attention": "Attention maps",
}


def result_sections(run: Run, rows: list[Row]) -> list[Section]:
    if run.kind == "study":
        return []
    if run.kind == "sweep":
        winner = [_result(row.first, [row], f"Result of the winner, {row.label}") for row in rows]
        return winner or [
            Section("Result", warning="No trial of this sweep has been scored on the test set.")
        ]
    return [_result(run, rows, "Result"), *_members(run, rows)]


def figure_sections(run: Run, rows: list[Row]) -> list[Section]:
    sections = stored_sections(run)
    if run.kind == "sweep" and rows:
        sections += stored_sections(rows[0].first, " of the winning trial")
    if run.kind == "folds" and run.children:
        sections += stored_sections(
            run.children[0], " of the first fold", names={"learning_curves", "umap", "gradcam", "attention"}
        )
    return sections


def stored_sections(
    run: Run, of: str = "", beyond_the_usual: bool = False, names: set[str] | None = None
) -> list[Section]:
    """A run's own figures/ and tables/, whatever method made them."""
    order = {name: position for position, name in enumerate(_USUAL)}
    pictures = [
        Picture.stored(file, _USUAL.get(file.stem, _words(file.stem)))
        for file in sorted(run.files("figures", ".png"), key=lambda file: order.get(file.stem, len(order)))
        if not (beyond_the_usual and file.stem in _USUAL) and (names is None or file.stem in names)
    ]
    tables = [
        Table(_words(file.stem), from_csv(file), marks=tuple(run.marks))
        for file in ([] if names else run.files("tables", ".csv"))
    ]
    return [Section(f"Figures{of}", figures=pictures), Section(f"Tables{of}", tables=tables)]


def record_sections(run: Run, rows: list[Row]) -> list[Section]:
    """What a reader needs to find the runs again, and to repeat them."""
    runs = [each for row in rows for each in row.runs] or [run]
    params = agreed([each.record.params for each in runs])
    tags = {
        key: value for key, value in (runs[0].record.tags | run.record.tags).items() if _is_provenance(key)
    }
    tables = [Table("Settings", pd.DataFrame(sorted((params | tags).items()), columns=["Key", "Value"]))]
    if run.kind == "study" and rows:
        lines = [
            {
                "Run": each.record.id,
                "Name": each.record.name,
                "Split": each.record.tags.get("split_digest", ""),
            }
            for each in runs
        ]
        tables.append(Table("Runs", pd.DataFrame(lines)))
    note = "The settings that all rows share, and the runs behind the rows." if run.kind == "study" else ""
    return [Section("Record", note, tables, folded=True)]


def _result(run: Run, rows: list[Row], heading: str) -> Section:
    sides = {"Test": rows[0].summary} if rows else {}
    if run.val is not None and len(run.val):
        sides["Validation"] = summarize(run.val, run.record.classes)
    tables = [results_table("Headline", rows)] if rows else []
    if sides:
        frame = pd.DataFrame(
            {"Metric": title} | {side: Estimate.of(summary, name) for side, summary in sides.items()}
            for name, title in TITLES.items()
        )
        note = " ".join(f"{side}: {summary.counts()}." for side, summary in sides.items())
        if "Validation" in sides:
            note += " Validation data may have chosen the model, so its figures are optimistic."
        tables.append(Table("All metrics", frame, note))
    if not rows:
        state = (
            "has not scored its test set" if run.record.status == "FINISHED" else f"is {run.record.status}"
        )
        return Section(heading, tables=tables, warning=f"This run {state}, so there is no test result.")
    classes = run.record.classes
    note = (
        f"{classes[1]} is the positive class, against {classes[0]}."
        if len(classes) == 2
        else (f"Classes: {', '.join(classes)}. Metrics of one class against the rest are averaged.")
    )
    if rows[0].summary.at_chance() and not run.is_control:
        note += " The result is at chance: its interval covers what guessing would give."
    return Section(heading, note, tables + _folds(run))


def _folds(run: Run) -> list[Table]:
    table = run.scored()
    right = (table["label"] == table["prediction"]).rename("right")
    frame = (
        table.join(right)
        .groupby(["repeat", "fold"], as_index=False)
        .agg(Samples=("sample", "nunique"), Subjects=("subject", "nunique"), Accuracy=("right", "mean"))
        .rename(columns=str.capitalize)
    )
    return (
        [Table("Folds", frame, "Folds share training data, so their spread is no interval.")]
        if len(frame) > 1
        else []
    )


def _members(run: Run, rows: list[Row]) -> list[Section]:
    if run.kind != "fusion" or not rows:
        return []
    try:
        members = [
            Run(run.store, run.store.run(run_id)) for run_id in run.record.params["fusion.members"].split()
        ]
    except UserError as error:
        return [Section("Members", f"They can't be shown. {error}")]
    group = Group(
        "", [*(Row(f"{each.record.name} ({each.record.id[:8]})", [each]) for each in members), *rows]
    )
    pairs = [(member, rows[0]) for member in group.results[:-1]]
    tables = [
        results_table("Members and their fusion", group.rows),
        differences_table("Gain over each member", group, pairs),
    ]
    return [Section("Members", tables=[table for table in tables if table])]


def _is_provenance(tag: str) -> bool:
    return tag.startswith(("dataset_digest", "version.", "mlflow.source.git.", "git_"))


def _words(name: str) -> str:
    words = name.replace("_", " ").replace("-", " ")
    return words[:1].upper() + words[1:]
