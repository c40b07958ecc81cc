"""Commands that make, continue and list runs."""

from pathlib import Path
from typing import Annotated, Any

import typer

from pdlightning.cli.output import (
    AsJson,
    Force,
    RunId,
    Settings,
    print_json,
    print_result,
    print_table,
    settings_argument,
)
from pdlightning.console import printable

app = typer.Typer()


@app.command()
def train(
    experiment: Annotated[Path, typer.Argument(metavar="EXPERIMENT", help="An experiment's YAML file.")],
    settings: Settings = None,
    resume_key: Annotated[
        str | None,
        typer.Option(metavar="KEY", help="Any name. A later command with the same one continues this run."),
    ] = None,
    force: Force = False,
    as_json: AsJson = False,
) -> None:
    """Train, score and record one experiment."""
    from pdlightning.config.loading import load_experiment

    loaded = load_experiment(experiment, settings)  # before the heavy imports, so that a typo shows at once
    from pdlightning.training import train as training

    print_result(training.train(loaded, resume_key=resume_key, force=force), as_json)


@app.command()
def resume(
    run_id: RunId,
    settings: Annotated[list[str] | None, settings_argument("protocol.epochs=40")] = None,
    force: Force = False,
    as_json: AsJson = False,
) -> None:
    """Continue a run from its last checkpoint."""
    from pdlightning.training import train as training

    print_result(training.resume(run_id, settings, force=force), as_json)


@app.command()
def runs(
    experiment: Annotated[
        str | None, typer.Option(metavar="NAME", help="List only this MLflow experiment.")
    ] = None,
    limit: Annotated[int | None, typer.Option(min=1, help="List only this many runs.")] = None,
    as_json: AsJson = False,
) -> None:
    """List the runs, newest first."""
    from pdlightning.tracking import listing

    table = listing.runs(experiment, limit)
    rows = [row | {"started": f"{row['started']:%Y-%m-%d %H:%M}"} for row in table.to_dict("records")]
    if as_json:
        print_json([{key: row[key] for key in listing.FACTS} for row in rows])
    elif rows:
        results = ["samples", "subjects", "majority", "test/accuracy", "test/auroc"]
        print_table(["run", "status", "started", "name", *results, "marks"], map(_line_of_run, rows))
        if causes := [f"{row['run_id'][:8]}  {printable(row['cause'])}" for row in rows if row["cause"]]:
            print("", *causes, sep="\n")


@app.command()
def sync(as_json: AsJson = False) -> None:
    """Send the store the results that are still waiting. Also marks dead runs as killed."""
    from pdlightning.tracking import sync as syncing

    outcomes = dict(syncing.sync().itertuples(index=False))
    if as_json:
        print_json(outcomes)
    elif outcomes:
        print_table(["run", "outcome"], outcomes.items())
    else:
        print("No results are waiting to be sent from this folder.")
    if any(outcome.startswith(syncing.NOT_DELIVERED) for outcome in outcomes.values()):
        raise typer.Exit(2)


@app.command()
def ui(port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free port.")] = 5000) -> None:
    """Serve the MLflow UI, and print its address."""
    from pdlightning.signals import stoppable
    from pdlightning.tracking import ui as serving

    with stoppable(), serving.ui(port) as served:
        state = (
            f"Serving {served.store.label} (Ctrl-C stops it)" if served.process else "The store is a server"
        )
        print(f"{state}. Open {served.url}", flush=True)
        for name, link in list(served.links.items())[1:]:
            print(f"  {printable(name)}: {link}", flush=True)
        served.wait()
        raise typer.Exit(served.process.returncode if served.process else 0)


def _line_of_run(row: dict[Any, Any]) -> list[object]:
    from pdlightning.evaluation.summary import with_interval

    metrics = row["metrics"]
    counts = [int(metrics[key]) if key in metrics else None for key in ("test/samples", "test/subjects")]
    scores = [
        with_interval(metrics[key], (metrics[f"{key}_low"], metrics[f"{key}_high"]))
        if {key, f"{key}_low", f"{key}_high"} <= metrics.keys()
        else metrics.get(key)
        for key in ("test/accuracy", "test/auroc")
    ]
    name = ("· " if isinstance(row["parent"], str) else "") + row["name"]
    facts = [row["run_id"][:8], row["status"], row["started"], name]
    return [*facts, *counts, metrics.get("test/majority_baseline"), *scores, ", ".join(row["marks"])]
