"""Ready images, upright and with 8 bits a channel."""

from typing import IO

import numpy as np
from PIL import Image, ImageOps

from ..errors import InputError
from .limits import MAX_PIXELS, check_limit

_FORMATS = ("PNG", "JPEG", "TIFF", "BMP", "GIF", "WEBP")


def decode_image(file: IO[bytes]) -> Image.Image:
    """Decodes an image, and turns it upright."""
    try:
        image = Image.open(file, formats=_FORMATS)
    except Image.DecompressionBombError:
        raise InputError(f"it is too large: the limit is {MAX_PIXELS:,} pixels") from None
    check_limit(image.width * image.height, MAX_PIXELS, "pixels")
    # A phone's photo (MPO) carries a preview as a second frame.
    if image.format != "MPO" and getattr(image, "is_animated", False):
        raise InputError("it holds several pictures; save each in a file of its own")
    image.load()
    ImageOps.exif_transpose(image, in_place=True)
    return image


def pixels_of(image: Image.Image, colour: bool = False) -> np.ndarray:
    """Returns an image as uint8 without transparency: grey [h, w], or RGB if asked for and stored."""
    if image.mode.startswith(("I", "F")):
        return _to_eight_bits(np.asarray(image))
    mode = "RGB" if colour and Image.getmodebase(image.mode) != "L" else "L"
    if image.has_transparency_data:
        return _flatten(image.convert("RGBA"), mode)
    return np.array(image.convert(mode))


def _to_eight_bits(values: np.ndarray) -> np.ndarray:
    """Converts to uint8: exactly for an 8-bit picture in a wider type, and otherwise by its maximum."""
    values = np.nan_to_num(values.astype(np.float32), posinf=0).clip(0)
    top = values.max()
    for factor in (1, 257, 256):
        if top <= 255 * factor and not (values % factor).any():
            return (values / factor).astype(np.uint8)
    return np.rint(values * (255 / max(top, 1))).astype(np.uint8)


def _flatten(image: Image.Image, mode: str) -> np.ndarray:
    """Replaces transparency by black around a scan, and by white around ink or paper."""
    grey, alpha = image.convert("LA").split()
    opacity = np.asarray(alpha)
    if opacity.min() == 255:
        return np.array(image.convert(mode))
    visible = np.asarray(grey)[opacity > 0]
    is_dark_picture = visible.size > opacity.size / 4 and np.median(visible) < 170 and visible.max() > 128
    is_white_marks = visible.size > 0 and visible.min() > 250
    background = Image.new(mode, image.size, "black" if is_dark_picture or is_white_marks else "white")
    return np.array(Image.composite(image.convert(mode), background, alpha))
