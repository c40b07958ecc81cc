"""Commands that make, audit and measure datasets."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

import pdlightning
from pdlightning.cli.output import AsJson, Settings, print_json, print_rows
from pdlightning.console import notice

app = typer.Typer()


@app.command()
def synth(
    dataset: Annotated[
        str, typer.Argument(metavar="KIND", help="clinical, small, large, ppmi, drawings, tablet or fmri.")
    ],
    out: Annotated[Path, typer.Argument(help="A new or empty folder.")],
    subjects: Annotated[int | None, typer.Option(help="How many people.")] = None,
    seed: int = 0,
    effect: Annotated[float, typer.Option(help="Scales the signs of disease; 0 plants none.")] = 1.0,
    full_size: Annotated[
        bool, typer.Option("--full-size", help="For fmri: series as large as PPMI's.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Write synthetic scans or drawings, in the real formats."""
    pdlightning.synth(dataset, out, subjects, seed, effect, full_size=full_size)
    notice(
        f"Wrote {dataset} phantoms. They say nothing about patients. "
        f"Next: pdlightning inspect {shlex.quote(str(out))}"
    )
    print_json({"root": out}) if as_json else print(out)


@app.command()
def inspect(
    path: Annotated[Path, typer.Argument(help="The dataset's folder.")],
    settings: Settings = None,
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
    """Audit a dataset: classes, subjects, copies, leaks and skipped files."""
    audit = pdlightning.inspect(
        path, settings, experiment=experiment_file, contact_sheet=contact_sheet, mapping=mapping
    )
    print_json(audit) if as_json else print(audit)


@app.command()
def measure(
    paths: Annotated[list[Path], typer.Argument(metavar="PATH...", help="DaT-SPECT files and folders.")],
    output: Annotated[Path | None, typer.Option("-o", "--output", help="Write the CSV here.")] = None,
    pictures: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Save each scan with its regions drawn on it here.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Measure each scan's binding ratios, as CSV. Exits 2 if a file has an error."""
    print_rows(pdlightning.measure(paths, output, pictures), output, as_json)
