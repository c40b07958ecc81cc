"""`demo` and `init`: the commands for a first look."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

import pdlightning
from pdlightning.cli.output import AsJson, print_json, print_table, settings_argument
from pdlightning.console import counted

app = typer.Typer()


@app.command()
def demo(
    settings: Annotated[list[str] | None, settings_argument("protocol.epochs=10")] = None,
    folder: Annotated[
        Path, typer.Option(metavar="DIR", help="Where to write the scans and the report.")
    ] = Path("pdlightning-demo"),
    subjects: Annotated[int, typer.Option(help="The number of synthetic subjects.")] = 120,
    as_json: AsJson = False,
) -> None:
    """Train, register, predict and report on synthetic scans."""
    from pdlightning.studies.demo import ALIAS, MODEL

    done = pdlightning.demo(settings, folder, subjects)
    headline, answer = done.headline, done.answer
    if as_json:
        runs = {"run_id": headline.run_id, "metrics": headline.metrics, "study": done.study.run_id}
        shown = {"model": f"{MODEL}@{ALIAS}", "prediction": answer.to_dict(), "report": done.report}
        return print_json(runs | {"runs": done.study.runs} | shown)
    table = done.study.table.filter(["cell", "test/balanced_accuracy", "test/auroc"])
    print_table(list(table), table.to_numpy().tolist())
    print(f"\n{MODEL}@{ALIAS} is run {headline.run_id[:8]} ({headline.name}).")
    if headline.summary:
        print("On hospitals that it had not seen: " + "\n".join(headline.summary.lines()))
    print("These are synthetic phantoms. The figures say nothing about patients.")
    print(f"\npdlightning predict {MODEL}@{ALIAS} {shlex.quote(answer['path'])}")
    print(f"  answers {answer['prediction']}, p(PD) = {answer['p_PD']:.3f}. The label is {done.true_label}.")
    print(f"\nThe report: {done.report}\nThe runs, in the MLflow UI: pdlightning ui")


@app.command()
def init(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Your working folder.")] = Path(),
    as_json: AsJson = False,
) -> None:
    """Copy the example experiment files to DIR/experiments. Files that exist are kept."""
    written = pdlightning.init(folder)
    if as_json:
        return print_json(written)
    print(f"Wrote {counted(len(written), 'file')} to {folder / 'experiments'}.")
    clinical, quickstart = (
        shlex.quote(str(folder / "experiments" / name))
        for name in ("datspect/clinical.yaml", "quickstart.yaml")
    )
    print(f"Next, for DaT-SPECT reconstructions: pdlightning study {clinical} data.root=FOLDER")
    print(f"Or, for one network on any images: pdlightning train {quickstart} data.root=FOLDER")
