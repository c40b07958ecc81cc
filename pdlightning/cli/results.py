"""Commands that read finished runs: compare, fuse and report."""

import math
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import pdlightning
from pdlightning.cli.output import AsJson, RunId, UnrelatedIds, print_json, print_result, print_table
from pdlightning.console import notice

if TYPE_CHECKING:
    from pdlightning.reports.compare import Comparison

app = typer.Typer()

_METRICS = ("accuracy", "balanced_accuracy", "auroc", "recall", "specificity", "ece")


@app.command()
def compare(
    runs: Annotated[
        list[str],
        typer.Argument(
            metavar="RUN",
            help="Two or more run ids, NAME@ALIAS or NAME/VERSION. KEY=VALUE settings apply to --cohort.",
        ),
    ],
    cohort: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR", help="Score every model on this cohort, without the subjects that any has seen."
        ),
    ] = None,
    training_data: Annotated[
        list[Path] | None,
        typer.Option(metavar="DIR", help="Where a model's training data is, if it has moved."),
    ] = None,
    unrelated_ids: UnrelatedIds = False,
    as_json: AsJson = False,
) -> None:
    """Show runs or models side by side, and test their differences."""
    table = pdlightning.compare(runs, cohort=cohort, training_data=training_data, unrelated_ids=unrelated_ids)
    print_json(_as_json(table)) if as_json else _print_comparison(table)


@app.command()
def fuse(
    runs: Annotated[
        list[str], typer.Argument(metavar="RUN", help="Two or more run ids, or their first characters.")
    ],
    rule: Annotated[
        str, typer.Option(help="soft, hard or fuzzy. To join spirals with waves: soft, hard or pool.")
    ] = "soft",
    top_k: Annotated[
        int | None, typer.Option(help="For fuzzy: how many of each model's top classes count. Default: all.")
    ] = None,
    name: Annotated[str | None, typer.Option(help="The new run's name.")] = None,
    as_json: AsJson = False,
) -> None:
    """Join runs into an ensemble. The result is recorded as a run."""
    print_result(pdlightning.fuse(runs, rule, top_k=top_k, name=name), as_json)


@app.command()
def report(
    run: RunId,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Where to write the page. Default: report-RUN.html.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Write an HTML report on a run, study or sweep. Its tables also come as CSV, Markdown and LaTeX."""
    from pdlightning.reports.page import tables_folder

    page = pdlightning.report(run, output)
    if as_json:
        print_json({"report": page, "tables": tables_folder(page)})
        return
    print(page)
    notice(f"Its tables are in {tables_folder(page)}, as CSV, Markdown and LaTeX.")


def _as_json(table: "Comparison") -> dict[str, Any]:
    runs = table[["run_id", "name", "marks"]].to_dict("records")
    tests = table.tests.to_dict("records")
    for test in tests:
        ends = test.pop("low"), test.pop("high")
        test["interval"] = None if math.isnan(ends[0]) else ends
    return {
        "runs": [run | summary.to_dict() for run, summary in zip(runs, table.summaries, strict=True)],
        "tests": tests,
        "untested": table.untested,
    }


def _print_comparison(table: "Comparison") -> None:
    from pdlightning.evaluation.summary import TITLES, p_text, with_interval

    lines = []
    for row, summary in zip(table.itertuples(), table.summaries, strict=True):
        counts = row.samples, row.subjects, row.majority
        lines.append([row.run_id[:8], row.name, *counts, *map(summary.text, _METRICS), ", ".join(row.marks)])
    titles = [TITLES[name] for name in _METRICS]
    print_table(["Run", "Name", "Samples", "Subjects", "Majority", *titles, "Marks"], lines)
    tests = []
    for each in table.tests.itertuples():
        pair = f"{each.second[:8]} - {each.first[:8]}"
        difference = "" if math.isnan(each.low) else with_interval(each.difference, (each.low, each.high))
        tests.append([pair, TITLES[each.metric], difference, each.test, p_text(each.p), p_text(each.p_holm)])
    if tests:
        print(
            "\nPaired tests, with 95% intervals. Holm's correction is over the pairs of each metric and test."
        )
        print_table(["Runs", "Metric", "Difference", "Test", "p", "p (Holm)"], tests)
    if table.untested:
        pairs = ", ".join(f"{first[:8]} and {second[:8]}" for first, second in table.untested)
        print(f"\nNot tested, since their test samples or labels differ: {pairs}.")
        print("To score them on the same subjects, add --cohort DIR.")
