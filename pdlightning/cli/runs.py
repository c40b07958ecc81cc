"""Commands that make, continue and list runs."""

from datetime import datetime
from pathlib import Path
from typing import Annotated

import typer

from pdlightning.caveats import caveats_of
from pdlightning.cli.output import AsJson, RunId, Settings, print_json, print_result, print_table
from pdlightning.console import notice

app = typer.Typer()

Force = Annotated[bool, typer.Option("--force", help="Take the run over even if it seems to be running.")]


@app.command()
def train(
    experiment: Annotated[Path, typer.Argument(help="An experiment file.")],
    settings: Settings = None,
    resume_key: Annotated[str | None, typer.Option(help="Run again with the same key to continue.")] = None,
    force: Force = False,
    as_json: AsJson = False,
) -> None:
    """Train, score and record one experiment."""
    from pdlightning.config.loading import load_experiment

    loaded = load_experiment(experiment, settings)  # before the heavy imports, so that a typo shows at once
    from pdlightning.training import train as training

    print_result(training.train(loaded, resume_key=resume_key, force=force), as_json)


@app.command()
def resume(run_id: RunId, settings: Settings = None, force: Force = False, as_json: AsJson = False) -> None:
    """Continue a run from its last checkpoint."""
    from pdlightning.training import train as training

    print_result(training.resume(run_id, settings, force=force), as_json)


@app.command()
def runs(
    experiment: Annotated[str | None, typer.Option(help="Only this MLflow experiment.")] = None,
    limit: Annotated[int | None, typer.Option(min=1, help="Only this many of the newest.")] = None,
    as_json: AsJson = False,
) -> None:
    """List the runs, newest first."""
    from pdlightning.tracking.store import NoStoreError, open_store

    try:
        found = open_store(create=False).search(limit=limit, experiment=experiment)
    except NoStoreError as error:
        notice(str(error))
        found = []
    rows = [
        {
            "run_id": run.id,
            "name": run.name,
            "status": run.status,
            "started": datetime.fromtimestamp(run.started).strftime("%Y-%m-%d %H:%M"),
            "experiment": run.experiment,
            "parent": run.parent,
            "marks": caveats_of(run.tags),
            "metrics": run.metrics,
        }
        for run in found
    ]
    if as_json:
        print_json(rows)
    elif rows:
        shown = ["test/accuracy", "test/auroc"]
        print_table(
            ["run", "status", "started", "name", *shown, "marks"],
            (
                [run.id[:8], run.status, row["started"], ("· " if run.parent else "") + run.name]
                + [*map(run.metrics.get, shown), ", ".join(caveats_of(run.tags))]
                for run, row in zip(found, rows, strict=True)
            ),
        )


@app.command()
def sync(as_json: AsJson = False) -> None:
    """Deliver what an outage held back in this folder."""
    from pdlightning.tracking import uploader
    from pdlightning.tracking.store import open_store

    store = open_store()
    outcomes = uploader.sync(store)
    if as_json:
        print_json(outcomes)
    elif outcomes:
        print_table(["run", "outcome"], outcomes.items())
    else:
        print(f"Nothing is waiting in {store.work_folder}.")
    if any(outcome.startswith("not delivered") for outcome in outcomes.values()):
        raise typer.Exit(2)


@app.command()
def ui(port: Annotated[int, typer.Option(min=1, max=65535)] = 5000) -> None:
    """Open the MLflow UI on the store."""
    from pdlightning.tracking.ui import serve_ui

    print(f"The store is a server already. Open {serve_ui(port)}")
