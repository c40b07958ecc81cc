"""Runs or models side by side, with paired tests between those that were scored on the same samples."""

from collections.abc import Iterable, Sequence
from itertools import combinations
from pathlib import Path
from typing import Any

import pandas as pd

from pdlightning.config.loading import Overrides, parse_overrides
from pdlightning.evaluation.paired import paired_differences
from pdlightning.evaluation.summary import Summary
from pdlightning.inference.errors import UserError
from pdlightning.models.registry import run_of_model
from pdlightning.reports.rows import ResultRow
from pdlightning.tracking.store import open_store
from pdlightning.tracking.stored_run import StoredRun

_TEST_COLUMNS = ["first", "second", "metric", "test", "difference", "low", "high", "p", "p_holm"]


class Comparison(pd.DataFrame):
    """A line for each run or model: its counts, its test metrics with their bounds, and its marks."""

    _metadata = ["tests", "untested", "summaries"]
    tests: pd.DataFrame  # a line for each pair, metric and test; the difference is `second` minus `first`
    untested: list[tuple[str, str]]  # the pairs whose samples or labels differ
    summaries: list[Summary]


def compare(
    *runs: str | Path | Iterable[str],
    cohort: str | Path | None = None,
    overrides: Overrides | None = None,
    training_data: str | Path | Sequence[str | Path] | None = None,
    unrelated_ids: bool = False,
) -> Comparison:
    """Shows runs or models side by side, and tests their differences pair by pair.

    Args:
        runs: Two or more, or a list of them. Each is a run's id, NAME@ALIAS, NAME/VERSION or a model URI.
            As on the command line, a cohort's folder and `key=value` settings may follow.
        cohort: A labelled folder. Each model is then scored on the subjects there that none has seen, as
            a new run. Without it, each is shown with its own run's test set.
        overrides: `data.` settings for the cohort.
        training_data: Where the models' training data is now, if it has moved.
        unrelated_ids: Equal IDs in the cohort and in the training data are different people.
    """
    words = [str(word) for each in runs for word in ([each] if isinstance(each, str | Path) else each)]
    names = [word for word in words if "=" not in word or Path(word).exists()]
    settings = parse_overrides([word for word in words if word not in names]) | parse_overrides(overrides)
    if cohort is None and len(names) > 2 and _is_cohort(Path(names[-1]).expanduser()):
        cohort = names.pop()
    if len(names) < 2:
        raise UserError("compare needs at least two runs or models. `pdlightning runs` lists the runs.")
    if cohort is not None:
        return _comparison(_on_cohort(names, cohort, settings, training_data, unrelated_ids))
    if settings or training_data or unrelated_ids:
        raise UserError("Settings, --training-data and --unrelated-ids describe a cohort. Add --cohort DIR.")
    return _comparison(_own_results(names))


def _is_cohort(path: Path) -> bool:
    return path.is_dir() and not (path / "MLmodel").exists()


def _own_results(names: list[str]) -> list[ResultRow]:
    store, named = open_store(create=False), dict[str, str]()
    rows = []
    for name in names:
        is_model = "@" in name or "/" in name or name.startswith("m-")
        label, record = run_of_model(store, name) if is_model else ("", store.run(name))
        if record.id in named:
            raise UserError(f"compare: the same run is named twice, as {named[record.id]} and as {name}.")
        named[record.id] = name
        rows.append(
            ResultRow(label if is_model and label != record.id else record.name, [StoredRun(store, record)])
        )
    return rows


def _on_cohort(
    names: list[str], cohort: str | Path, settings: Overrides, training_data: Any, unrelated_ids: bool
) -> list[ResultRow]:
    from pdlightning.models.evaluate import evaluate_together

    results = evaluate_together(
        names, cohort, settings, training_data=training_data, unrelated_ids=unrelated_ids
    )
    store = open_store(create=False)
    return [ResultRow(one.tags["model"], [StoredRun(store, store.run(one.run_id))]) for one in results]


def _comparison(rows: list[ResultRow]) -> Comparison:
    ids = [row.first.record.id for row in rows]
    pairs = list(combinations(range(len(rows)), 2))
    found = paired_differences([row.predictions for row in rows], [row.classes for row in rows], pairs)
    tests = [
        vars(each)
        | {"first": ids[each.first], "second": ids[each.second]}
        | dict(zip(("low", "high"), each.interval or (), strict=False))
        for each in found
    ]
    tested = {(each.first, each.second) for each in found}
    table = Comparison(map(_line, rows))
    table.tests = pd.DataFrame(tests, columns=_TEST_COLUMNS)
    table.untested = [(ids[first], ids[second]) for first, second in pairs if (first, second) not in tested]
    table.summaries = [row.summary for row in rows]
    return table


def _line(row: ResultRow) -> dict[str, Any]:
    summary = row.summary
    line: dict[str, Any] = {"run_id": row.first.record.id, "name": row.label}
    line |= {"samples": summary.samples, "subjects": summary.subjects, "majority": summary.majority}
    for name, value in summary.metrics.items():
        low, high = summary.intervals[name] or (float("nan"),) * 2
        line |= {name: value, f"{name}_low": low, f"{name}_high": high}
    return line | {"marks": row.caveats}
