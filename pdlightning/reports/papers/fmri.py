"""The fMRI paper's Tables 1 and 3 to 7, and its figures."""

from collections import defaultdict
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pandas as pd

from pdlightning.caveats import AS_PUBLISHED
from pdlightning.evaluation.figures.panels import draw_confusion
from pdlightning.evaluation.paired import SIGN_FLIP, paired_differences
from pdlightning.reports.figures import panel_grid
from pdlightning.reports.papers.fmri_results import CensusGroup, SchemeResult, SliceCount, census_groups
from pdlightning.reports.parts import Estimate, FigureImage, Section, Table
from pdlightning.reports.rows import ResultRow, shared_caveats
from pdlightning.tracking.stored_run import StoredRun

_TABLE_7 = "Tests between slice counts (the paper's Table 7)"
_BEST_MODELS = 3
_LONGEST_LIST = 8  # of slices
_PER_CLASS = {"precision": "Precision", "recall": "Sensitivity", "specificity": "Specificity", "f1": "F1"}


def sections(run: StoredRun, rows: list[ResultRow]) -> list[Section]:
    """Returns a section with the paper's tables and figures for each group of census rows."""
    return [_section(group, in_a_study=run.type == "study") for group in census_groups(rows)]


def _section(group: CensusGroup, in_a_study: bool) -> Section:
    lines, caveats = group.counts, tuple(shared_caveats(group.rows))
    as_published = AS_PUBLISHED in caveats
    tables = [
        _by_count(lines, _number_in_paper(group.rows[0])),
        _by_class(lines),
        _wilcoxon_tests(group.compared) if as_published else _sign_flip_tests(group.compared),
        _timing(lines),
        _best_models(lines),
    ]
    note = (
        "Samples were copied before the split, and slices and classifiers chosen by these test scores."
        if as_published
        else "Each split chose its slices and classifiers on its own training data."
    )
    titled = [
        replace(one, title=f"{one.title}: {group.title}", caveats=caveats) for one in tables if len(one.frame)
    ]
    return Section(f"fMRI: {group.title}", note, titled, _pictures(group, in_a_study))


def _number_in_paper(row: ResultRow) -> int:
    if row.param("split.folds") == "loso":
        return 4
    return 3 if row.param("census.transform") == "classical" else 1


def _by_count(lines: list[SliceCount], number: int) -> Table:
    records = []
    for line in lines:
        main = line.main
        record: dict[str, object] = {"Slices": line.name}
        record["Which"] = main.most_frequent("slices") if line.size <= _LONGEST_LIST else None
        record |= _classifiers(main) | {"Accuracy": Estimate.of(main.summary, "accuracy")}
        if len(main.accuracies) > 1:
            record["SD"] = float(main.accuracies.std())
        record["Balanced accuracy"] = Estimate.of(main.summary, "balanced_accuracy")
        record["Kappa"] = main.summary.metrics["kappa"]
        record |= {f"Precision: {name}": value for name, value in main.by_class["precision"].items()}
        for other in line.results[1:]:
            record |= _classifiers(other) | {other.scheme.capitalize(): other.summary.metrics["accuracy"]}
        records.append(record)
    note = (
        f"The {lines[0].main.scheme} model's test results, with 95% intervals. Slices count from the feet. "
        "Where the splits chose differently, the most frequent choice is named, with its share."
    )
    note += " C1 tells the first class from the rest, and C2 the other two apart." * ("C1" in records[0])
    note += " SD is over the repeats, which overlap." * ("SD" in records[0])
    note += " The last column is the accuracy of the other scheme." * (len(lines[0].results) > 1)
    return Table(f"Slice counts (the paper's Table {number})", pd.DataFrame(records, dtype=object), note)


def _classifiers(result: SchemeResult) -> dict[str, object]:
    if result.scheme == "two-stage":
        return {"C1": result.most_frequent("first"), "C2": result.most_frequent("second")}
    return {"Classifier": result.most_frequent("first")}


def _by_class(lines: list[SliceCount]) -> Table:
    records = [
        {"Slices": line.name, "Class": name}
        | {title: scores[metric] for metric, title in _PER_CLASS.items()}
        | {"False alarms": 1 - scores["specificity"]}
        for line in lines
        for name, scores in line.main.by_class.iterrows()
    ]
    note = "Each class against the others, over all test answers. False alarms are 1 − specificity."
    return Table("Classes (the paper's Table 6)", pd.DataFrame(records), note, names=2)


def _sign_flip_tests(lines: list[SliceCount]) -> Table:
    results = [line.main for line in lines]
    pairs = [(index + 1, index) for index in range(len(lines) - 1)]
    found = paired_differences([one.predictions for one in results], [one.classes for one in results], pairs)
    records: dict[int, dict[str, object]] = {}
    for each in (each for each in found if each.test == SIGN_FLIP):
        name = each.metric.replace("_", " ")
        pair = f"{lines[each.second].name} vs {lines[each.first].name}"
        record = records.setdefault(each.first, {"Slices": pair})
        record |= {f"Gain in {name}": Estimate(each.difference, each.interval), f"p ({name})": each.p_holm}
    note = (
        "What the larger count gains on the same test samples, with 95% intervals and a sign-flip test "
        "by subject. Each column of p-values has Holm's correction."
    )
    return Table(_TABLE_7, pd.DataFrame(records.values(), dtype=object), note)


def _wilcoxon_tests(lines: list[SliceCount]) -> Table:
    records = []
    for more, fewer in pairwise(lines):
        accuracies = more.main.accuracies
        if len(accuracies) > 1:
            records.append(
                {
                    "Slices": f"{more.name} vs {fewer.name}",
                    "Mean accuracy": Estimate(accuracies.mean(), _t_interval(accuracies)),
                    "SE": accuracies.sem(),
                    "Median": accuracies.median(),
                    "p": signed_rank_p((accuracies - fewer.main.accuracies).dropna().to_numpy()),
                }
            )
    note = (
        "Wilcoxon's signed-rank test over the hold-outs, with the larger count's accuracy. As in the paper, "
        "overlapping hold-outs are taken as independent, so p-values and intervals are too small."
    )
    return Table(_TABLE_7, pd.DataFrame(records, dtype=object), note)


def signed_rank_p(differences: np.ndarray) -> float:
    """Returns the two-sided p-value of Wilcoxon's signed-rank test; 1 if no pair differs."""
    from scipy.stats import wilcoxon

    differences = differences.round(12)  # so that equal gains tie
    return float(wilcoxon(differences).pvalue) if differences.any() else 1.0


def _t_interval(values: pd.Series) -> tuple[float, float]:
    from scipy.special import stdtrit

    margin = stdtrit(len(values) - 1, 0.975) * values.sem()
    return values.mean() - margin, min(1.0, values.mean() + margin)


def _timing(lines: list[SliceCount]) -> Table:
    records = []
    for line in lines:
        features, classification = line.timing[["features", "classification"]].mean() * 1000
        records.append([line.name, features, classification, features + classification])
    columns = ["Slices", "Features (ms)", "Classification (ms)", "Total (ms)"]
    note = "For one series that is already in memory, on the machine that made the run."
    return Table("Time (the paper's Table 5)", pd.DataFrame(records, columns=columns), note)


def _best_models(lines: list[SliceCount]) -> Table:
    records = []
    for line in lines:
        names = ["first", "second"] if line.main.scheme == "two-stage" else ["first"]
        models = line.main.models.groupby(names, sort=False)
        scores = models[["accuracy", "accuracy_sd", "balanced_accuracy"]].mean()
        for presets, best in scores.nlargest(_BEST_MODELS, "accuracy").iterrows():
            records.append([line.name, " then ".join(np.atleast_1d(presets)), *best])
    frame = pd.DataFrame(records, columns=["Slices", "Model", "Accuracy", "SD", "Balanced accuracy"])
    note = (
        "Picked by their test scores, as the paper does, so these figures are optimistic. Don't quote them. "
        "Every model is in the run's tables/census/models.csv."
    )
    return Table("Best models in hindsight", frame, note, names=2)


def _pictures(group: CensusGroup, in_a_study: bool) -> list[FigureImage]:
    from pdlightning.methods.census.figures import count_figure, relevance_figure  # it imports numba

    lines, pictures = group.counts, []
    if len(group.compared) > 1:
        curves = defaultdict(list)
        for line in group.compared:
            for result in line.results:
                curves[result.scheme].append((line.size, result.summary))
        pictures.append(FigureImage.of(count_figure(curves), "Test results against the number of slices."))
    if in_a_study:  # a single run's report shows the figure that the run stored
        figure = relevance_figure(group.relevance)
        pictures.append(FigureImage.of(figure, "mRMR scores, as means over the splits."))
    figure, axes = panel_grid(len(lines), (3.2, 3.1))
    for ax, line in zip(axes, lines, strict=True):
        draw_confusion(ax, line.main.predictions, line.main.classes)
        ax.set_title(f"Slices: {line.name}", fontsize=10)
    return [*pictures, FigureImage.of(figure, "Confusion matrices, summed over the splits.")]
