"""Shared arguments, and results on standard output."""

import json
import math
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from pdlightning.caveats import SHUFFLED, caveats_of, explain_caveats
from pdlightning.console import counted, notice, printable
from pdlightning.inference.errors import UserError

if TYPE_CHECKING:
    import pandas as pd

    from pdlightning.training.finalize import RunResult

AsJson = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
UnrelatedIds = Annotated[
    bool,
    typer.Option("--unrelated-ids", help="The same ID here and in the training data is not the same person."),
]
RunId = Annotated[str, typer.Argument(metavar="RUN", help="A run's id, or its first characters.")]
Force = Annotated[bool, typer.Option("--force", help="Continue even if it seems to be running elsewhere.")]
CsvOutput = Annotated[
    Path | None,
    typer.Option("-o", "--output", metavar="FILE.csv", help="Save the table, and don't print it."),
]


def settings_argument(example: str) -> Any:
    """Returns the KEY=VALUE argument, with an example that suits the command."""
    return typer.Argument(metavar="KEY=VALUE", help=f"Settings to override, such as {example}.")


Settings = Annotated[list[str] | None, settings_argument("data.root=scans")]


def print_json(value: Any) -> None:
    """Prints a value as strict JSON."""
    print(json.dumps(_jsonable(value), indent=1, allow_nan=False, default=str))


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Prints rows in aligned columns under a header."""
    lines = [list(header), *([_cell(value) for value in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    sys.stdout.writelines("  ".join(map(str.ljust, line, widths)).rstrip() + "\n" for line in lines)


def print_rows(table: "pd.DataFrame", output: Path | None, as_json: bool) -> None:
    """Prints a row for each input, unless they went to the file `output`. Then raises if one has an error."""
    from pdlightning.inference.spreadsheet import to_csv

    if output:
        notice(f"Wrote {counted(len(table), 'row')} to {output}.")
    if as_json:
        print_json(table.to_dict("records"))
    elif not output:
        sys.stdout.write(to_csv(table))
    if len(failed := table[table["error"] != ""]):
        first = f"{failed['path'].iloc[0]}: {failed['error'].iloc[0]}"
        raise UserError(
            f"{len(failed)} of {len(table)} inputs got no answer; see the column `error`. {first}."
        )


def print_result(result: "RunResult", as_json: bool) -> None:
    """Prints the closing summary of a run, with the next command. Only rank 0 prints."""
    from pdlightning.distributed import launcher_rank

    if (launched := launcher_rank()) and launched.rank:
        return
    if as_json:
        summary = result.summary and result.summary.to_dict()
        print_json(
            {
                "run_id": result.run_id,
                "metrics": result.metrics,
                "marks": caveats_of(result.tags),
                "summary": summary,
            }
        )
        return
    print(f"Run {result.run_id} ({printable(result.name)}) has finished.")
    print(
        "Test set: " + "\n".join(result.summary.lines()) if result.summary else "The test set was not scored."
    )
    for caveat in explain_caveats({**result.tags, "one_class": ""}):  # the summary has said that one
        print(caveat)
    print(_next_step(result))


def _next_step(result: "RunResult") -> str:
    """Suggests `register` only for a model that has shown something on its test set."""
    from pdlightning.tracking.store import NO_MODEL

    short, summary = result.run_id[:8], result.summary
    if summary is None and result.tags.get("kind") != "fusion":
        return f"Next, once you have settled on this model: pdlightning resume {short} outputs.test=true"
    report = f"Next: pdlightning report {short} -o report.html"
    if summary is None or result.tags.get("kind") == "evaluation" or NO_MODEL in result.tags:
        return report
    if SHUFFLED in caveats_of(result.tags) or summary.one_class:  # the summary has said so
        return report
    if summary.at_chance() or summary.metrics["balanced_accuracy"] <= summary.chance:
        return f"This model does no better than guessing. {report}"
    return f"Next: pdlightning register {short} NAME --alias champion   (or: pdlightning ui)"


def _cell(value: object) -> str:
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return "-"
    return f"{value:.3f}" if isinstance(value, float) else printable(value)


def _jsonable(value: Any) -> Any:
    """Converts arrays to lists, and undefined numbers to None: JSON has no NaN."""
    if isinstance(value, Mapping):
        return {key: _jsonable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_jsonable(item) for item in value]
    if hasattr(value, "tolist"):
        return _jsonable(value.tolist())
    return None if isinstance(value, float) and not math.isfinite(value) else value
