import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from pdlightning.inference.census.features import STATISTICS, FeatureExtractor
from pdlightning.inference.census.transform import WINDOWS
from pdlightning.inference.io import read_scan
from tests.census_oracle import plain_codes, plain_statistics

SERIES = np.random.default_rng(0).integers(0, 50, (4, 3, 8, 9)).astype(np.uint16)


@settings(max_examples=15)
@given(
    arrays(
        "int16",
        st.tuples(st.integers(1, 3), st.integers(1, 3), st.integers(1, 4)),
        elements=st.integers(-25, 25),
        fill=st.nothing(),
    ),
    st.sampled_from(["modified", "classical"]),
)
def test_statistics_of_the_pooled_codes_equal_the_oracle(frames, transform):
    found = FeatureExtractor(transform).extract(frames[:, None], [0]).reshape(len(WINDOWS), -1)
    for window, values in zip(WINDOWS, found, strict=True):
        codes = np.array([plain_codes(frame, window, transform) for frame in frames])
        ours, expected = dict(zip(STATISTICS, values, strict=True)), plain_statistics(codes)
        largest = np.abs(codes).max()
        assert ours.pop("mean") == pytest.approx(expected.pop("mean"), abs=1e-14 * largest)
        assert ours.pop("variance") == pytest.approx(expected.pop("variance"), abs=1e-14 * largest**2)
        assert ours == expected


@pytest.mark.parametrize(
    ("extractor", "same_as"),
    [
        (FeatureExtractor(frames="mean"), SERIES.mean(axis=0, keepdims=True)),
        (FeatureExtractor(frames=2), SERIES[1:2]),
        (FeatureExtractor(first_frames=3), SERIES[:3]),
        (FeatureExtractor(), SERIES[::-1]),
    ],
)
def test_which_frames_count(extractor, same_as):
    assert np.array_equal(extractor.extract(SERIES, range(3)), FeatureExtractor().extract(same_as, range(3)))


def test_a_slice_depends_on_neither_the_threads_nor_the_other_slices():
    whole = FeatureExtractor().extract(SERIES, range(3), threads=1)
    assert whole.shape == (3, 56)
    assert np.array_equal(FeatureExtractor().extract(SERIES, [2, 0], threads=2), whole[[2, 0]])


@pytest.mark.parametrize(
    "name", ["ax_asc_35", "ax_asc_FH", "ax_asc_HF_reversed", "ax_jpeg_lossless", "enhanced_xa61"]
)
def test_real_series_give_the_same_features_from_dicom_and_nifti(real_data, name):
    dicom, nifti = (
        read_scan(real_data / "mosaic" / name / part).voxels for part in ("dicom", "reference.nii")
    )
    assert np.array_equal(dicom, nifti)
    series = [voxels.reshape(-1, *voxels.shape[-3:]) for voxels in (dicom, nifti)]
    ours, reference = (FeatureExtractor().extract(voxels, range(voxels.shape[1])) for voxels in series)
    assert np.array_equal(ours, reference)
    assert len(np.unique(ours, axis=0)) == len(ours)
