"""Spirals and waves with one trait changed at a time."""

import io
import zipfile

import numpy as np
from PIL import Image, ImageDraw


def path_of(kind, tremor=0.0, period=40, turns=3.5, taper=0.0):
    """[points, (x, y)] on a page of 600 × 600 pixels. `tremor` is the swing across the line, in pixels."""
    progress = np.linspace(0, 1, 3000)
    angle = 2 * np.pi * turns * progress
    if kind == "spiral":
        path = 260 * progress[:, None] * np.column_stack([np.cos(angle), np.sin(angle)])
    else:
        path = np.column_stack([540 * (progress - 0.5), 130 * (1 - taper * progress) * np.cos(angle)])
    steps = np.gradient(path, axis=0)
    lengths = np.linalg.norm(steps, axis=1, keepdims=True)
    swing = tremor * np.sin(2 * np.pi * np.cumsum(lengths, axis=0) / period)
    return 300 + path + swing * steps[:, ::-1] * (1, -1) / lengths


def drawn(kind, pen=5, shade=60, **traits):
    page = Image.new("L", (1200, 1200), 240)
    line = (2 * path_of(kind, **traits)[::3]).ravel().tolist()
    ImageDraw.Draw(page).line(line, fill=shade, width=2 * pen, joint="curve")
    return page.reduce(2)


def png(image):
    file = io.BytesIO()
    image.save(file, "PNG", compress_level=1)
    return file.getvalue()


def zipped(files):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return file.getvalue()
