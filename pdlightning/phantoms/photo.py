"""A simulated phone photo of a scanned drawing, to check that a model reads the ink alone."""

import io

import numpy as np
from PIL import ExifTags, Image

# How a phone stores the pixels, for each EXIF orientation that asks the viewer to turn them back.
_STORED_AS = {3: Image.Transpose.ROTATE_180, 6: Image.Transpose.ROTATE_90, 8: Image.Transpose.ROTATE_270}


def phone_photo(scan: Image.Image, seed: int, side: int = 4000, staged: bool = False) -> bytes:
    """Returns a JPEG with `side` pixels on its long side: tinted, unevenly lit, noisy, stored rotated.

    `staged` also lays the sheet askew on a table, with a shadow's edge across it.
    """
    rng = np.random.default_rng(seed)
    sheet = scan.convert("L")
    sheet = sheet.resize([round(n * side / max(sheet.size)) for n in sheet.size], Image.Resampling.BICUBIC)
    if staged:
        sheet = _on_table(sheet, rng)
    grey = np.asarray(sheet, dtype=np.float32)
    lit = grey * _light(grey.shape, rng, shadow=staged)
    lit += 3 * rng.standard_normal(grey.shape, dtype=np.float32)
    tint = np.array([1, rng.uniform(0.85, 1), rng.uniform(0.65, 1)], dtype=np.float32)
    photo = Image.fromarray((lit[..., None] * tint).clip(0, 255).astype(np.uint8))

    orientation = int(rng.choice(list(_STORED_AS)))
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    file = io.BytesIO()
    photo.transpose(_STORED_AS[orientation]).save(file, "JPEG", quality=85, exif=exif)
    return file.getvalue()


def _on_table(drawing: Image.Image, rng: np.random.Generator) -> Image.Image:
    width, height = drawing.size
    margin = max(width, height) // 6
    sheet = Image.new("L", (width + 2 * margin, height + 2 * margin), int(np.median(np.asarray(drawing))))
    sheet.paste(drawing, (margin, margin))
    table = int(rng.integers(30, 140))
    sheet = sheet.rotate(rng.uniform(-8, 8), Image.Resampling.BILINEAR, expand=True, fillcolor=table)
    sheet.thumbnail((max(width, height),) * 2)
    return sheet


def _light(shape: tuple[int, ...], rng: np.random.Generator, shadow: bool) -> np.ndarray:
    """Returns a lighting that falls by a third across the picture, and further in its corners."""
    y, x = np.meshgrid(*(np.linspace(-1, 1, n, dtype=np.float32) for n in shape), indexing="ij", sparse=True)
    angle = rng.uniform(0, 2 * np.pi)
    along = float(np.cos(angle)) * x + float(np.sin(angle)) * y
    light = (0.78 + 0.17 * along) * (1 - 0.1 * (x**2 + y**2))
    return light * (0.88 + 0.12 * np.tanh(30 * (along - rng.uniform(-0.4, 0.4)))) if shadow else light
