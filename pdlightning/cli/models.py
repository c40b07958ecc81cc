"""Commands that register and use models."""

import html
import shlex
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from pdlightning.cli.output import (
    AsJson,
    CsvOutput,
    RunId,
    UnrelatedIds,
    print_json,
    print_result,
    print_rows,
    print_table,
    settings_argument,
)
from pdlightning.console import notice, printable

app = typer.Typer()

_MODEL_HELP = "NAME@ALIAS, NAME/VERSION, a model URI or a run's id."
MovedData = Annotated[list[str] | None, settings_argument("data.root=DIR if the run's data has moved")]
ModelName = Annotated[str, typer.Argument(metavar="MODEL", help=_MODEL_HELP)]


@app.command()
def register(
    run_id: RunId,
    name: Annotated[str, typer.Argument(metavar="NAME", help="The name to register it under.")],
    settings: MovedData = None,
    alias: Annotated[str | None, typer.Option(help="An alias for the new version, such as champion.")] = None,
    as_json: AsJson = False,
) -> None:
    """Check a run's model, and register it. A study's id stands for its headline run."""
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
    model: Annotated[str | None, typer.Argument(metavar="MODEL", help=_MODEL_HELP)] = None,
    as_json: AsJson = False,
) -> None:
    """List the registered models, or show one model's card."""
    from pdlightning.models import catalog
    from pdlightning.models.card import RESULT_TITLES, result_cells
    from pdlightning.models.registry import find_model

    shown = catalog.models(model)
    if isinstance(shown, str):
        if as_json:
            found = find_model(str(model))
            print_json({"model": found.name, "run_id": found.run_id, "card": shown})
        else:
            # Markdown's character references keep a user's text from becoming markup. A terminal needs none.
            print(*map(printable, html.unescape(shown).splitlines()), sep="\n")
        return
    versions = shown.to_dict("records")
    if as_json:
        print_json(versions)
    elif versions:
        lines = []
        for row in versions:
            head = [row["name"], row["version"], " ".join(row["aliases"]), row["task"]]
            lines.append([*head, "its test set", *result_cells(row)])
            lines += [["", "", "", "", later["cohort"], *result_cells(later)] for later in row["evaluations"]]
        print_table(["Model", "Version", "Aliases", "Task", "Scored on", *RESULT_TITLES], lines)


@app.command()
def predict(
    model: ModelName,
    paths: Annotated[list[Path], typer.Argument(metavar="PATH", help="Files and folders.")],
    output: CsvOutput = None,
    explain: Annotated[Path | None, typer.Option(metavar="DIR", help="Save Grad-CAM overlays here.")] = None,
    by_subject: Annotated[bool, typer.Option("--by-subject", help="Give one row for each subject.")] = False,
    subject_pattern: Annotated[
        str | None,
        typer.Option(metavar="REGEX", help="Take the subject from this pattern's first group in each path."),
    ] = None,
    sheet: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A sheet that lists each file's subject.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Apply a model to files, and give its answers as CSV. Exits with 2 if a file has an error."""
    from pdlightning.models import predict as predicting

    table = predicting.predict(
        model, paths, output, explain, by_subject=by_subject, subject_pattern=subject_pattern, sheet=sheet
    )
    print_rows(table, output, as_json)
    if by_subject and table["unanswered"].any():
        raise typer.Exit(2)


@app.command()
def evaluate(
    model: ModelName,
    path: Annotated[Path, typer.Argument(metavar="DIR", help="The labelled cohort's folder.")],
    settings: Annotated[list[str] | None, settings_argument("data.labels=sheet.xlsx")] = None,
    training_data: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Where the model's training data is, if it has moved.")
    ] = None,
    unrelated_ids: UnrelatedIds = False,
    as_json: AsJson = False,
) -> None:
    """Score a model on another labelled cohort. The result is recorded as a run."""
    from pdlightning.models import evaluate as evaluation

    result = evaluation.evaluate(
        model, path, settings, training_data=training_data, unrelated_ids=unrelated_ids
    )
    print_result(result, as_json)


@app.command()
def mistakes(
    run: Annotated[str, typer.Argument(metavar="RUN", help="A run's id, NAME@ALIAS or NAME/VERSION.")],
    settings: MovedData = None,
    output: Annotated[
        Path | None,
        typer.Option("-o", "--output", help="Where to write the page. Default: mistakes-RUN.html."),
    ] = None,
    uncertain: Annotated[int, typer.Option(help="How many of the least certain right answers to add.")] = 20,
    as_json: AsJson = False,
) -> None:
    """Show a run's wrong and least certain answers. Writes a local page and table, with IDs and pictures."""
    from pdlightning.models import mistakes as looking

    table = looking.mistakes(run, settings, output, uncertain=uncertain)
    if as_json:
        print_json({**table.attrs, "rows": table.to_dict("records")})
        return
    print(table.attrs["page"])
    notice(f"Its table is {table.attrs['table']}. Both name people and files: keep them with the data.")
