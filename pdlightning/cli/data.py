"""Commands that make, audit and measure datasets."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

import pdlightning
from pdlightning.cli.output import AsJson, CsvOutput, print_json, print_rows, settings_argument
from pdlightning.console import notice

app = typer.Typer()


@app.command()
def synth(
    dataset: Annotated[
        str, typer.Argument(metavar="KIND", help="clinical, small, large, ppmi, drawings, tablet or fmri.")
    ],
    out: Annotated[Path, typer.Argument(metavar="DIR", help="A new or empty folder.")],
    subjects: Annotated[
        int | None, typer.Option(help="The number of people. The default depends on KIND.")
    ] = None,
    seed: Annotated[int, typer.Option(help="Another seed gives other people.")] = 0,
    effect: Annotated[
        float, typer.Option(help="The strength of the disease. At 0, the classes are alike.")
    ] = 1.0,
    full_size: Annotated[
        bool, typer.Option("--full-size", help="For fmri: write series as large as PPMI's.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Write phantoms: synthetic scans or drawings."""
    pdlightning.synth(dataset, out, subjects, seed, effect, full_size=full_size)
    notice(
        f"Wrote {dataset} phantoms. They say nothing about patients. "
        f"Next: pdlightning inspect {shlex.quote(str(out))}"
    )
    print_json({"root": out}) if as_json else print(out)


@app.command()
def inspect(
    path: Annotated[Path, typer.Argument(metavar="DIR", help="The dataset's folder.")],
    settings: Annotated[list[str] | None, settings_argument("data.labels=sheet.xlsx")] = None,
    experiment_file: Annotated[
        Path | None,
        typer.Option("--experiment", metavar="FILE", help="Take the settings from this experiment."),
    ] = None,
    contact_sheet: Annotated[
        Path | None, typer.Option(metavar="FILE.png", help="Save samples as the network will see them.")
    ] = None,
    mapping: Annotated[
        Path | None,
        typer.Option(metavar="FILE.csv", help="Save the file and ID behind each hash and pseudonym."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Check a dataset before training. Shows its classes, subjects, copies, leaks and skipped files."""
    audit = pdlightning.inspect(
        path, settings, experiment=experiment_file, contact_sheet=contact_sheet, mapping=mapping
    )
    print_json(audit) if as_json else print(audit)


@app.command()
def measure(
    paths: Annotated[list[Path], typer.Argument(metavar="PATH", help="DaT-SPECT files and folders.")],
    output: CsvOutput = None,
    pictures: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Save a picture of each scan with its regions.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Measure each scan's binding ratios, as CSV. Exits with 2 if a file has an error."""
    print_rows(pdlightning.measure(paths, output, pictures), output, as_json)
