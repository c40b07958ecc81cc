import numpy as np
import pytest

from pdlightning.evaluation.summary import summarize
from pdlightning.inference.errors import UserError
from pdlightning.methods.census.config import CensusConfig
from pdlightning.methods.census.search import models_of
from pdlightning.methods.census.slices import subsets_of
from pdlightning.methods.census.trials import Trial
from tests.census_cohorts import CLASSES, cohort_of, noise, outer_folds_of, search_of, searched

SMALL = cohort_of((8, 14, 30), (7, 10, 20))
FEW = {"presets": ["linear-svm", "fine-gaussian-svm", "coarse-tree"], "subsets": 3}


def table_of(outcome, name):
    return outcome.details.tables[f"census/{name}"]


def test_there_are_625_pairs_and_26_single_models():
    assert [len(set(models_of(scheme, CensusConfig()))) for scheme in ("two-stage", "multiclass")] == [
        625,
        26,
    ]


def test_subsets_are_all_tried_where_few_and_else_a_seeded_sample():
    assert sorted(subsets_of([9, 2, 5], 2, most=3, seed=0)) == [(2, 5), (2, 9), (5, 9)]
    ranked = list(range(15, -1, -1))
    sample = subsets_of(ranked, 8, most=10, seed=0)
    assert len(set(sample)) == 10
    assert sample[0] == tuple(range(8, 16))
    assert sample == subsets_of(ranked, 8, most=10, seed=0) != subsets_of(ranked, 8, most=10, seed=1)


@pytest.mark.parametrize(
    ("settings", "ranked", "kept"),
    [
        ({}, [2, 3, 4, 5], [3]),
        ({"keep": "non-empty"}, [2, 3, 4, 5], [2, 3, 4, 5]),
        ({"keep": "all"}, [1, 2, 3, 4, 5], [1, 2, 3, 4, 5]),
        ({"keep": 1}, [2, 3, 4, 5], [3]),
        ({"slices": [4, 1]}, [1, 4], [1, 4]),
    ],
)
def test_which_slices_are_ranked_and_kept(settings, ranked, kept):
    cohort = cohort_of()
    search = search_of(cohort, noise(cohort, 5), fill=[0.01, 0.5, 0.6, 0.5, 0.2], **settings)
    search.features.values[:, 2] += 3 * search.labels[:, None]
    table, subsets = search.shortlist(outer_folds_of(cohort)[0].inner_cv)
    assert sorted(table["slice"]) == ranked
    assert [index + 1 for index in subsets["kept"]] == kept
    assert all(len(slices) == count for count, slices in subsets.items() if count != "kept")


def test_a_count_above_the_usable_slices_is_refused():
    with pytest.raises(UserError, match="only 3 slices"):
        searched(SMALL, search_of(SMALL, noise(SMALL, 3), counts=[4]))


def test_no_choice_changes_when_the_test_samples_do():
    before = table_of(searched(SMALL, search_of(SMALL, noise(SMALL, 5), **FEW)), "choices")
    telling = search_of(SMALL, noise(SMALL, 5), **FEW)
    tested = outer_folds_of(SMALL)[0].outer["two-stage"].scored
    telling.features.values[tested, 3] += 1000 * telling.labels[tested, None]
    assert table_of(searched(SMALL, telling), "choices").equals(before)


@pytest.mark.slow
def test_on_noise_the_default_is_at_chance_and_the_paper_s_procedure_far_above():
    cohort = cohort_of()
    search = search_of(cohort, noise(cohort, 4), counts=[4], **FEW)
    summaries = []
    for as_published in (False, True):
        outcome = searched(cohort, search, repeats=5, as_published=as_published)
        summaries.append(summarize(outcome.test, CLASSES))
    assert summaries[0].verdict()  # its interval covers chance
    assert summaries[1].metrics["balanced_accuracy"] > 0.95


def test_the_table_of_all_models_agrees_with_the_chosen_one_s_predictions():
    pair = ["coarse-tree", "linear-svm"]
    search = search_of(SMALL, noise(SMALL, 2), slices=[1, 2], classifier=pair, **FEW)
    outcome = searched(SMALL, search, repeats=3)
    predictions, models = outcome.test, table_of(outcome, "models")
    assert table_of(outcome, "predictions").query("headline")[list(predictions)].equals(predictions)
    row, metrics = (
        models.set_index(["first", "second"]).loc[tuple(pair)],
        summarize(predictions, CLASSES).metrics,
    )
    assert len(models) == 9
    assert row["accuracy"] == pytest.approx(metrics["accuracy"])
    assert row["balanced_accuracy"] == pytest.approx(metrics["balanced_accuracy"])


def test_a_second_search_tries_nothing_again(monkeypatch):
    search = search_of(SMALL, noise(SMALL, 2), slices=[1, 2], **FEW)
    before = searched(SMALL, search).test
    monkeypatch.delattr(Trial, "predict")
    assert searched(SMALL, search).test.equals(before)


@pytest.mark.slow
def test_worker_processes_give_the_answers_of_one_core(monkeypatch, tmp_path):
    search, found = search_of(SMALL, noise(SMALL, 2), counts=[1], schemes=["multiclass"]), []
    for cores in "12":
        monkeypatch.setenv("OMP_NUM_THREADS", cores)
        monkeypatch.setenv("PDLIGHTNING_CACHE", str(tmp_path / cores))
        found.append(table_of(searched(SMALL, search, repeats=2), "models"))
    assert found[0].equals(found[1])
    assert np.isfinite(found[0]["accuracy"]).all()
