"""A report's opening: what came out, how sure that is, what was compared, and on whom."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import pandas as pd

from pdlightning.caveats import AS_PUBLISHED
from pdlightning.console import counted
from pdlightning.data.subgroups import SUBGROUPS
from pdlightning.evaluation.summary import TITLES, in_a_sentence, with_interval
from pdlightning.reports.differences import PairedTests
from pdlightning.reports.groups import Group, task_of
from pdlightning.reports.rows import ResultRow

_LEVEL = 0.05
_MOST_NAMES = 6
_MOST_GROUPS = 4


@dataclass(frozen=True)
class Finding:
    """The answer to one question, in plain sentences. Those that don't apply are empty."""

    result: str
    sure: str = ""
    compared: str = ""
    on_whom: str = ""
    caveats: Sequence[str] = ()


def of_row(
    row: ResultRow, subject: str, compared: str = "", tests: Sequence[PairedTests] = (), task: str = ""
) -> Finding:
    """Returns the finding about one row, which the sentence calls `subject`."""
    summary, metric = row.summary, _main_metric([row])
    names = [metric, *(["recall", "specificity"] if len(row.classes) == 2 else [])]
    scores = [f"{in_a_sentence(name)} {summary.text(name)}" for name in names]
    result = (
        f"{task or task_of(row)}: {subject} has {_joined(scores)} on "
        f"{counted(summary.subjects, 'test subject')}. Its accuracy is {summary.text('accuracy')}, and "
        f"always answering the most common class would give {summary.majority:.3f}."
    )
    sure = " ".join(filter(None, [_against_chance(row, metric), _against_each_other(tests, metric)]))
    return Finding(result, sure, compared, _on_whom(row), row.caveats)


def of_study(groups: list[Group]) -> list[Finding]:
    """Returns a finding for each task, beginning with that of the headline row."""
    answered = [group for group in groups if group.results]
    answered.sort(key=lambda group: not any(row.is_headline for row in group.planned))
    findings = [_of_group(group) for group in answered[:_MOST_GROUPS]]
    if more := len(answered[_MOST_GROUPS:]):
        findings.append(Finding(f"The results of {counted(more, 'more task')} follow below."))
    return findings or [Finding("No model of this study has a test result.")]


def _of_group(group: Group) -> Finding:
    rows, metric = group.results, _main_metric(group.results)
    headline = next((row for row in group.planned if row.is_headline and not row.is_control), None)
    best = max(rows, key=lambda row: row.summary.metrics[metric])
    row, notes = headline if headline and headline.runs else best, []
    subject = f"the headline row “{row.label}”" if row is headline else f"“{row.label}”"
    if headline and not headline.runs:
        notes.append(f"The headline row “{headline.label}” has no result.")
    if row is not headline and len(rows) > 1:
        notes.append(
            f"It was picked for the highest {in_a_sentence(metric)} of {len(rows)} rows, "
            "so its figures are optimistic."
        )
    elif best.summary.metrics[metric] > row.summary.metrics[metric]:
        notes.append(
            f"The highest {in_a_sentence(metric)} is that of “{best.label}”: {best.summary.text(metric)}."
        )
    finding = of_row(row, subject, _compared(group), group.tests, group.title)
    on_whom = finding.on_whom
    if len({(other.summary.samples, other.summary.subjects) for other in rows}) > 1:
        on_whom += " The tables give the counts of the other rows, which differ."
    return replace(finding, result=" ".join([finding.result, *notes]), on_whom=on_whom)


def _main_metric(rows: Sequence[ResultRow]) -> str:
    """Returns the first metric that every row has."""
    names = ("auroc", "balanced_accuracy", "accuracy")
    return next(name for name in names if not any(math.isnan(row.summary.metrics[name]) for row in rows))


def _compared(group: Group) -> str:
    rows, factorial = group.results, group.factorial
    models = f"{counted(len(rows), 'model')}: {_some([group.label(row) for row in rows])}."
    if factorial:
        protocols = _some([", ".join(part for _, part in protocol) for protocol in factorial.protocols])
        fusions = sum(row.is_fusion for row in rows)
        models = (
            f"{len(factorial.backbones)} backbones ({_some(factorial.backbones)}) under "
            f"{len(factorial.protocols)} protocols ({protocols})"
            + (f", and {counted(fusions, 'fusion')}." if fusions else ".")
        )
    fewest, most = (end(len(row.runs) for row in rows) for end in (min, max))
    if most > 1:
        models += f" A row is the mean of {f'{fewest} to ' * (fewest < most)}{most} seeds."
    if controls := len(group.rows) - len(rows):
        models += f" Also {counted(controls, 'control')} with shuffled labels."
    return models


def _on_whom(row: ResultRow) -> str:
    table, summary = row.first.scored(), row.summary
    counts = Counter(row.predictions.drop_duplicates("sample")["label"])
    classes = ", ".join(f"{counts[name]} {name}" for name in row.classes)
    people = f"{counted(summary.samples, 'sample')} ({classes}) from {counted(summary.subjects, 'subject')}"
    folds, repeats, by = table["fold"].nunique(), table["repeat"].nunique(), row.param("split.by")
    if row.first.type == "evaluation":
        return f"{people} of a cohort that was scored after training."
    if AS_PUBLISHED in row.caveats:
        return f"{people}, split as the paper does, which lets test data into training or model choice."
    if by and folds > 1 and any(_has_a_fold_each(table, column) for column in SUBGROUPS if column in table):
        return f"{people}. Each {by} was tested on a model that had not seen it, in {folds} folds."
    if folds > 1:
        return (
            f"{people}, tested by cross-validation in {folds} folds"
            + f", {repeats} times" * (repeats > 1)
            + "."
        )
    return f"{people}, held out from training" + f" in one or more of {repeats} splits" * (repeats > 1) + "."


def _has_a_fold_each(table: pd.DataFrame, column: str) -> bool:
    """Whether each value has one fold to itself. With too few values, `split.by` makes folds by subject."""
    return len(table.drop_duplicates(["fold", column])) == table[column].nunique() == table["fold"].nunique()


def _against_chance(row: ResultRow, metric: str) -> str:
    summary = row.summary
    if summary.majority == 1:
        return "The test set has only one class, so always giving that answer would be perfect."
    one_class = "The model gave the same answer for every sample. " * summary.one_class
    if verdict := summary.verdict():
        return one_class + verdict
    is_better = summary.metrics[metric] > (0.5 if metric == "auroc" else summary.chance)
    side = "above" if is_better else "below"
    return f"{one_class}The 95% interval of its {in_a_sentence(metric)} lies {side} what guessing would give."


def _against_each_other(families: Sequence[PairedTests], metric: str) -> str:
    results = [(pair, tests) for family in families for pair, tests in family.results.items()]
    if not results:
        is_unpaired = any(family.testable for family in families)
        return "The rows have different test samples, so no paired test compares them." * is_unpaired
    metric = next(name for name in (metric, *TITLES) if all(name in tests for _, tests in results))
    name = in_a_sentence(metric)
    clear = [(pair, tests[metric]) for pair, tests in results if tests[metric].p_holm <= _LEVEL]
    if not clear:
        return f"No paired difference in {name} is significant after Holm's correction."
    (loser, winner), largest = max(clear, key=lambda each: abs(each[1].difference))
    gain, (low, high) = largest.difference, largest.interval or (math.nan, math.nan)
    if gain < 0:
        loser, winner, gain, low, high = winner, loser, -gain, -high, -low
    return (
        f"Paired differences in {name} that are significant after Holm's correction: {len(clear)} of "
        f"{len(results)}. In the largest, “{winner.label}” beats “{loser.label}” by "
        f"{with_interval(gain, (low, high))}."
    )


def _some(names: Sequence[str]) -> str:
    more = [f"and {len(names) - _MOST_NAMES} more"] if len(names) > _MOST_NAMES else []
    return "; ".join([*names[:_MOST_NAMES], *more])


def _joined(parts: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(parts[:-1]), parts[-1]]))
