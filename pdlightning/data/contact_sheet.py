"""A sheet of samples as a network will see them, a block for each class."""

import math
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from pdlightning.config.experiment import Experiment
from pdlightning.data.aligned import with_alignment
from pdlightning.data.cache import preprocessing_for, read_for
from pdlightning.data.cohort import Cohort
from pdlightning.data.samples import Sample, samples_of
from pdlightning.inference.errors import InputError, UserError
from pdlightning.inference.forms import InputForm
from pdlightning.inference.io import Scan
from pdlightning.inference.preprocess import Preprocessing, preprocess
from pdlightning.outputs import PictureKind
from pdlightning.parallel import map_in_threads

_CONTACT_SHEET = PictureKind("contact sheet")
_TILE, _GAP, _LINE = 150, 6, 26
_COLUMNS, _ROWS_PER_CLASS, _MAX_CLASSES = 8, 2, 12


def check_contact_sheet(file: Path) -> Path:
    """Returns the real path of a contact sheet, or raises UserError if none may be saved there."""
    if file.suffix.lower() not in (".png", ".jpg", ".jpeg"):
        raise UserError(f"--contact-sheet is {file}; give a name that ends in .png or .jpg.")
    return _CONTACT_SHEET.check(file)


def save_contact_sheet(cohort: Cohort, experiment: Experiment, file: Path) -> None:
    """Writes a PNG or JPEG of each class's first samples, preprocessed as for training."""
    file = check_contact_sheet(file)
    cohort = with_alignment(cohort, experiment.data)
    spec = preprocessing_for(experiment, cohort)
    # The table is in the order of its hashes, so its first rows are a fair draw.
    table = cohort.table
    blocks = {name: table[table["label"] == name] for name in cohort.classes[:_MAX_CLASSES]}
    shown = {name: rows.head(_COLUMNS * _ROWS_PER_CLASS) for name, rows in blocks.items()}
    samples = [sample for rows in shown.values() for sample in samples_of(rows)]
    drawn = map_in_threads(lambda sample: _tile(sample, spec), samples, "Drawing")
    tiles = {sample.path: tile for sample, tile in zip(samples, drawn, strict=True)}

    cell_width, cell_height = _TILE + _GAP, _TILE + _LINE
    heights = [_LINE + cell_height * math.ceil(len(rows) / _COLUMNS) for rows in shown.values()]
    sheet = Image.new("RGB", (_GAP + _COLUMNS * cell_width, 2 * _LINE + sum(heights)), "white")
    draw, large, small = ImageDraw.Draw(sheet), ImageFont.load_default(17), ImageFont.load_default(12)
    draw.text((_GAP, _GAP), _title(cohort, spec), "black", large)
    top = 2 * _LINE
    for (name, rows), height in zip(shown.items(), heights, strict=True):
        draw.text((_GAP, top), f"{name}: {len(rows)} of {len(blocks[name]):,}", "black", large)
        for position, (sample, path) in enumerate(zip(rows["sample"], rows["path"], strict=True)):
            x, y = _GAP + position % _COLUMNS * cell_width, top + _LINE + position // _COLUMNS * cell_height
            sheet.paste(tiles[path], (x, y))
            draw.rectangle((x, y, x + _TILE - 1, y + _TILE - 1), outline="grey")
            draw.text((x, y + _TILE + 2), sample, "dimgrey", small)
        top += height
    _CONTACT_SHEET.save(sheet, file)


def _title(cohort: Cohort, spec: Preprocessing) -> str:
    if cohort.form is InputForm.TIME_SERIES:
        title = "The middle slice of each series, averaged over time"
    else:
        title = f"What the network sees before augmentation: {spec.geometry}, {spec.size} pixels"
    if cohort.form is InputForm.VOLUME and spec.geometry != "slab":
        title += ", aligned" * spec.align
        title += f", slices {', '.join(map(str, spec.slices))}" + " as colours" * (spec.channels == 3)
    return title + " (phantoms)" * cohort.phantom


def _tile(sample: Sample, spec: Preprocessing) -> Image.Image:
    content = read_for(sample, spec)
    try:
        if isinstance(content, Scan) and content.form is InputForm.TIME_SERIES:
            mean = content.voxels[:, content.voxels.shape[1] // 2].mean(axis=0).clip(0)
            planes = mean[None] * 255 / (mean.max() or 1)
        else:
            planes = preprocess(content, spec)
    except InputError as error:
        raise UserError(f"{sample.path}: {error}.") from None
    picture = np.moveaxis(planes, 0, -1) if len(planes) == 3 else planes.mean(axis=0)
    return Image.fromarray(picture.astype(np.uint8)).resize((_TILE, _TILE), Image.Resampling.LANCZOS)
