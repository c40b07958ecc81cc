from functools import cache

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter, rotate, shift
from scipy.spatial.transform import Rotation
from threadpoolctl import threadpool_info, threadpool_limits

from benchmarks import dat_scans
from pdlightning.inference.dat import align as aligning
from pdlightning.inference.dat.align import STRIATUM_CENTRE, align
from pdlightning.inference.dat.measures import RATIOS, binding_ratios, striatal_features
from pdlightning.inference.dat.registration import Pose
from pdlightning.inference.errors import InputError
from pdlightning.inference.io import Scan, read_scan
from pdlightning.inference.preprocess import Preprocessing, preprocess
from pdlightning.parallel import map_in_threads
from pdlightning.phantoms.striatum import anatomy_of, scan_of
from pdlightning.phantoms.writing import Person

ALIGNING, AS_IT_IS = (Preprocessing("center-crop", 48, align=choice) for choice in (True, False))


@cache
def phantom(number=0, group="Control"):
    person = Person(number, group, 0)
    return scan_of(anatomy_of(person, 1.5), 0, person.random(1, 0))


def at_2_mm(voxels):
    return Scan(voxels, (2, 2, 2))


@pytest.mark.parametrize("number", range(4))
def test_a_scan_on_the_template_stays_exactly_as_it_is(number):
    scan = at_2_mm(phantom(number, ["Control", "PD"][number % 2]))
    assert np.array_equal(preprocess(scan, ALIGNING), preprocess(scan, AS_IT_IS))


@pytest.mark.parametrize("voxels", [(10, 0, 0), (-10, 0, 0), (0, 10, 0), (0, 0, -10)])
def test_a_scan_on_the_templates_grid_is_aligned_if_it_is_shifted(voxels):
    moved = at_2_mm(shift(phantom(), voxels, order=0))
    wanted = preprocess(at_2_mm(phantom()), AS_IT_IS).ravel()
    assert np.corrcoef(preprocess(moved, ALIGNING).ravel(), wanted)[0, 1] > 0.95
    assert np.corrcoef(preprocess(moved, AS_IT_IS).ravel(), wanted)[0, 1] < 0.8


def test_grid_pose_and_gain_leave_the_ratios_as_they_are():
    first = align(at_2_mm(phantom()))
    tilted = rotate(np.pad(phantom(), 10), 24, (0, 1), reshape=False, order=1)
    second = align(Scan(tilted[::2, :, 6:] / 700, (4, 2, 2)))
    assert second.reference == pytest.approx(first.reference / 700, rel=0.03)
    assert binding_ratios(second) == pytest.approx(binding_ratios(first), rel=0.1, abs=0.03)
    assert set(binding_ratios(first)) == set(RATIOS)
    assert second.voxels.shape == (91, 109, 91) and second.voxels.dtype == np.float32
    assert np.corrcoef(first.voxels[30:55].ravel(), second.voxels[30:55].ravel())[0, 1] > 0.98
    assert np.allclose(second.slice(41), second.voxels[41], atol=1e-5)
    hottest = np.argwhere(second.voxels[30:55] > 2.3 * second.reference).mean(axis=0) + (30, 0, 0)
    assert np.abs(hottest - STRIATUM_CENTRE).max() < 1.5


def test_features_show_disease_whichever_side_it_is_on():
    ill = phantom(1, "PD")
    healthy, left, right = (
        striatal_features(align(at_2_mm(each))) for each in (phantom(), ill, ill[..., ::-1])
    )
    assert right == pytest.approx(left, rel=0.1, abs=0.03)
    for name in ("putamen_worse", "posterior_to_caudate_worse", "length_mm_worse", "volume_ml_worse"):
        assert left[name] < 0.75 * healthy[name]


def test_scans_are_aligned_on_one_blas_thread_and_the_limit_is_lifted_after(monkeypatch):
    def blas_threads(*_):
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    during = []
    monkeypatch.setattr(aligning, "check_kind", lambda scan: during.append(blas_threads()))
    with threadpool_limits(2, "blas"):
        align(at_2_mm(phantom()))
        during += map_in_threads(blas_threads, range(4), "Counting")
        assert len(during) == 5 and all(1 in threads for threads in during) and blas_threads() == {2}


def test_a_step_between_poses_is_scipy_s_rotation_vector():
    step, start = np.array([1, 2, 3, 0.3, -0.9, 1.4, 0, 0.1, 0]), Pose(np.eye(3), np.zeros(3), np.ones(3))
    assert start.moved(step).rotation == pytest.approx(Rotation.from_rotvec(step[3:6]).as_matrix())
    assert start.step_to(start.moved(step)) == pytest.approx(step)


def cylinder():
    z, y, x = np.ogrid[-30:30, -36:36, -36:36]
    counts = np.random.default_rng(0).poisson(30 * (np.hypot(y, x) < 25) * (abs(z) < 23))
    return Scan(gaussian_filter(counts.astype(float), 1), (3.9, 3.9, 3.9))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: at_2_mm(np.random.default_rng(0).random((91, 109, 91))), "no head"),
        (cylinder, "no usable DaT"),
        (lambda: at_2_mm(phantom()[::-1]), "is upside down"),
        (lambda: at_2_mm(np.roll(phantom()[::-1], -8, axis=0)), "is upside down"),  # the striatum in place
        (lambda: at_2_mm(phantom()[:, ::-1]), "is back to front"),
        (lambda: at_2_mm(phantom().transpose(0, 2, 1)), "is turned by"),
        (lambda: at_2_mm(phantom()[41:]), "cuts off the striatum"),
        (lambda: at_2_mm(phantom() * (np.arange(91) < 42)[:, None, None]), "cuts off the striatum"),
        (lambda: Scan(phantom(), (0.2, 0.2, 0.2)), "voxel size"),
        (lambda: at_2_mm(np.pad(np.ones((3, 3, 3)), 44)), "no whole head"),
        (lambda: at_2_mm(-phantom()), "CT|no head"),
        (lambda: Scan(phantom(), (2, 2, 2), "MR"), "modality is MR"),
    ],
)
@pytest.mark.filterwarnings("error")
def test_what_is_no_usable_scan_is_refused_with_the_cause(make, message):
    with pytest.raises(InputError, match=message):
        align(make())


@pytest.mark.parametrize(
    ("site", "stage"), [("short", 1), ("streaks", 0.8), ("coarse", 0.5), ("tight", 0), ("round", 1)]
)
def test_scans_of_real_anatomy_are_aligned_within_3_mm_and_5_degrees(real_data, site, stage):
    truth = dat_scans.simulate(real_data / "anatomy", dat_scans.SITES[site], 7, stage)
    aligned = align(Scan(truth.voxels, truth.spacing))
    assert np.linalg.norm(aligned.centre - truth.centre) < 3
    assert Rotation.from_matrix(truth.rotation.T @ aligned.rotation).magnitude() < np.radians(5)


def test_a_real_picture_of_the_striatum_is_found_where_it_is(real_data):
    aligned = align(read_scan(real_data / "anatomy" / "fdopa-mean.nii.gz"))
    assert np.abs(aligned.centre - (72 + 3, 90 - 4, 90)).max() < 3 and aligned.tilt < 5
    assert binding_ratios(aligned)["putamen_left"] > 0.7


def test_other_pictures_of_a_head_are_refused(real_data):
    series = read_scan(real_data / "mosaic" / "ax_jpeg_lossless" / "reference.nii")
    real_mri = "EPI", series.voxels.reshape(-1, *series.voxels.shape[-3:])[0], series.spacing
    for _, voxels, spacing in [real_mri, *dat_scans.impostors(real_data / "anatomy", 0)]:
        with pytest.raises(InputError):
            align(Scan(voxels, spacing))
