import numpy as np
import pytest
from PIL import Image
from scipy.ndimage import gaussian_filter
from torchvision.transforms import functional as stock

from pdlightning.inference.errors import InputError
from pdlightning.inference.io import Scan
from pdlightning.inference.preprocess import Grid, Preprocessing, otsu_threshold, preprocess, render


def volume(shape=(91, 109, 91), spacing=(2, 2, 2), modality="NM"):
    voxels = np.zeros(shape)
    voxels[..., 20:30, 40:50] = np.arange(1, shape[-3] + 1)[:, None, None]
    return Scan(voxels, spacing, modality, "")


@pytest.mark.parametrize("size", [224, 299])
def test_the_centre_crop_is_torchvisions(size):
    smooth = gaussian_filter(np.random.default_rng(0).random((733, 612)), 12)
    image = np.uint8(255 * (smooth - smooth.min()) / np.ptp(smooth))
    theirs = np.asarray(stock.center_crop(stock.resize(Image.fromarray(image), 440), size))
    # Theirs rounds the window to whole pixels.
    assert np.abs(preprocess(image, Preprocessing("center-crop", size))[0] - theirs.astype(int)).mean() < 2


def test_the_black_border_is_cropped():
    content = np.random.default_rng(0).integers(50, 255, (32, 32), dtype=np.uint8)
    assert np.array_equal(
        preprocess(np.pad(content, ((3, 9), (20, 1))), Preprocessing("crop-border", 32))[0], content
    )


def test_otsu_separates_ink_from_paper():
    grey = np.uint8(
        np.r_[np.random.default_rng(0).normal(220, 8, 900), np.random.default_rng(1).normal(90, 8, 100)]
    )
    assert (grey <= otsu_threshold(grey)).sum() == 100


def test_slices_count_from_one_and_are_scaled_by_their_own_maximum():
    stacked = render(volume(), (10, 20, 40), large=False, stack=True)
    assert stacked.max(axis=(1, 2)).tolist() == [64, 128, 255]
    averaged = render(volume(), (42, 43, 44), large=True)
    assert averaged.shape == (1, 733, 612) and averaged.max() == 255
    assert averaged[0, :366].any() and not averaged[0, 366:].any()  # anterior is up


@pytest.mark.parametrize(
    ("content", "spec", "message"),
    [
        (volume((60, 128, 128)), {}, "60×128×128.*data.slices"),
        (volume(spacing=(4, 4, 4)), {}, "4×4×4 mm"),
        (volume(), {"grids": (Grid((60, 128, 128), (3, 3, 3)),)}, "not 60×128×128"),
        (volume(), {"slices": (92,)}, "no slice 92"),
        (volume(modality="MR"), {}, "modality is MR"),
        (volume((2, 91, 109, 91)), {}, "time series"),
        (np.eye(50, dtype=np.uint8), {"stack": True}, "needs a volume"),
        (np.full((50, 50), 9, np.uint8), {}, "blank"),
    ],
)
def test_what_would_mislead_is_refused(content, spec, message):
    with pytest.raises(InputError, match=message):
        preprocess(content, Preprocessing("resize", 32, **spec))


def test_another_grid_is_taken_when_the_user_named_its_slices():
    spec = Preprocessing("resize", 32, slices=(5, 6), stack=True, grids=(Grid((60, 128, 128), (3, 3, 3)),))
    assert preprocess(volume((60, 128, 128), (3, 3, 3)), spec).shape == (2, 32, 32)
