"""Binding ratios of DaT-SPECT files, as a table."""

from collections.abc import Iterable
from itertools import zip_longest
from pathlib import Path
from typing import Any

import pandas as pd

from pdlightning.data.inputs import list_inputs, picture_paths
from pdlightning.data.region_picture import draw_regions
from pdlightning.inference.dat.align import align
from pdlightning.inference.dat.measures import RATIOS, binding_ratios
from pdlightning.inference.errors import InputError
from pdlightning.inference.io import read_scan
from pdlightning.inference.model import path_text
from pdlightning.inference.spreadsheet import to_csv
from pdlightning.outputs import OutputKind, PictureKind, check_distinct
from pdlightning.parallel import map_on_cores
from pdlightning.storage import atomic_write

_COLUMNS = ["path", *RATIOS, "reference", "fit", "tilt", "error"]
_TABLE = OutputKind.table("table of binding ratios", "path,putamen_left,.*,error")
_PICTURE = PictureKind("picture of regions")


def measure(
    paths: str | Path | Iterable[str | Path],
    output: str | Path | None = None,
    pictures: str | Path | None = None,
) -> pd.DataFrame:
    """Returns a row of binding ratios for each volume in these files and folders.

    A file that is no usable DaT-SPECT scan gets its cause in `error`, and no ratios. The table is also
    written to the CSV file `output`, and a picture of each scan's regions into the folder `pictures`.
    """
    given = [paths] if isinstance(paths, str | Path) else paths
    inputs = [found for path in given for found in list_inputs(Path(path).expanduser())]
    file = _TABLE.check(Path(output), inputs) if output else None
    drawn = _PICTURE.check_all(picture_paths(inputs, Path(pictures)), inputs) if pictures else []
    if output and pictures:
        check_distinct(Path(output), [Path(pictures), *drawn])

    rows = map_on_cores(_measured, list(zip_longest(inputs, drawn)), "Measuring")
    table = pd.DataFrame(rows, columns=_COLUMNS).assign(path=list(map(path_text, inputs)))
    if file:
        with atomic_write(file) as partial:
            partial.write_bytes(to_csv(table).encode())
    return table


def _measured(job: tuple[Path, Path | None]) -> dict[str, Any]:
    path, picture = job
    try:
        aligned = align(read_scan(path))
    except InputError as error:
        return {"error": str(error)}
    ratios = binding_ratios(aligned)
    if picture:
        _PICTURE.save(draw_regions(aligned, ratios), picture)
    return ratios | {"reference": aligned.reference, "fit": aligned.fit, "tilt": aligned.tilt, "error": ""}
