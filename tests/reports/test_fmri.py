from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import precision_score, recall_score

from pdlightning.phantoms import synth
from pdlightning.reports.papers.fmri import signed_rank_p
from pdlightning.tracking.store import open_store
from tests.census_cohorts import CLASSES, QUICK


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fmri")
    synth("fmri", folder, subjects=20, effect=0.5)
    return folder


@pytest.fixture
def reported(cli, experiments, root):
    def run(*settings):
        settings = [
            f"data.root={root}",
            "split.repeats=3",
            "census.counts=1,2,4",
            "outputs.figures=false",
            *settings,
        ]
        run_id = cli("train", experiments / "fmri" / "hierarchical.yaml", *QUICK, *settings, "--json").json[
            "run_id"
        ]
        cli("report", run_id, "-o", "report.html")
        return open_store().table(run_id, "tables/census/predictions.csv").query("scheme == 'two-stage'")

    return run


def paper_table(number):
    (file,) = Path("report-tables").glob(f"*-table-{number}-*.csv")
    return pd.read_csv(file)


def accuracies(predictions, count):
    rows = predictions[predictions["count"] == count]
    return (rows["label"] == rows["prediction"]).groupby(rows["repeat"]).mean()


@pytest.mark.slow
def test_the_paper_s_tables_come_from_the_run_s_predictions(reported):
    predictions = reported()
    counts, classes, tests = paper_table(1).set_index("Slices"), paper_table(6), paper_table(7)
    assert list(counts.index) == list(paper_table(5)["Slices"]) == [4, 2, 1]
    assert [counts["Accuracy"][2], counts["SD"][2]] == pytest.approx(
        list(accuracies(predictions, 2).agg(["mean", "std"]))
    )
    answers = [predictions[predictions["count"] == 4][column] for column in ("label", "prediction")]
    for column, metric in (("Sensitivity", recall_score), ("Precision", precision_score)):
        expected = metric(*answers, labels=CLASSES, average=None, zero_division=np.nan)
        assert list(classes[column][:3]) == pytest.approx(expected, nan_ok=True)
    assert list(tests["Slices"]) == ["4 vs 2", "2 vs 1"]
    assert list(tests["Gain in accuracy"]) == pytest.approx(list(-counts["Accuracy"].diff()[1:]))
    assert "Wilcoxon" not in Path("report.html").read_text(encoding="utf-8")


@pytest.mark.slow
def test_as_published_has_wilcoxon_s_test_and_says_so(reported):
    predictions = reported("split.as_published=true", "census.transform=classical")
    gains = accuracies(predictions, 4) - accuracies(predictions, 2)
    assert paper_table(7)["p"][0] == pytest.approx(signed_rank_p(gains.to_numpy()))
    assert paper_table(3)["Marks"].str.contains("as published").all()


@pytest.mark.slow
def test_leave_one_subject_out_is_table_4(reported):
    reported("split.folds=loso", "split.repeats=1", "census.schemes=multiclass", "census.counts=2")
    assert {"Accuracy", "Kappa", "Precision: Prodromal", "Classifier"} <= set(paper_table(4))


def test_the_signed_rank_test():
    assert signed_rank_p(np.arange(1.0, 7)) == 2 / 2**6
    assert signed_rank_p(np.array([0.1 + 0.2 - 0.3, 0])) == 1
