import numpy as np
import pydicom
import pytest

from pdlightning.config.data import DataConfig
from pdlightning.data.cohort import load_cohort
from pdlightning.inference.io import read_scan
from pdlightning.phantoms import fmri, synth
from pdlightning.phantoms.fmri import FULL_SIZE, SMALL, phantom_series, planted_slices
from pdlightning.phantoms.writing import Person


def test_a_download_with_three_stages_and_repeat_visits(tmp_path):
    synth("fmri", tmp_path, subjects=12)
    cohort = load_cohort(DataConfig(root=tmp_path))
    assert (cohort.layout, cohort.phantom, cohort.subjects_verified) == ("ppmi", True, True)
    assert dict(cohort.table.groupby("label")["subject"].nunique()) == {"Control": 4, "Prodromal": 4, "PD": 4}
    assert len(cohort.table) > 12


@pytest.mark.parametrize(("full_size", "mosaic"), [(False, (110, 120)), (True, (462, 476))])
def test_mosaics_read_back_voxel_for_voxel(tmp_path, monkeypatch, full_size, mosaic):
    shape = (2, *FULL_SIZE[1:]) if full_size else SMALL
    monkeypatch.setattr(fmri, "FULL_SIZE", shape)
    synth("fmri", tmp_path, subjects=2, seed=5, effect=0, full_size=full_size)
    file = next(tmp_path.glob("PPMI/1400001/ep2d_RESTING_STATE/*/I*/*.dcm"))
    assert pydicom.dcmread(file).pixel_array.shape == mosaic
    assert np.array_equal(read_scan(file.parent).voxels, phantom_series(shape, Person(0, "PD", 5), effect=0))


@pytest.mark.parametrize(("group", "stage"), [("Prodromal", 1), ("PD", 2)])
def test_the_disease_shows_in_the_planted_slices_alone(group, stage):
    control = phantom_series(SMALL, Person(3, "Control", 0))
    changed = (phantom_series(SMALL, Person(3, group, 0)) != control).any(axis=(0, 2, 3))
    assert list(np.flatnonzero(changed) + 1) == [n for n, first in planted_slices().items() if first <= stage]
    assert np.array_equal(phantom_series(SMALL, Person(3, group, 0), effect=0), control)


def test_a_person_looks_more_like_their_other_visit_than_like_anyone_else():
    first, second, stranger = (
        phantom_series(SMALL, Person(number, "PD", 0), visit).mean(axis=0)
        for number, visit in ((0, 0), (0, 1), (1, 0))
    )
    assert 0 < 3 * np.abs(first - second).mean() < np.abs(first - stranger).mean()
