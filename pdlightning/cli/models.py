"""Commands that register and use models."""

import shlex
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from pdlightning.caveats import caveats_of
from pdlightning.cli.output import AsJson, RunId, Settings, print_json, print_result, print_rows, print_table
from pdlightning.console import notice

app = typer.Typer()

_MODEL_HELP = "NAME@ALIAS, NAME/VERSION, a model URI or a run."
ModelName = Annotated[str, typer.Argument(metavar="MODEL", help=_MODEL_HELP)]


@app.command()
def register(
    run_id: RunId,
    name: Annotated[str, typer.Argument(help="The name to register it under.")],
    settings: Settings = None,
    alias: Annotated[str | None, typer.Option(help="Such as champion.")] = None,
    as_json: AsJson = False,
) -> None:
    """Check a run's model, and register it."""
    from pdlightning.models import register as registering

    version = registering.register(run_id, name, alias, settings)
    if as_json:
        print_json(asdict(version))
        return
    reference = f"{name}@{alias}" if alias else f"{name}/{version.version}"
    print(f"Registered {name} version {version.version}. Checked: it {version.checked}.")
    print(f"Next: pdlightning predict {shlex.quote(reference)} FILE")


@app.command()
def models(
    model: Annotated[str | None, typer.Argument(help=f"Show this one's card: {_MODEL_HELP}")] = None,
    as_json: AsJson = False,
) -> None:
    """List the registered models, or show one's card."""
    from pdlightning.models.registry import find_model, list_models
    from pdlightning.tracking.store import NoStoreError, open_store

    if model:
        found = find_model(model)
        if as_json:
            print_json({"model": found.name, "run_id": found.run_id, "card": found.card})
        else:
            print(found.card, end="")
        return
    try:
        rows = list_models(open_store(create=False))
    except NoStoreError as error:
        notice(str(error))
        rows = []
    if as_json:
        print_json(rows)
    elif rows:
        shown = ["task", "test/accuracy", "test/auroc"]
        print_table(
            ["model", "version", "aliases", "run", *shown, "marks"],
            (
                [row["name"], row["version"], " ".join(row["aliases"]), (row["run_id"] or "")[:8]]
                + [*map(row["tags"].get, shown), ", ".join(caveats_of(row["tags"]))]
                for row in rows
            ),
        )


@app.command()
def predict(
    model: ModelName,
    paths: Annotated[list[Path], typer.Argument(metavar="PATH...", help="Files and folders.")],
    output: Annotated[Path | None, typer.Option("-o", "--output", help="Write the CSV here.")] = None,
    explain: Annotated[Path | None, typer.Option(metavar="DIR", help="Save Grad-CAM overlays here.")] = None,
    as_json: AsJson = False,
) -> None:
    """Answer for each file, as CSV. Exits 2 if a file has an error."""
    from pdlightning.data.inputs import picture_paths
    from pdlightning.inference.spreadsheet import to_csv
    from pdlightning.models.predict import PREDICTIONS, inputs_in, predict_files
    from pdlightning.models.registry import load_model
    from pdlightning.outputs import check_distinct
    from pdlightning.storage import atomic_write

    loaded = load_model(model)
    inputs = [found for path in paths for found in inputs_in(loaded, path)]
    file = output and PREDICTIONS.check(output, inputs)
    if output and explain:
        check_distinct(output, [explain, *picture_paths(inputs, explain)])
    table = predict_files(loaded, inputs, explain)
    if file:
        with atomic_write(file) as partial:
            partial.write_bytes(to_csv(table).encode())
    print_rows(table, output, as_json)


@app.command()
def evaluate(
    model: ModelName,
    path: Annotated[Path, typer.Argument(help="Another labelled cohort.")],
    settings: Settings = None,
    training_data: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Where the model's training data is, if it has moved.")
    ] = None,
    unrelated_ids: Annotated[
        bool, typer.Option("--unrelated-ids", help="Equal IDs in the two cohorts are different people.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Score a model on another labelled cohort, as a run."""
    from pdlightning.models import evaluate as evaluation

    result = evaluation.evaluate(
        model, path, settings, training_data=training_data, unrelated_ids=unrelated_ids
    )
    print_result(result, as_json)
