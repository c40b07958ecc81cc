"""`study` and `sweep`: many runs from one file."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import pdlightning
from pdlightning.cli.output import AsJson, Force, Settings, print_json, print_table
from pdlightning.console import counted, notice

if TYPE_CHECKING:
    import pandas as pd

    from pdlightning.studies.study import StudyResult
    from pdlightning.studies.sweep import SweepResult

app = typer.Typer()

_COUNTS = ["test/samples", "test/subjects"]
_SHOWN = ["test/majority_baseline", "test/accuracy", "test/balanced_accuracy", "test/auroc"]


@app.command()
def study(
    file: Annotated[Path, typer.Argument(metavar="STUDY", help="A study's YAML file.")],
    settings: Settings = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="List the runs without starting them.")] = False,
    force: Force = False,
    as_json: AsJson = False,
) -> None:
    """Run a grid of experiments. The same command continues an interrupted study."""
    result = pdlightning.study(file, settings, dry_run=dry_run, force=force)
    if dry_run:
        return _print_grid(result, as_json)
    _print_study(result, as_json)
    if result.failed:
        raise typer.Exit(1)


@app.command()
def sweep(
    file: Annotated[Path, typer.Argument(metavar="SWEEP", help="A sweep's YAML file.")],
    settings: Settings = None,
    force: Force = False,
    as_json: AsJson = False,
) -> None:
    """Search for the best settings, and test only the winner. The same command continues a sweep."""
    _print_sweep(pdlightning.sweep(file, settings, force=force), as_json)


def _print_grid(runs: "pd.DataFrame", as_json: bool) -> None:
    if as_json:
        return print_json({"cells": runs.to_dict("records")})
    shown = ["cell", "seed", "role"]
    print_table(shown, runs[shown].itertuples(index=False))
    notice(f"{counted(len(runs), 'run')}.")


def _print_study(result: "StudyResult", as_json: bool) -> None:
    from pdlightning.studies.parent import mean_metrics

    if as_json:
        rows = [
            {"cell": label, "runs": [run.id for run in runs], "metrics": mean_metrics(runs)}
            for label, runs in result.rows.items()
        ]
        return print_json(vars(result) | {"rows": rows})
    table = result.table.reindex(columns=["cell", "runs", *_COUNTS, *_SHOWN, "marks"])
    table[_COUNTS] = table[_COUNTS].map("{:.0f}".format, na_action="ignore")
    header = ["cell", "runs", "samples", "subjects", "majority", *_SHOWN[1:], "notes"]
    print_table(header, table.itertuples(index=False))
    print(f"\nEach row is the mean of its runs. For intervals and tests: pdlightning report {result.run_id}")


def _print_sweep(result: "SweepResult", as_json: bool) -> None:
    if as_json:
        return print_json(vars(result) | {"trials": result.trials.to_dict("records")})
    shown = result.trials.assign(run=result.trials.run.str[:8])
    shown = shown.map(lambda cell: f"{cell:.4g}" if isinstance(cell, float) else cell, na_action="ignore")
    print_table(list(shown), shown.itertuples(index=False))
    print(f"\nWinner: run {result.winner}", *result.summary, sep="\n")
    print(f"For the sweep's report: pdlightning report {result.run_id}")
