import numpy as np
import pytest

from pdlightning.evaluation.predictions import labels_of
from pdlightning.methods.census.folds import copy_factors
from tests.census_cohorts import CLASSES, cohort_of, outer_folds_of

COHORT = cohort_of()
LABELS = labels_of(COHORT.table, CLASSES)


def subjects(*rows):
    return set(COHORT.table["subject"].iloc[np.concatenate(rows)])


def test_the_paper_s_classes_get_the_paper_s_copies():
    assert list(copy_factors(LABELS, "two-stage")) == [26, 4, 1]
    assert list(copy_factors(LABELS, "multiclass")) == [13, 4, 1]


@pytest.mark.parametrize("split", [{"repeats": 3}, {"folds": 4}])
def test_by_default_no_choice_sees_a_test_subject_and_no_copy_is_scored(split):
    outer_folds = outer_folds_of(COHORT, **split)
    for one in outer_folds:
        for scheme, outer in one.outer.items():
            inner = one.inner_cv.partitions[scheme]
            seen = subjects(
                one.inner_cv.ranked,
                outer.fitted,
                *(part.fitted for part in inner),
                one.inner_cv.scored(scheme),
            )
            assert not seen & subjects(outer.scored)
            for part in (outer, *inner):
                assert not subjects(part.fitted) & subjects(part.scored)
                assert len(set(part.scored)) == len(part.scored)
        sizes = np.bincount(LABELS[one.outer["multiclass"].fitted])
        assert sizes.max() < 1.3 * sizes.min()


def test_as_published_copies_are_made_first_and_fall_on_both_sides():
    outer_folds = outer_folds_of(COHORT, repeats=2, as_published=True)
    two_stage, multiclass = outer_folds[0].outer.values()
    assert (len(two_stage.fitted), len(two_stage.scored)) == (748, 187)  # of the paper's 935
    assert len(multiclass.fitted) + len(multiclass.scored) == 701
    assert np.isin(two_stage.scored[LABELS[two_stage.scored] == 0], two_stage.fitted).all()
    assert not np.array_equal(two_stage.scored, outer_folds[1].outer["two-stage"].scored)
    assert np.array_equal(outer_folds[0].inner_cv.scored("two-stage")[outer_folds[0].val], two_stage.scored)


@pytest.mark.parametrize("as_published", [False, True])
def test_leave_one_subject_out_scores_each_subject_once(as_published):
    cohort = cohort_of((6, 8, 14), (4, 5, 9))
    outer_folds = outer_folds_of(cohort, folds="loso", as_published=as_published)
    left_out = []
    for outer in (one.outer["multiclass"] for one in outer_folds):
        (subject,) = set(cohort.table["subject"].iloc[outer.scored])
        assert subject not in set(cohort.table["subject"].iloc[outer.fitted])
        left_out.append(subject)
    assert sorted(left_out) == sorted(set(cohort.table["subject"]))
