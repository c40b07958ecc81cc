import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st
from torchvision.transforms import InterpolationMode
from torchvision.transforms import functional as stock

from pdlightning.config.protocol import ProtocolConfig
from pdlightning.data.augment import augment, fixed_copy_params, pack_params, random_params

IMAGES = torch.rand(3, 1, 40, 40, generator=torch.Generator().manual_seed(0))
NONE = {"flip": False, "angle": 0.0, "shear": 0.0, "zoom": (1.0, 1.0), "shift": (0.0, 0.0), "brightness": 1.0}


def augmented(protocol, *samples):
    fields = {
        name: np.array([sample.get(name, default) for sample in samples]) for name, default in NONE.items()
    }
    return augment(IMAGES[: len(samples)], torch.from_numpy(pack_params(**fields)), protocol)


@given(st.lists(st.tuples(st.booleans(), st.floats(-10, 10), st.floats(0.1, 1.5)), min_size=3, max_size=3))
def test_each_sample_gets_what_torchvision_gives(draws):
    ours = augmented(ProtocolConfig(), *({"flip": f, "angle": a, "brightness": b} for f, a, b in draws))
    for image, result, (flip, angle, brightness) in zip(IMAGES, ours, draws, strict=True):
        turned = stock.rotate(stock.hflip(image) if flip else image, angle, InterpolationMode.BILINEAR)
        torch.testing.assert_close(result, stock.adjust_brightness(turned, brightness), atol=1e-4, rtol=0)


@given(st.floats(0.8, 1.2), st.integers(-4, 4), st.integers(-4, 4))
def test_zoom_and_shift_agree_with_torchvision(zoom, right, down):
    sample = {"zoom": (zoom, zoom), "shift": (-right * zoom / 40, -down * zoom / 40)}
    ours = augmented(ProtocolConfig(base="spiral", fill="black"), sample)[0]
    theirs = stock.affine(IMAGES[0], 0, [right, down], 1 / zoom, [0, 0], InterpolationMode.BILINEAR)
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=0)


def test_edge_fill_repeats_the_border():
    shifted = augmented(ProtocolConfig(base="spiral"), {"shift": (0.1, 0)})[0]
    torch.testing.assert_close(shifted[..., -4:], IMAGES[0, ..., -1:].expand(-1, -1, 4), atol=1e-4, rtol=0)


def test_draws_cover_the_protocols_ranges():
    draws = random_params(ProtocolConfig(), 4000, np.random.default_rng(0))
    angles = np.degrees(np.arcsin(draws[:, 3]))
    assert 0.47 < (draws[:, 0] < 0).mean() < 0.53
    assert -10 <= angles.min() < -9.9 and 9.9 < angles.max() <= 10
    assert 0.1 <= draws[:, 6].min() < 0.11 and 1.49 < draws[:, 6].max() <= 1.5


def test_a_pool_starts_with_the_original_and_depends_on_the_image_alone():
    protocol = ProtocolConfig(base="wave", copies=2)
    pool = fixed_copy_params(protocol, "a1")
    torch.testing.assert_close(
        augment(IMAGES, torch.from_numpy(pool), protocol)[0], IMAGES[0], atol=1e-4, rtol=0
    )
    assert np.array_equal(pool, fixed_copy_params(protocol, "a1"))
    assert not np.array_equal(pool, fixed_copy_params(protocol, "a2"))
