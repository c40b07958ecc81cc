"""Commands that make, audit and measure datasets."""

from pathlib import Path
from typing import Annotated

import typer

from pdlightning.cli.output import AsJson, Settings, print_json, print_rows
from pdlightning.console import notice
from pdlightning.inference.errors import UserError
from pdlightning.inference.forms import InputForm

app = typer.Typer()


@app.command()
def synth(
    dataset: Annotated[
        str, typer.Argument(metavar="KIND", help="clinical, small, large, ppmi, drawings or fmri.")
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
    import shlex

    from pdlightning import phantoms

    if full_size and dataset != "fmri":
        raise UserError("--full-size is for fmri; the other kinds always have their real size.")
    phantoms.synth(dataset, out, subjects, seed, effect, **({"full_size": True} if full_size else {}))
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
    from pdlightning.config.loading import load_experiment, parse_overrides
    from pdlightning.config.protocol import ProtocolConfig
    from pdlightning.data import inspect as inspection
    from pdlightning.data.contact_sheet import check_contact_sheet, save_contact_sheet
    from pdlightning.outputs import check_distinct

    overrides = parse_overrides(settings) | {"data.root": path}
    experiment = load_experiment(experiment_file or {}, overrides)
    if mapping:
        inspection.MAPPING.check(mapping, filter(None, [experiment.data.labels]))
    if contact_sheet:
        check_contact_sheet(contact_sheet)
        check_distinct(contact_sheet, filter(None, [mapping]))
    names_method = experiment_file or "model.method" in overrides
    cohort = inspection.load_for_inspection(
        experiment, experiment.method.inputs if names_method else tuple(InputForm)
    )
    if mapping:
        inspection.write_mapping(cohort, mapping)
        notice(f"Saved {mapping}. It holds IDs and paths: keep it with the data.")
    if contact_sheet:
        if cohort.layout == "drawings" and not experiment_file and "protocol.base" not in overrides:
            given = experiment.protocol.model_dump(exclude_unset=True)
            experiment = experiment.model_copy(update={"protocol": ProtocolConfig(base="spiral", **given)})
        save_contact_sheet(cohort, experiment, contact_sheet)
        notice(f"Saved {contact_sheet}.")
    if as_json:
        print_json(inspection.audit_report(cohort))
    else:
        print(*inspection.report_lines(cohort), sep="\n")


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
    from pdlightning.data import measure as measuring

    print_rows(measuring.measure(paths, output, pictures), output, as_json)
