"""Census runs as the fMRI tables read them: a result for each slice count."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from pdlightning.caveats import AS_PUBLISHED
from pdlightning.evaluation.metrics import weighted_metrics
from pdlightning.evaluation.predictions import labels_of, output_of
from pdlightning.evaluation.summary import Summary, summarize
from pdlightning.reports.rows import ResultRow

# Rows that differ only in these share a table.
_VARY_WITHIN_A_GROUP = ("census.slices", "census.keep", "census.counts", "seed", "tracking.")


@dataclass(frozen=True, eq=False)
class SchemeResult:
    """One scheme at one slice count. The frames are its part of its row's tables/census/."""

    classes: list[str]
    scheme: str
    predictions: pd.DataFrame
    choices: pd.DataFrame
    models: pd.DataFrame

    @cached_property
    def summary(self) -> Summary:
        """The test metrics, with their intervals."""
        return summarize(self.predictions, self.classes)

    @cached_property
    def accuracies(self) -> pd.Series:
        """The test accuracy of each repeat."""
        table = self.predictions
        return (table["label"] == table["prediction"]).groupby(table["repeat"]).mean()

    @cached_property
    def by_class(self) -> pd.DataFrame:
        """The metrics of each class against the others, over all repeats."""
        labels = labels_of(self.predictions, self.classes)
        answered, weights = output_of(self.predictions, self.classes).predicted, np.ones((1, len(labels)))
        scores = [
            weighted_metrics(1 * (labels == c), 1 * (answered == c), None, 2, weights)
            for c in range(len(self.classes))
        ]
        return pd.DataFrame(
            [{name: value[0] for name, value in one.items()} for one in scores], index=self.classes
        )

    def most_frequent(self, column: str) -> str:
        """Returns the most frequent choice, with its share where the splits disagreed."""
        shares = self.choices[column].astype(str).value_counts(normalize=True)
        return shares.index[0] if len(shares) == 1 else f"{shares.index[0]} ({shares.iloc[0]:.0%})"


@dataclass(frozen=True, eq=False)
class SliceCount:
    """The results at one number of slices: a line of the paper's tables."""

    name: str
    size: float  # the mean number of slices
    results: list[SchemeResult]  # by scheme; the run's own is first
    timing: pd.DataFrame

    @property
    def main(self) -> SchemeResult:
        """The result of the run's own scheme."""
        return self.results[0]


@dataclass(frozen=True, eq=False)
class CensusGroup:
    """Rows with the same data, transform and evaluation."""

    title: str
    rows: list[ResultRow]

    @cached_property
    def counts(self) -> list[SliceCount]:
        """The slice counts of all its rows, the largest first, as in the paper."""
        return sorted((line for row in self.rows for line in _slice_counts(row)), key=lambda line: -line.size)

    @cached_property
    def compared(self) -> list[SliceCount]:
        """The counts to test against their neighbours: each fixed one, and any other above them all."""
        highest = max((line.size for line in self.counts if line.name.isdigit()), default=0)
        return [line for line in self.counts if line.name.isdigit() or line.size > highest]

    @property
    def relevance(self) -> pd.DataFrame:
        """Each slice's mRMR scores, as means over the splits."""
        return _census_table(self.rows[0], "relevance").groupby("slice", as_index=False).mean()


def census_groups(rows: list[ResultRow]) -> list[CensusGroup]:
    """Groups the census rows that differ only in their slices."""
    groups = defaultdict(list)
    for row in rows:
        if row.first.type != "fusion" and row.param("census.transform") and not row.first.is_control:
            params = row.first.record.params.items()
            settings = frozenset(pair for pair in params if not pair[0].startswith(_VARY_WITHIN_A_GROUP))
            groups[settings].append(row)
    titles = [_title(group[0]) for group in groups.values()]
    return [
        CensusGroup(title if titles.count(title) == 1 else f"{title} ({group[0].label})", group)
        for title, group in zip(titles, groups.values(), strict=True)
    ]


def _census_table(row: ResultRow, name: str) -> pd.DataFrame:
    """Returns one of the tables of a row's runs, with the column `seed` to tell the runs apart."""
    tables = [run.store.table(run.record.id, f"tables/census/{name}.csv") for run in row.runs]
    return pd.concat(dict(enumerate(tables)), names=["seed"]).reset_index("seed").reset_index(drop=True)


def _title(row: ResultRow) -> str:
    folds = row.param("split.folds")
    evaluation = f"{folds} folds" if folds.isdigit() else "hold-outs"
    title = f"{row.param('census.transform')} transform, "
    title += "leave one subject out" if folds == "loso" else evaluation
    return f"{title}, {AS_PUBLISHED}" if AS_PUBLISHED in row.caveats else title


def _slice_counts(row: ResultRow) -> list[SliceCount]:
    tables = [_census_table(row, name) for name in ("predictions", "choices", "models")]
    (predictions, choices, _), timing = tables, _census_table(row, "timing")
    predictions["repeat"] = predictions.groupby(["seed", "repeat"]).ngroup()  # seeds count as further repeats
    lines = []
    for count, chosen in choices.groupby("count", sort=False):
        results = [
            SchemeResult(
                row.classes, scheme, *(t[(t["count"] == count) & (t["scheme"] == scheme)] for t in tables)
            )
            for scheme in chosen["scheme"].unique()
        ]
        sizes = chosen["slices"].astype(str).str.count(" ") + 1
        name = str(count)
        if count == "kept":
            name = f"{round(sizes.mean(), 1):g} ({_kept(row)})"
        lines.append(SliceCount(name, sizes.mean(), results, timing[timing["count"] == count]))
    return lines


def _kept(row: ResultRow) -> str:
    keep = row.param("census.keep")
    if any(map(str.isdigit, row.param("census.slices"))):
        return "given"
    return "kept" if keep.isdigit() else keep
