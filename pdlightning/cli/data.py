"""Commands that make and audit datasets."""

from pathlib import Path
from typing import Annotated

import typer

from pdlightning.cli.output import AsJson, print_json
from pdlightning.console import notice
from pdlightning.inference.errors import UserError

app = typer.Typer()


@app.command()
def synth(
    kind: Annotated[str, typer.Argument(help="small, large, ppmi, drawings or fmri.")],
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

    if full_size and kind != "fmri":
        raise UserError("--full-size is for fmri; the other kinds always have their real size.")
    phantoms.synth(kind, out, subjects, seed, effect, **({"full_size": True} if full_size else {}))
    notice(
        f"Wrote {kind} phantoms. They say nothing about patients. "
        f"Next: pdlightning inspect {shlex.quote(str(out))}"
    )
    print_json({"root": out}) if as_json else print(out)
