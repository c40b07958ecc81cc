import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

from pdlightning.inference.census.features import FeatureExtractor
from pdlightning.inference.census.head import why_no_head
from pdlightning.inference.io import read_scan
from pdlightning.phantoms.fmri import SMALL, phantom_series
from pdlightning.phantoms.writing import Person

HEAD = phantom_series(SMALL, Person(1, "PD", 0))
NOISE = np.random.default_rng(0).integers(0, 1000, SMALL)
BOX = np.pad(np.full((6, 12, 14, 16), 600), [(0, 0), (4, 4), (4, 4), (4, 4)]) + NOISE // 100
NO_HEADS = {
    "noise": NOISE,
    "one frame of noise, repeated": NOISE[:1] + NOISE // 100,
    "smooth noise": gaussian_filter(NOISE.astype(float), (0, 3, 3, 3)),
    "shuffled voxels": np.random.default_rng(0).permutation(HEAD.reshape(6, -1), axis=1).reshape(SMALL),
    "noise in a head's outline": NOISE * (HEAD > 300),
    "a head that turns into noise": np.concatenate([HEAD[:5], NOISE[:1]]),
    "a negative": 1000 - HEAD.astype(int),
    "a gradient": np.indices(SMALL)[3] * 40 + NOISE // 100,
    "a box": BOX,
    "a speck": NOISE * (NOISE > 997),
    "flat frames": np.indices(SMALL)[0],
}


@pytest.mark.parametrize("name", NO_HEADS)
def test_what_is_no_head_is_named(name):
    assert "no head" in why_no_head(NO_HEADS[name])


def test_heads_pass_in_any_units():
    assert [why_no_head(voxels) for voxels in (HEAD, HEAD * 1e-4, HEAD * 19.0 - 5000, HEAD[:, 6:12])] == [
        ""
    ] * 4


def test_the_real_series_pass(real_data):
    files = list(real_data.glob("mosaic/*/reference.nii"))
    assert [why_no_head(read_scan(file).voxels) for file in files] == [""] * 5


@pytest.mark.parametrize("frames", ["pooled", "mean", 2])
def test_relative_features_are_the_same_in_any_units(frames):
    extractor = FeatureExtractor(frames=frames, tolerance="relative")
    expected = extractor.extract(HEAD, [4, 9])
    for voxels in (
        HEAD * np.uint16(19),
        (HEAD * 19.37).astype("f4"),
        (HEAD / 997).astype("f4"),
        HEAD * 2.5 - 1024,
    ):
        np.testing.assert_array_equal(extractor.extract(voxels, [4, 9]), expected)
    absolute = FeatureExtractor(frames=frames)
    assert not np.array_equal(absolute.extract(HEAD * 19, [4]), absolute.extract(HEAD, [4]))
