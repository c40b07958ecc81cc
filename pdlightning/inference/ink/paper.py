"""Tells ink from paper, whatever the paper's tint, grain and light."""

import numpy as np
from PIL import Image
from scipy import ndimage

from ..errors import InputError
from .filters import maximum_filter, minimum_filter
from .strokes import NEIGHBOURS

FAINTEST_INK = 0.02  # the share of the paper's light that a stroke must absorb
_FEWEST_PIXELS = 128


def no_drawing(cause: str) -> InputError:
    """Returns the error for a picture without a spiral or a wave."""
    return InputError(f"no drawing was found: {cause}; give a picture of a spiral or a wave on plain paper")


def is_light_on_dark(page: Image.Image) -> bool:
    """Detects a tablet's dark canvas. On paper, however dim, ink is darker than its surroundings."""
    small = np.asarray(page.reduce(max(1, max(page.size) // 256)).convert("L"), dtype=np.float32)
    return bool(np.median(small) < 100 and np.mean((small - ndimage.median_filter(small, 9)) ** 3) > 0)


def darkness_of(grey: np.ndarray, widest: int) -> np.ndarray:
    """Returns the share of the paper's light that each pixel absorbs. Tint and shade cancel in the ratio.

    Anything broader than `widest` pixels is shade, not ink.
    """
    seen = ndimage.gaussian_filter(np.maximum(grey, 0) + 1, 0.8)
    paper = _bare_paper(seen, widest | 1)
    absorbed, on_sheet = 1 - seen / paper, _sheet(paper, widest // 8)
    usual = np.median(absorbed[on_sheet & _around_ink(absorbed * on_sheet)])
    return np.where(on_sheet, absorbed - usual, 0)


def _around_ink(darkness: np.ndarray) -> np.ndarray:
    """Masks the paper whose grain counts. Farther out, a scan may have been padded with a flat colour."""
    return maximum_filter(darkness >= 0.3 * darkness.max(), max(darkness.shape) // 12 + 1)


def _bare_paper(seen: np.ndarray, widest: int) -> np.ndarray:
    """Removes the ink by a closing, which fills thin dark lines but follows a shadow's or sheet's edge."""
    # A dark strip along much of the border is the table or the scanner's lid, however thin. Carrying it on
    # outwards makes it too wide to be filled in. A stroke that only touches the border is not carried on.
    for _ in range(2):
        run = seen.shape[1] // 3 | 1
        borders = np.pad(seen[[0, -1]], ((0, 0), (run, run)), mode="edge")
        borders = ndimage.grey_closing(borders, size=(1, run))[:, run:-run]
        seen = np.concatenate([borders[[0] * widest], seen, borders[[1] * widest]]).T
    return minimum_filter(maximum_filter(seen, widest), widest)[widest:-widest, widest:-widest]


def _sheet(paper: np.ndarray, reach: int) -> np.ndarray:
    """Masks the sheet: the large bright area within sharp edges. The table's grain around it is no ink."""
    areas, count = ndimage.label(minimum_filter(paper, reach) > 0.7 * maximum_filter(paper, reach))
    if not count:
        return np.ones_like(paper, dtype=bool)
    return areas == 1 + np.bincount(areas.ravel(), weights=paper.ravel() ** 2)[1:].argmax()


def ink_mask(darkness: np.ndarray, faintest: float = 0.12) -> tuple[np.ndarray, float]:
    """Returns the mask of the ink, and how dark a typical stroke is. `faintest` is a share of that."""
    smooth = ndimage.gaussian_filter(darkness, 0.6)
    # Ink only darkens, so the lighter half of the pixels shows the paper's grain alone.
    lighter = smooth[(smooth < 0) & _around_ink(smooth)]
    grain = -1.48 * float(np.median(lighter)) if len(lighter) else 0.0
    clear = smooth > max(5 * grain, FAINTEST_INK)
    if clear.sum() < _FEWEST_PIXELS:
        raise no_drawing("no pen line stands out, or there are only patches or letters")
    # Weighted by darkness, so that many faint specks count for less than one line.
    strength = float(np.quantile(smooth[clear], 0.7, weights=smooth[clear], method="inverted_cdf"))
    # A line's edge is at half of its own darkness, so a light stroke is as wide as a heavy one.
    floor = max(2.5 * grain, faintest * strength)
    parts, _ = ndimage.label(smooth > np.maximum(0.5 * maximum_filter(smooth, 5), floor), NEIGHBOURS)
    sure = np.bincount(parts[clear & (smooth > 1.7 * faintest * strength)], minlength=parts.max() + 1) >= 4
    sure[0] = False
    return sure[parts], strength
