"""`study` and `sweep`: many runs from one file."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from pdlightning.caveats import caveats_of
from pdlightning.cli.output import AsJson, Settings, print_json, print_table
from pdlightning.console import notice

if TYPE_CHECKING:
    from pdlightning.studies.grid import Grid
    from pdlightning.studies.study import StudyResult
    from pdlightning.studies.sweep import SweepResult

app = typer.Typer()

Force = Annotated[bool, typer.Option("--force", help="Take it over although it seems to run elsewhere.")]
_SHOWN = ("test/accuracy", "test/balanced_accuracy", "test/auroc")


@app.command()
def study(
    file: Annotated[Path, typer.Argument(metavar="STUDY", help="A study file.")],
    settings: Settings = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="List the runs, and start none.")] = False,
    force: Force = False,
    as_json: AsJson = False,
) -> None:
    """Run a grid of experiments. Run it again to continue."""
    from pdlightning.config.study import load_study
    from pdlightning.studies.executors.local import start_importing
    from pdlightning.studies.grid import expand_grid

    definition = load_study(file, settings, needs_data=not dry_run)
    grid = expand_grid(definition)
    if dry_run:
        return _print_grid(grid, as_json)
    start_importing("study", grid.experiments)
    from pdlightning.studies.study import run_study

    result = run_study(definition, grid, force)
    _print_study(result, as_json)
    if result.failed:
        notice(
            f"{len(result.failed)} of {len(grid.children)} runs failed. The same command tries them again."
        )
        for name, cause in result.failed.items():
            notice(f"  {name}: {cause}")
        raise typer.Exit(1)


@app.command()
def sweep(
    file: Annotated[Path, typer.Argument(metavar="SWEEP", help="A sweep file.")],
    settings: Settings = None,
    force: Force = False,
    as_json: AsJson = False,
) -> None:
    """Search for the best settings, and test only the winner. Run it again to continue."""
    from pdlightning.config.sweep import load_sweep
    from pdlightning.studies.executors.local import start_importing
    from pdlightning.studies.search import boundary_experiments

    definition = load_sweep(file, settings)
    experiments = boundary_experiments(definition)
    start_importing("sweep", experiments)
    from pdlightning.studies.sweep import run_sweep

    _print_sweep(run_sweep(definition, experiments, force), as_json)


def _print_grid(grid: "Grid", as_json: bool) -> None:
    if as_json:
        cells = [
            {"cell": child.label, "seed": child.seed, "role": child.role, "values": child.row.values}
            for child in grid.children
        ]
        return print_json({"cells": cells})
    print_table(["cell", "seed", "role"], [(child.label, child.seed, child.role) for child in grid.children])
    notice(f"{len(grid.children)} runs.")


def _print_study(result: "StudyResult", as_json: bool) -> None:
    from pdlightning.studies.parent import mean_metrics

    means = {label: mean_metrics(runs) for label, runs in result.rows.items()}
    if as_json:
        rows = [
            {"cell": label, "runs": [run.id for run in runs], "metrics": means[label]}
            for label, runs in result.rows.items()
        ]
        return print_json(vars(result) | {"rows": rows})
    lines = []
    for label, runs in result.rows.items():
        caveats = dict.fromkeys(caveat for run in runs for caveat in caveats_of(run.tags))
        lines.append([label, len(runs), *map(means[label].get, _SHOWN), ", ".join(caveats)])
    print_table(["cell", "runs", *_SHOWN, "notes"], lines)
    print(f"\nMeans over each row's runs. For intervals and tests: pdlightning report {result.run_id}")


def _print_sweep(result: "SweepResult", as_json: bool) -> None:
    if as_json:
        return print_json(vars(result) | {"trials": result.trials.to_dict("records")})
    shown = result.trials.assign(run=result.trials.run.str[:8])
    shown = shown.map(lambda cell: f"{cell:.4g}" if isinstance(cell, float) else cell, na_action="ignore")
    print_table(list(shown), shown.itertuples(index=False))
    print(f"\nWinner: run {result.winner}", *result.summary, sep="\n")
    print(f"For its report: pdlightning report {result.winner}")
