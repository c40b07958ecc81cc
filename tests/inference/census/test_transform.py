import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from pdlightning.inference.census.transform import WINDOWS, Frames
from tests.census_oracle import plain_codes

SHAPES = st.tuples(st.integers(1, 2), st.integers(1, 6), st.integers(1, 7))


def near_the_extremes(dtype):
    """Differences around the tolerances, at both ends of the type, where a sum would wrap around."""
    limits = np.iinfo(dtype)
    ends = st.integers(limits.min, limits.min + 40) | st.integers(limits.max - 40, limits.max)
    return arrays(dtype, SHAPES, elements=ends, fill=st.nothing())


def floats(dtype):
    width = 8 * np.dtype(dtype).itemsize
    elements = st.floats(-20, 20, width=width) | st.integers(-20, 20) | st.floats(width=width)
    return arrays(dtype, SHAPES, elements=elements, fill=st.nothing())


@pytest.mark.parametrize(
    "inputs",
    [*map(near_the_extremes, ["int16", "uint16", "uint8", "int32"]), floats("float32"), floats("float64")],
    ids=["int16", "uint16", "uint8", "int32", "float32", "float64"],
)
@given(data=st.data(), window=st.sampled_from(WINDOWS), transform=st.sampled_from(["modified", "classical"]))
def test_the_kernel_equals_the_oracle_exactly(inputs, data, window, transform):
    frames = data.draw(inputs)
    expected = [plain_codes(frame, window, transform) for frame in frames]
    assert np.array_equal(Frames(frames).codes(window, transform), expected)


@pytest.mark.parametrize("window", WINDOWS)
def test_an_image_larger_than_the_window_equals_the_oracle(window):
    image = np.random.default_rng(0).integers(0, 60, (19, 11)).astype(">u2").T  # big-endian, and strided
    assert np.array_equal(Frames(image[None]).codes(window)[0], plain_codes(image, window))


def test_a_worked_example():
    frames = Frames(np.array([[[10, 50, 30], [37, 30, 36], [23, 24, 90]]], np.int16))
    assert frames.codes((3, 3))[0, 1, 1] == -16 + 8 + 2 - 1 / 4 + 1 / 16 == -6.1875
    assert frames.codes((3, 3), "classical")[0, 1, 1] == 8 + 2 + 1 / 2 + 1 / 16


def test_an_81_bit_code_is_rounded_once():
    image = np.zeros(81, np.int16)
    image[[0, 53, 80]] = 100  # 2⁴⁰ + 2⁻¹³ is a tie, which only the last digit breaks
    assert Frames(image.reshape(1, 9, 9)).codes((9, 9))[0, 4, 4] == 2.0**40 + 2.0**-12
