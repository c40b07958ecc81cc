"""How often a model keeps its answer when the same drawing comes on another sheet, or as a photo.

python benchmarks/same_drawing.py FOLDER EVERY MODEL…

EVERY=8 takes each eighth drawing under FOLDER. A MODEL is named as for `pdlightning predict`.
"""

import io
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image, ImageFilter

from pdlightning import load_model
from pdlightning.inference.ink.sheet import find_drawings, read_picture
from pdlightning.inference.io import find_inputs
from pdlightning.phantoms.forms import Form
from pdlightning.phantoms.photo import phone_photo

Change = Callable[[Image.Image, int], bytes | None]  # None where it doesn't apply


def png(image: Image.Image) -> bytes:
    image.save(file := io.BytesIO(), "PNG", compress_level=1)
    return file.getvalue()


def on_sheet(scan: Image.Image, copies: int = 1, angle: float = 0) -> bytes:
    paper = int(np.median(np.asarray(scan)))
    sheet = Image.new("L", (scan.width + 60, copies * (scan.height + 30) + 30), paper)
    for copy in range(copies):
        sheet.paste(scan, (30, 30 + copy * (scan.height + 30)))
    return png(sheet.rotate(angle, Image.Resampling.BICUBIC, expand=True, fillcolor=paper))


def broadened(scan: Image.Image, seed: int) -> bytes:
    large = scan.resize((3 * scan.width, 3 * scan.height), Image.Resampling.BICUBIC)
    return png(large.filter(ImageFilter.MinFilter(5)))


def traced(form: Form) -> Change:
    def change(scan: Image.Image, seed: int) -> bytes | None:
        drawing = find_drawings(scan)[0]
        return form.scan(drawing.strokes, seed) if drawing.kind == "spiral" else None

    return change


CHANGES: dict[str, Change] = {
    "tilted by 30°": lambda scan, _: on_sheet(scan, angle=30),
    "twice on a sheet": lambda scan, _: on_sheet(scan, copies=2),
    "three times the resolution, and a broader pen": broadened,
    "photo on a table, in shadow": lambda scan, seed: phone_photo(scan, seed, 2000, staged=True),
    "blue ballpoint over a black guide": traced(Form(side=600, fringe=0.3)),
    "red gel pen over a guide, on yellow paper": traced(
        Form(side=600, pen=(200, 30, 40), pen_width=7, opaque=True, paper=(250, 240, 190))
    ),
}


def report(title: str, clean: pd.DataFrame, changed: pd.DataFrame, column: str) -> None:
    refused = changed["error"] != ""
    same = (changed["prediction"] == clean["prediction"]) & ~refused
    shift = (changed[column] - clean[column]).abs()
    print(
        f"{title}: {same.sum()} of {len(same)} agree, {refused.sum()} refused; "
        f"{column} moves by {shift.median():.3f} (median), {shift.max():.3f} at most"
    )
    for row in same.index[~same][:5]:
        print(f"  {Path(clean['path'][row]).name}: {clean[column][row]:.2f} → {changed[column][row]:.2f}")


def main(folder: str, every: str, *names: str) -> None:
    files = find_inputs(Path(folder))[:: int(every)]
    scans = [read_picture(file).convert("L") for file in files]
    models = {name: load_model(name) for name in names}
    clean = {name: model.predict(files) for name, model in models.items()}
    for title, change in CHANGES.items():
        changed = pd.DataFrame({"file": map(change, scans, range(len(scans)))}).dropna()
        for name, model in models.items():
            before = clean[name].loc[changed.index]
            report(f"{name}, {title}", before, model.predict(changed), f"p_{model.classes[1]}")


if __name__ == "__main__":
    main(*sys.argv[1:])
