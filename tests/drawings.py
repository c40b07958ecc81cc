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


def sheet_of(pictures, across, paper=240):
    """Lays pictures out in rows, each cut to 10 pixels around its ink."""
    cut = [one.crop(one.convert("L").point(lambda level: level < 200).getbbox()) for one in pictures]
    width, height = (20 + max(one.size[axis] for one in cut) for axis in (0, 1))
    size = (across * width, -(-len(cut) // across) * height)
    sheet = Image.new("L", size, paper).convert(cut[0].mode)
    for number, one in enumerate(cut):
        sheet.paste(one, (10 + number % across * width, 10 + number // across * height))
    return sheet


def trace_of(path, test=0, step=7):
    """The lines of a tablet's file, which has whole numbers."""
    return "".join(f"{x:.0f};{y:.0f};0;700;900;{step * n};{test}\n" for n, (x, y) in enumerate(path))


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
