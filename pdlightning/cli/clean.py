"""`clean`: what takes the room, and freeing it."""

from typing import Annotated

import typer

import pdlightning
from pdlightning.cli.output import AsJson, print_json, print_table

app = typer.Typer()

_COSTS = {
    "--caches": "Caches are computed again when a run needs them.",
    "--checkpoints": "A run without its checkpoint keeps its model and results, but can't get more epochs.",
    "--deleted": "A deleted run that is restored afterwards has its metrics, but no files and no model.",
}


@app.command()
def clean(
    caches: Annotated[bool, typer.Option("--caches", help="Delete old caches.")] = False,
    checkpoints: Annotated[
        bool,
        typer.Option(
            "--checkpoints", help="Delete finished runs' checkpoints. Those runs then can't get more epochs."
        ),
    ] = False,
    deleted: Annotated[bool, typer.Option("--deleted", help="Delete the files of deleted runs.")] = False,
    all_three: Annotated[bool, typer.Option("--all", help="Do all three of the above.")] = False,
    days: Annotated[float, typer.Option(help="A cache is old after this many days without use.")] = 30,
    everyone: Annotated[
        bool, typer.Option("--everyone", help="Include other users' runs, where you may delete their files.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Show what takes disk space, and free it. Without an option, nothing is deleted."""
    asked = {
        "caches": caches or all_three,
        "checkpoints": checkpoints or all_three,
        "deleted": deleted or all_three,
    }
    table = pdlightning.clean(**asked, days=days, everyone=everyone)
    if as_json:
        return print_json(table.to_dict("records"))
    lines = [
        [what, count, _size(size), _size(freed) if freed else "", option or "(kept)"]
        for what, count, size, freed, option in table.itertuples(index=False)
    ]
    print_table(["what", "count", "size", "freed", "option"], lines)
    if any(asked.values()):
        print(f"\nFreed {_size(table['freed'].sum())}.")
    else:
        print("\nNothing was deleted. To free a row, add its option, or --all for the first three.")
    for option in table["option"][table["freed" if any(asked.values()) else "bytes"] > 0]:
        if option in _COSTS:
            print(_COSTS[option])


def _size(count: int) -> str:
    unit, scale = next(
        each for each in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3), ("B", 1)) if max(count, 1) >= each[1]
    )
    return f"{count / scale:.{1 if count < 10 * scale and scale > 1 else 0}f} {unit}"
