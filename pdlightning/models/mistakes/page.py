"""The page of mistakes: one file that loads nothing and runs no script."""

import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined

from pdlightning.caveats import explain_caveats
from pdlightning.console import printable
from pdlightning.models.mistakes.pictures import Illustrator
from pdlightning.models.mistakes.table import UNCERTAIN, WRONG, answers_for_people
from pdlightning.outputs import OutputKind, head_of
from pdlightning.tracking.stored_run import StoredRun

_GENERATOR = "pdlightning mistakes"
_MOST_SHOWN = 150  # of the wrong answers, and of the uncertain ones
PAGE = OutputKind(
    "page of mistakes", lambda file: f'name="generator" content="{_GENERATOR}"' in head_of(file)
)


def render_page(run: StoredRun, table: pd.DataFrame, scored: int, part: str) -> str:
    """Returns the HTML for a table of mistakes. The run answered for `scored` samples of its `part` set."""
    shown = table.groupby("answer").head(_MOST_SHOWN)
    pictures = Illustrator(run).pictures(shown[shown["path"] != ""])
    environment = Environment(
        loader=PackageLoader(__package__, ""), autoescape=True, undefined=StrictUndefined
    )
    environment.filters["printable"] = printable
    return environment.get_template("page.html").render(
        generator=_GENERATOR,
        run=run.record,
        caveats=explain_caveats(run.record.tags),
        part=part,
        scored=scored,
        for_people=answers_for_people(run),
        totals={answer: (table["answer"] == answer).sum() for answer in (WRONG, UNCERTAIN)},
        rows={answer: shown[shown["answer"] == answer].to_dict("records") for answer in (WRONG, UNCERTAIN)},
        pictures=pictures,
    )
