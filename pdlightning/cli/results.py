"""Commands that read finished runs: compare, fuse and report."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from pdlightning.cli.output import AsJson, RunId, print_json, print_result, print_table
from pdlightning.console import notice

if TYPE_CHECKING:
    from pdlightning.reports.compare import Comparison

app = typer.Typer()

RunIds = Annotated[
    list[str], typer.Argument(metavar="RUN RUN...", help="Run ids, or unique prefixes of them.")
]

_METRICS = ("accuracy", "balanced_accuracy", "auroc", "ece")


@app.command()
def compare(runs: RunIds, as_json: AsJson = False) -> None:
    """Show runs side by side, and test their differences."""
    from pdlightning.reports import compare as comparing

    comparison = comparing.compare(runs)
    if as_json:
        print_json(comparison.to_dict())
    else:
        _print_comparison(comparison)


@app.command()
def fuse(
    runs: RunIds,
    rule: Annotated[
        str, typer.Option(help="fuzzy, soft or hard; for spirals with waves, soft, hard or pool.")
    ] = "soft",
    top_k: Annotated[
        int | None, typer.Option(help="For fuzzy: the classes kept per model. Default: all.")
    ] = None,
    name: Annotated[str | None, typer.Option(help="The new run's name.")] = None,
    as_json: AsJson = False,
) -> None:
    """Join runs into an ensemble, as a run of its own."""
    from pdlightning.models import fuse as fusing

    print_result(fusing.fuse(runs, rule, top_k=top_k, name=name), as_json)


@app.command()
def report(
    run: RunId,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="The page. Default: report-RUN.html.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Write one HTML page on a run, study or sweep, with its tables in CSV, Markdown and LaTeX."""
    from pdlightning.reports import report as write_report
    from pdlightning.reports import tables_folder

    page = write_report(run, output)
    if as_json:
        print_json({"report": page, "tables": tables_folder(page)})
        return
    print(page)
    notice(f"Its tables are in {tables_folder(page)}, as CSV, Markdown and LaTeX.")


def _print_comparison(comparison: "Comparison") -> None:
    from pdlightning.evaluation.summary import TITLES, p_text, with_interval

    ids = [row.first.record.id[:8] for row in comparison.rows]
    lines = []
    for run_id, row in zip(ids, comparison.rows, strict=True):
        counts = row.summary.samples, row.summary.subjects, row.summary.majority
        lines.append([run_id, row.label, *counts, *map(row.summary.text, _METRICS), ", ".join(row.caveats)])
    titles = [TITLES[name] for name in _METRICS]
    print_table(["Run", "Name", "Samples", "Subjects", "Majority", *titles, "Marks"], lines)
    tests = []
    for each in comparison.differences:
        pair = f"{ids[each.second]} - {ids[each.first]}"
        difference = with_interval(each.difference, each.interval) if each.interval else ""
        tests.append([pair, TITLES[each.metric], difference, each.test, p_text(each.p), p_text(each.p_holm)])
    if tests:
        print(
            "\nPaired tests, with 95% intervals. Holm's correction is over the pairs of each metric and test."
        )
        print_table(["Runs", "Metric", "Difference", "Test", "p", "p (Holm)"], tests)
    if comparison.untested:
        pairs = ", ".join(f"{ids[first]} and {ids[second]}" for first, second in comparison.untested)
        print(f"\nNot tested, since their test samples or labels differ: {pairs}.")
